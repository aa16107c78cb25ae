//! The tasks of a machine at one moment, kept up to date from perf's records.

mod files;
mod space;

use std::{collections::VecDeque, rc::Rc};

pub use files::{FileId, Files, MappedFile};
use rustc_hash::FxHashMap;
pub use space::{Mapping, Space};

use crate::{
    names,
    profile::{Cgroup, Name, Process},
};

/// A task is sampled until its very end, so this many keep their mappings after they exit.
const EXITED_SPACES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

/// Something that alters what later samples mean.
#[derive(Debug)]
pub enum Change {
    /// `inherits` is false where perf makes the record up for a task that was there before.
    Forked {
        child: TaskId,
        parent: TaskId,
        inherits: bool,
    },
    Named {
        task: TaskId,
        name: Name,
        by_exec: bool,
    },
    Exited(TaskId),
    Mapped {
        pid: u32,
        mapping: Box<Mapping<MappedFile>>,
    },
    Cgroup {
        id: u64,
        path: String,
    },
    Kernel(Box<RecordedKernel>),
}

/// What a recording says about its kernel's code.
#[derive(Clone, Debug)]
pub struct RecordedKernel {
    pub release: Option<String>,
    pub build_id: Option<Vec<u8>>,
    pub code: std::ops::Range<u64>,
    /// A symbol and its address, which differs from boot to boot.
    pub reference: (String, u64),
}

#[derive(Default)]
pub struct Tasks {
    /// An exit removes nothing from these two. PIDs are reused, which bounds them.
    threads: FxHashMap<u32, Name>,
    processes: FxHashMap<u32, Process>,
    cgroups: FxHashMap<u64, Rc<Cgroup>>,
    spaces: FxHashMap<u32, Space>,
    /// PIDs with the ids of their spaces, oldest first.
    exited: VecDeque<(u32, u64)>,
    pub files: Files,
    pub kernel: Option<RecordedKernel>,
    /// How many changes there have been to who a task is.
    pub version: u64,
    spaces_so_far: u64,
}

impl Tasks {
    /// `time` is 0 for what was there before sampling began.
    pub fn apply(&mut self, time: u64, change: Change) {
        self.version += u64::from(!matches!(change, Change::Mapped { .. } | Change::Exited(_)));
        match change {
            Change::Forked { child, parent, inherits } => {
                let name = self.thread_name(parent);
                self.threads.insert(child.tid, name);
                if child.tid == child.pid {
                    self.processes
                        .insert(child.pid, Process { pid: child.pid, started: time, name });
                    self.replace_space(
                        child.pid,
                        self.space(parent.pid).filter(|_| inherits).cloned(),
                    );
                }
            }
            Change::Named { task, name, by_exec } => {
                self.threads.insert(task.tid, name);
                if task.tid == task.pid {
                    self.processes.insert(task.pid, Process { name, ..self.process(task.pid) });
                }
                if by_exec {
                    self.spaces.remove(&task.pid);
                }
            }
            Change::Exited(task) => self.exit(task),
            Change::Mapped { pid, mapping } => {
                if self.space(pid).is_none() {
                    self.replace_space(pid, Some(Space::default()));
                }
                let space = self.spaces.entry(pid).or_default();
                let is_heap = space.starts_heap(&mapping);
                let Mapping { start, end, offset, file, executable, shared, .. } = *mapping;
                let file = self.files.intern(if is_heap {
                    MappedFile { path: "[heap]".into(), ..file }
                } else {
                    file
                });
                space.map(Mapping {
                    start,
                    end,
                    offset,
                    file,
                    kind: self.files[file].kind(),
                    executable,
                    shared,
                });
            }
            Change::Cgroup { id, path } => {
                self.cgroups.insert(id, names::recorded_cgroup(id, &path));
            }
            Change::Kernel(kernel) => self.kernel = Some(*kernel),
        }
    }

    fn replace_space(&mut self, pid: u32, space: Option<Space>) {
        self.spaces.remove(&pid);
        if let Some(mut space) = space {
            self.spaces_so_far += 1;
            space.id = self.spaces_so_far;
            self.spaces.insert(pid, space);
        }
    }

    fn exit(&mut self, task: TaskId) {
        let space = self.space(task.pid).filter(|_| task.tid == task.pid);
        self.exited.extend(space.map(|space| (task.pid, space.id)));
        if self.exited.len() > EXITED_SPACES
            && let Some((pid, id)) = self.exited.pop_front()
            && self.space(pid).is_some_and(|space| space.id == id)
        {
            self.spaces.remove(&pid);
        }
    }

    pub fn space(&self, pid: u32) -> Option<&Space> {
        self.spaces.get(&pid)
    }

    pub fn process(&self, pid: u32) -> Process {
        let unknown = Process { pid, started: 0, name: Name::default() };
        match pid {
            0 => Process { name: Name::IDLE, ..unknown },
            _ => self.processes.get(&pid).copied().unwrap_or(unknown),
        }
    }

    pub fn thread_name(&self, task: TaskId) -> Name {
        match task.tid {
            0 => Name::IDLE,
            tid => self.threads.get(&tid).copied().unwrap_or_default(),
        }
    }

    pub fn cgroup(&self, id: u64) -> Rc<Cgroup> {
        self.cgroups.get(&id).cloned().unwrap_or_else(|| Cgroup::new(id, None))
    }
}
