//! What this process is allowed to do.

use std::fs;

use super::Host;

/// The capabilities that matter here, by their bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    SysAdmin = 21,
    Perfmon = 38,
    Bpf = 39,
}

impl Host {
    /// Whether this process has `capability`, or `CAP_SYS_ADMIN`, which covers the others.
    pub fn grants(&self, capability: Capability) -> bool {
        self.status_bits("CapEff") & (1 << capability as u32 | 1 << Capability::SysAdmin as u32)
            != 0
    }

    pub fn ignores_signal(&self, signal: i32) -> bool {
        self.status_bits("SigIgn") >> (signal - 1) & 1 == 1
    }

    fn status_bits(&self, name: &str) -> u64 {
        self.field("proc/self/status", name)
            .and_then(|hex| u64::from_str_radix(&hex, 16).ok())
            .unwrap_or(0)
    }

    pub fn paranoia(&self) -> Option<i32> {
        self.value("proc/sys/kernel/perf_event_paranoid")
    }

    /// Whether lockdown keeps BPF from reading kernel memory.
    pub fn locked_down(&self) -> bool {
        let modes = self.value::<String>("sys/kernel/security/lockdown");
        modes.is_some_and(|modes| modes.contains("[confidentiality]"))
    }

    pub fn in_host_pid_namespace(&self) -> bool {
        self.in_first_namespace("pid", 0xefff_fffc)
    }

    pub fn in_host_user_namespace(&self) -> bool {
        self.in_first_namespace("user", 0xefff_fffd)
    }

    /// The first namespace of each kind has a fixed inode. A kernel without the kind has no link.
    fn in_first_namespace(&self, kind: &str, inode: u32) -> bool {
        let link = fs::read_link(self.path("proc/self/ns").join(kind)).ok();
        link.is_none_or(|target| target.as_os_str() == format!("{kind}:[{inode}]").as_str())
    }
}
