//! Whose samples count.

use serde::{Deserialize, Serialize};

use crate::host::CpuList;

/// The processor modes whose accesses count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Both,
    User,
    Kernel,
}

impl Mode {
    pub fn includes(self, in_kernel: bool) -> bool {
        self != if in_kernel { Self::User } else { Self::Kernel }
    }
}

/// A cgroup with its descendants, as the user named it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Cgroup(String),
    Container(String),
    Pod(String),
}

/// Whose samples count. Every part that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub pids: Vec<u32>,
    /// The program that memsrc starts, which counts with its descendants.
    pub command: Option<String>,
    /// Being under any one of them is enough.
    pub cgroups: Vec<Selector>,
    pub cpus: Option<CpuList>,
    pub mode: Mode,
}
