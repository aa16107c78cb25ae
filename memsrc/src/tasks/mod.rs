//! The tasks of a machine at one moment, kept up to date from perf's records.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{
    names,
    profile::{Cgroup, Name, Process},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

/// Something that alters what later samples mean.
#[derive(Debug)]
pub enum Change {
    Forked {
        child: TaskId,
        parent: TaskId,
    },
    /// By an exec or by the task itself.
    Named {
        task: TaskId,
        name: Name,
    },
    Cgroup {
        id: u64,
        path: String,
    },
}

#[derive(Default)]
pub struct Tasks {
    /// An exit removes nothing, since a task is sampled until its very end. PIDs are reused, which
    /// bounds these.
    threads: FxHashMap<u32, Name>,
    processes: FxHashMap<u32, Process>,
    cgroups: FxHashMap<u64, Rc<Cgroup>>,
    /// How many changes there have been.
    pub version: u64,
}

impl Tasks {
    /// `time` is 0 for what was there before sampling began.
    pub fn apply(&mut self, time: u64, change: Change) {
        self.version += 1;
        match change {
            Change::Forked { child, parent } => {
                let name = self.thread_name(parent);
                self.threads.insert(child.tid, name);
                if child.tid == child.pid {
                    self.processes
                        .insert(child.pid, Process { pid: child.pid, started: time, name });
                }
            }
            Change::Named { task, name } => {
                self.threads.insert(task.tid, name);
                if task.tid == task.pid {
                    self.processes.insert(task.pid, Process { name, ..self.process(task.pid) });
                }
            }
            Change::Cgroup { id, path } => {
                self.cgroups.insert(id, names::recorded_cgroup(id, &path));
            }
        }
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
