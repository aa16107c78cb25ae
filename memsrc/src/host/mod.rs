//! Facts about the machine, read from `/sys` and `/proc`.

pub mod btf;
mod cpu_list;
#[cfg(test)]
pub mod fake;
mod numa;
mod privileges;
mod processor;
mod root;

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

pub use cpu_list::CpuList;
pub use numa::{MemoryBlocks, expanders_are_cxl};
pub use privileges::Capability;
pub use processor::{Signature, Vendor};
pub use root::{Root, open_regular};
use rustix::time::{ClockId, clock_gettime};

use crate::{
    error::{Context, Kind, Result},
    profile::Machine,
};

/// A machine, as the file system under `root` shows it.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn this() -> Self {
        Self { root: "/".into() }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The value in a one-line file, if the file is there and holds one.
    pub fn value<T: FromStr>(&self, relative: impl AsRef<Path>) -> Option<T> {
        value(&self.path(relative))
    }

    pub fn online_cpus(&self) -> Result<CpuList> {
        let path = self.path("sys/devices/system/cpu/online");
        let text = fs::read_to_string(&path)
            .cannot(format_args!("read {}", path.display()))
            .map_err(|error| error.remedy("Mount sysfs at /sys."))?;
        text.parse().map_err(|why| Kind::Failed.because(format!("{}: {why}", path.display())))
    }

    pub fn kernel_release(&self) -> Option<String> {
        self.value("proc/sys/kernel/osrelease")
    }

    pub fn machine(&self) -> Machine {
        Machine {
            host: self.value("proc/sys/kernel/hostname"),
            cpu: self.processor().name().map(Into::into),
            arch: Some(rustix::system::uname().machine().to_string_lossy().into()),
            kernel: self.kernel_release(),
            nodes: self
                .nodes()
                .filter_map(|(node, folder)| Some((node, value(&folder.join("cpulist"))?)))
                .collect(),
        }
    }

    /// The highest sampling frequency that the kernel accepts at present.
    pub fn max_sample_rate(&self) -> Option<u64> {
        self.value("proc/sys/kernel/perf_event_max_sample_rate")
    }

    /// The process that the thread `tid` belongs to, if it exists.
    pub fn process_of(&self, tid: u32) -> Option<u32> {
        self.field(format!("proc/{tid}/status"), "Tgid")?.parse().ok()
    }

    /// The PID that a process has in its own namespace.
    pub fn innermost_pid(&self, pid: u32) -> Option<u32> {
        self.field(format!("proc/{pid}/status"), "NStgid")?.split_whitespace().last()?.parse().ok()
    }

    /// The value of `name` in a file of `name: value` lines.
    fn field(&self, relative: impl AsRef<Path>, name: &str) -> Option<String> {
        // A task's name is in there, and need not be UTF-8.
        let bytes = fs::read(self.path(relative)).ok()?;
        field(&String::from_utf8_lossy(&bytes), name).map(str::to_owned)
    }
}

/// The CPU time that this process has used.
pub fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub fn value<T: FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// The names in a folder with their paths, sorted. A folder that cannot be read is empty.
pub fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = found
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    entries.sort_unstable();
    entries
}
