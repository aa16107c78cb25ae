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

impl TaskId {
    /// Of a sample that was taken after the kernel had let go of the task's PID.
    pub const GONE: Self = Self { pid: u32::MAX, tid: u32::MAX };
    /// In place of a PID: that of the thread's process.
    pub const OF_THREAD: u32 = u32::MAX - 1;
    /// In place of a PID: whichever task ran on the CPU, and before any is known to, the thread.
    pub const ON_CPU: u32 = u32::MAX - 2;
}

#[derive(Clone, Copy, Default)]
struct Thread {
    pid: u32,
    name: Name,
    cgroup: u64,
    descent: Descent,
}

/// From the command that memsrc runs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Descent {
    #[default]
    None,
    /// Until its exec, the command is a copy of memsrc.
    Starting,
    Descends,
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
    /// Into a cgroup.
    Placed {
        tid: u32,
        cgroup: u64,
    },
    Switched {
        cpu: u32,
        task: TaskId,
    },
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
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    cgroups: FxHashMap<u64, Rc<Cgroup>>,
    spaces: FxHashMap<u32, Space>,
    /// PIDs with the ids of their spaces, oldest first.
    exited: VecDeque<(u32, u64)>,
    pub files: Files,
    pub kernel: Option<RecordedKernel>,
    /// How many changes there have been to who a task is.
    pub version: u64,
    /// And to what an address of a task means.
    pub mappings_version: u64,
    spaces_so_far: u64,
    on_cpu: FxHashMap<u32, TaskId>,
    /// The process whose command is followed.
    launcher: Option<u32>,
}

impl Tasks {
    /// `time` is 0 for what was there before sampling began.
    pub fn apply(&mut self, time: u64, change: Change) {
        self.version += u64::from(!matches!(
            change,
            Change::Mapped { .. } | Change::Exited(_) | Change::Switched { .. }
        ));
        self.mappings_version += u64::from(!matches!(change, Change::Switched { .. }));
        match change {
            Change::Forked { child, parent, inherits } => {
                let (name, inherited) = (self.thread_name(parent), self.thread(parent.tid));
                let is_command = Some(parent.pid) == self.launcher && child.pid != parent.pid;
                let descent = if is_command { Descent::Starting } else { inherited.descent };
                self.threads
                    .insert(child.tid, Thread { pid: child.pid, name, descent, ..inherited });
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
                let thread = self.threads.entry(task.tid).or_default();
                (thread.pid, thread.name) = (task.pid, name);
                if by_exec && thread.descent == Descent::Starting {
                    thread.descent = Descent::Descends;
                }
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
            Change::Placed { tid, cgroup } => {
                self.threads.entry(tid).and_modify(|thread| thread.cgroup = cgroup);
            }
            Change::Switched { cpu, task } => drop(self.on_cpu.insert(cpu, task)),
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
            tid => self.thread(tid).name,
        }
    }

    fn thread(&self, tid: u32) -> Thread {
        self.threads.get(&tid).copied().unwrap_or_default()
    }

    /// Fills in what a sample on `cpu` leaves open about its task.
    pub fn resolve(&self, task: TaskId, cpu: u32) -> TaskId {
        let of_thread = || match task.tid {
            0 => Some(TaskId::default()),
            tid => self.threads.get(&tid).map(|thread| TaskId { pid: thread.pid, tid }),
        };
        let resolved = match task.pid {
            TaskId::OF_THREAD => of_thread(),
            TaskId::ON_CPU => self.on_cpu.get(&cpu).copied().or_else(of_thread),
            _ => Some(task),
        };
        resolved.unwrap_or(TaskId::GONE)
    }

    /// From now on, only the command that `launcher` starts and its descendants are followed.
    pub fn follow_commands_of(&mut self, launcher: u32) {
        self.launcher = Some(launcher);
    }

    pub fn is_followed(&self, task: TaskId) -> bool {
        self.launcher.is_none() || self.thread(task.tid).descent == Descent::Descends
    }

    /// The one with the `id` that a sample has, or for 0 the one that thread `tid` was placed in.
    pub fn cgroup(&self, id: u64, tid: u32) -> Rc<Cgroup> {
        let id = if id == 0 { self.thread(tid).cgroup } else { id };
        self.cgroups.get(&id).cloned().unwrap_or_else(|| Cgroup::new(id, None))
    }
}
