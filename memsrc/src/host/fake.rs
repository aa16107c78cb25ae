//! Small fake machines for unit tests. The sysfs values were reported from real ones.

use std::{fs, ops::Deref, os::unix::fs::symlink, path::PathBuf};

use super::Host;

pub struct FakeHost {
    host: Host,
    _folder: tempfile::TempDir,
}

impl FakeHost {
    /// Bare metal with four CPUs, one node, no PMU and a root user.
    pub fn new(vendor: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cpuinfo = format!(
            "vendor_id\t: {vendor}\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: Test CPU\n\
             flags\t\t: fpu {flags}\n"
        );
        Self { host: Host { root: folder.path().into() }, _folder: folder }
            .file("proc/cpuinfo", &cpuinfo)
            .file("proc/self/status", "CapEff:\t000001ffffffffff")
            .link("proc/self/ns/pid", "pid:[4026531836]")
            .link("proc/self/ns/user", "user:[4026531837]")
            .file("proc/sys/kernel/osrelease", "6.12.0-test")
            .file("proc/sys/kernel/perf_event_paranoid", "2")
            .file("proc/sys/kernel/perf_event_max_sample_rate", "100000")
            .file("sys/kernel/btf/vmlinux", "")
            .file("sys/devices/system/cpu/online", "0-3")
    }

    pub fn amd() -> Self {
        Self::new("AuthenticAMD", "ibs")
            .pmu("cpu", &[("type", "4"), ("caps/max_precise", "0")])
            .pmu("ibs_op", &[("type", "11"), ("format/cnt_ctl", "config:19")])
    }

    pub fn skylake() -> Self {
        Self::new("GenuineIntel", "pebs").intel_pmu("cpu", "4", "event=0xd0,umask=0x82")
    }

    pub fn alder_lake() -> Self {
        Self::new("GenuineIntel", "pebs")
            .intel_pmu("cpu_core", "4", "event=0xcd,umask=0x2")
            .pmu("cpu_core", &[("cpus", "0-1"), ("events/mem-loads-aux", "event=0x03,umask=0x82")])
            .intel_pmu("cpu_atom", "10", "event=0xd0,umask=0x6")
            .pmu(
                "cpu_atom",
                &[("cpus", "2-3"), ("events/mem-loads", "event=0xd0,umask=0x5,ldlat=3")],
            )
    }

    fn intel_pmu(self, name: &str, number: &str, stores: &str) -> Self {
        let files = [
            ("type", number),
            ("caps/max_precise", "3"),
            ("format/event", "config:0-7"),
            ("format/umask", "config:8-15"),
            ("format/ldlat", "config1:0-15"),
            ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("events/mem-stores", stores),
        ];
        self.pmu(name, &files)
    }

    pub fn pmu(self, name: &str, files: &[(&str, &str)]) -> Self {
        files.iter().fold(self, |host, (file, text)| {
            host.file(&format!("sys/bus/event_source/devices/{name}/{file}"), text)
        })
    }

    pub fn file(self, relative: &str, text: &str) -> Self {
        fs::write(self.make_room(relative), format!("{text}\n")).unwrap();
        self
    }

    pub fn link(self, relative: &str, target: &str) -> Self {
        symlink(target, self.make_room(relative)).unwrap();
        self
    }

    pub fn without(self, relative: &str) -> Self {
        fs::remove_file(self.path(relative)).unwrap();
        self
    }

    fn make_room(&self, relative: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.is_symlink() {
            fs::remove_file(&path).unwrap();
        }
        path
    }
}

impl Deref for FakeHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
