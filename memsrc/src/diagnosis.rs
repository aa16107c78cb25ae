//! Why this machine cannot sample, and what to change. `doctor` and every failed start use this.

use std::io;

use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
};

use crate::{
    error::{Error, Kind, Result},
    host::{Capability, Host, Vendor},
    profile::Source,
};

const OLDEST_KERNEL: (u32, u32) = (5, 10);

/// A condition for any sampling, which yields how it is met.
pub type Requirement = fn(&Host) -> Result<String>;

pub const REQUIREMENTS: [(&str, Requirement); 3] =
    [("btf", btf), ("lockdown", lockdown), ("privileges", privileges)];

pub fn check_requirements(host: &Host) -> Result<()> {
    REQUIREMENTS.iter().try_for_each(|(_, requirement)| requirement(host).map(drop))
}

fn btf(host: &Host) -> Result<String> {
    if host.path("sys/kernel/btf/vmlinux").exists() {
        return Ok("the kernel describes its structures".into());
    }
    Err(old_kernel(host).unwrap_or_else(|| {
        Kind::Unsupported
            .because("the kernel has no BTF: /sys/kernel/btf/vmlinux is missing")
            .remedy("Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' are.")
    }))
}

fn lockdown(host: &Host) -> Result<String> {
    if !host.locked_down() {
        return Ok("BPF may read kernel memory".into());
    }
    Err(Kind::NotPermitted
        .because("the kernel is in confidentiality lockdown, where BPF may not read samples")
        .remedy("Boot with lockdown=integrity. Being root does not help."))
}

fn privileges(host: &Host) -> Result<String> {
    if !host.in_host_user_namespace() {
        return Err(Kind::NotPermitted
            .because("memsrc is in a user namespace, whose capabilities do not count for BPF")
            .remedy("Run it on the host, or in a container that is not rootless."));
    }
    let needed = [(Capability::Bpf, "CAP_BPF"), (Capability::Perfmon, "CAP_PERFMON")];
    let missing: Vec<_> =
        needed.iter().filter(|(needed, _)| !host.grants(*needed)).map(|(_, name)| *name).collect();
    if missing.is_empty() {
        return Ok("memsrc has CAP_BPF and CAP_PERFMON".into());
    }
    let remedy = if paranoid(host).is_some() {
        "Run it with sudo. On Debian and Ubuntu the two capabilities suffice only once \
         kernel.perf_event_paranoid is 2 or less."
            .into()
    } else {
        let program = std::env::current_exe().unwrap_or_else(|_| "memsrc".into());
        format!(
            "Run it with sudo, or grant both:\n  sudo setcap cap_bpf,cap_perfmon+ep {}",
            program.display()
        )
    };
    Err(Kind::NotPermitted
        .because(format!("memsrc lacks {}", missing.join(" and ")))
        .remedy(remedy))
}

/// Levels above 2 mean something only with Debian's patch, so this explains a refusal and never
/// predicts one.
fn paranoid(host: &Host) -> Option<Error> {
    let level = host.paranoia().filter(|&level| level > 2 && !host.grants(Capability::SysAdmin))?;
    let cause = format!(
        "kernel.perf_event_paranoid is {level}, at which this kernel demands CAP_SYS_ADMIN"
    );
    let remedy = "Run memsrc with sudo, or: sudo sysctl kernel.perf_event_paranoid=2";
    Some(Kind::NotPermitted.because(cause).remedy(remedy))
}

/// Enterprise kernels carry backports, so the version too only explains a failure.
pub fn old_kernel(host: &Host) -> Option<Error> {
    let release = host.kernel_release()?;
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
    let (major, minor) = OLDEST_KERNEL;
    ((numbers.next()??, numbers.next()??) < OLDEST_KERNEL).then(|| {
        Kind::Unsupported
            .because(format!("Linux {release} is too old"))
            .remedy(format!("Boot Linux {major}.{minor} or later."))
    })
}

pub fn no_counters(host: &Host) -> Error {
    let why = if host.processor().is_virtual() {
        "its hypervisor exposes none"
    } else {
        "the kernel has no driver for them"
    };
    Kind::Unsupported
        .because(format!("this machine has no counters: {why}"))
        .remedy("`--source faults` counts page faults on any machine.")
}

pub fn mute_counters() -> Error {
    Kind::Unsupported
        .because("The counters opened but have counted nothing: their events are rare, or a hypervisor keeps them still")
        .remedy("`--source faults` counts page faults on any machine.")
}

pub fn ring_too_large(error: Error) -> Error {
    error.remedy("Raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb.")
}

pub fn foreign_pid_namespace() -> Error {
    Kind::Unsupported
        .because("memsrc is in a PID namespace of its own, and samples carry the host's PIDs")
        .remedy("Share the host's (--pid=host, or hostPID: true), or use --by comm without -p.")
}

/// Why sysfs lists no PMU for `wanted`, or for any hardware source.
pub fn missing_source(host: &Host, wanted: Option<Source>) -> Error {
    let processor = host.processor();
    let native = match processor.vendor() {
        Vendor::Intel => Some(Source::Pebs),
        Vendor::Amd => Some(Source::Ibs),
        Vendor::Other => None,
    };
    let unsupported = |cause: &str, remedy: &str| Kind::Unsupported.because(cause).remedy(remedy);
    match (wanted, native) {
        (Some(wanted), _)
            if Some(wanted) != native && (wanted != Source::Spe || native.is_some()) =>
        {
            unsupported(
                &format!("this processor has no {}", wanted.title()),
                "Leave out --source; `memsrc doctor` shows what this machine has.",
            )
        }
        _ if processor.is_virtual() => unsupported(
            "this is a virtual machine, and its hypervisor exposes no memory sampling",
            "Run memsrc on the hypervisor's host or on a bare-metal instance. Changing \
             perf_event_paranoid will not help.",
        ),
        (_, Some(Source::Ibs)) if !processor.has_flag("ibs") => unsupported(
            "IBS is switched off in this machine's firmware",
            "Enable it in the firmware's setup: look for IBS under AMD CBS, CPU Common Options.",
        ),
        (_, Some(Source::Ibs)) => unsupported(
            "the processor has IBS, but the kernel has not set it up",
            "`dmesg | grep -i ibs` says why; an update of the firmware or the kernel may help.",
        ),
        (_, Some(_)) if !processor.has_flag("pebs") => unsupported(
            "PEBS is switched off, by the firmware or for lack of a PMU driver",
            "`dmesg | grep -i 'performance events'` says which.",
        ),
        (_, Some(_)) => unsupported(
            "the processor has PEBS, but this kernel knows no memory events for it",
            "Boot a kernel that is newer than the processor. Cores before Nehalem have none.",
        ),
        (_, None) => unsupported(
            "the kernel lists no PMU that can sample memory accesses",
            "memsrc needs Intel PEBS, AMD IBS, Arm SPE or IBM POWER; hypervisors usually hide them. On Arm, try `modprobe arm_spe_pmu`, and boot with kpti=off.",
        ),
    }
}

/// Explains why `perf_event_open`, or mapping the event's ring, failed.
pub fn event_refused(host: &Host, event: &str, error: &io::Error) -> Error {
    let cause = format!("the kernel refused {event}: {error}");
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => paranoid(host).unwrap_or_else(|| policy(cause)),
        Some(Errno::MFILE) => out_of_files(),
        Some(Errno::BUSY) => {
            Kind::Failed.because(cause).remedy("Stop the profiler that has the PMU to itself.")
        }
        Some(Errno::NOMEM | Errno::NFILE) => Kind::Failed.because(cause),
        Some(Errno::NOENT) => Kind::Unsupported
            .because(cause)
            .remedy("The PMU has no such event; `perf list` shows those that it has."),
        _ if host.processor().is_virtual() => Kind::Unsupported
            .because(cause)
            .remedy("The hypervisor may list a PMU that it cannot sample with; try bare metal."),
        _ => {
            Kind::Unsupported.because(cause).remedy("`dmesg | grep -i -e perf -e pmu` may say why.")
        }
    }
}

/// Explains a failure to create the maps or load the program, given the error number behind it.
pub fn bpf_refused(host: &Host, error: Error, errno: Option<Errno>) -> Error {
    // Before Linux 5.11, maps count against the limit on locked memory.
    let on_oldest_kernel =
        host.kernel_release().is_some_and(|release| release.starts_with("5.10."));
    match (errno, getrlimit(Resource::Memlock).current) {
        (Some(Errno::MFILE), _) => out_of_files(),
        (Some(Errno::PERM), Some(bytes)) if on_oldest_kernel => Kind::NotPermitted
            .because(format!(
                "the limit on locked memory, {} KiB, is too low for the maps",
                bytes >> 10
            ))
            .remedy("Run memsrc with sudo, or raise the hard limit (ulimit -H -l) to 65536."),
        (Some(Errno::PERM), _) => policy(error.cause),
        _ => old_kernel(host).unwrap_or(error),
    }
}

fn policy(cause: String) -> Error {
    Kind::NotPermitted.because(cause).remedy(
        "memsrc has the capabilities, so a seccomp filter, SELinux or AppArmor forbids it. Allow \
         the bpf and perf_event_open system calls.",
    )
}

pub fn out_of_files() -> Error {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    Kind::Failed
        .because(format!("the hard limit of {limit} open files is too low"))
        .remedy("Raise it (ulimit -H -n, or LimitNOFILE=) to 100, plus 8 for each CPU and 2 for each binary to be named.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;

    #[track_caller]
    fn assert_says(error: &Error, kind: Kind, words: &str) {
        let text = format!("{} {}", error.cause, error.remedy.as_ref().unwrap());
        assert!(error.kind == kind && text.contains(words), "{error:?}");
    }

    #[test]
    fn each_reason_for_a_missing_source() {
        for (vendor, flags, words) in [
            ("AuthenticAMD", "hypervisor", "perf_event_paranoid will not help"),
            ("GenuineIntel", "hypervisor", "hypervisor exposes no memory sampling"),
            ("AuthenticAMD", "", "switched off in this machine's firmware"),
            ("AuthenticAMD", "ibs", "the kernel has not set it up"),
            ("GenuineIntel", "", "PEBS is switched off"),
            ("GenuineIntel", "pebs", "newer than the processor"),
            ("", "", "lists no PMU"),
        ] {
            let error = missing_source(&FakeHost::new(vendor, flags), None);
            assert_says(&error, Kind::Unsupported, words);
        }
        let error = missing_source(&FakeHost::amd(), Some(Source::Pebs));
        assert_says(&error, Kind::Unsupported, "has no Intel PEBS");
    }

    #[test]
    fn each_unmet_requirement() {
        let no_btf = || FakeHost::amd().without("sys/kernel/btf/vmlinux");
        let capabilities =
            |hex| FakeHost::amd().file("proc/self/status", &format!("CapEff:\t{hex}"));
        let lockdown = |modes| FakeHost::amd().file("sys/kernel/security/lockdown", modes);
        for (host, kind, words) in [
            (no_btf(), Kind::Unsupported, "CONFIG_DEBUG_INFO_BTF"),
            (no_btf().file("proc/sys/kernel/osrelease", "4.19.0-6"), Kind::Unsupported, "too old"),
            (lockdown("none integrity [confidentiality]"), Kind::NotPermitted, "lockdown"),
            (capabilities("0"), Kind::NotPermitted, "lacks CAP_BPF and CAP_PERFMON"),
            (capabilities("8000000000"), Kind::NotPermitted, "lacks CAP_PERFMON"),
            (FakeHost::amd().link("proc/self/ns/user", "user:[7]"), Kind::NotPermitted, "rootless"),
        ] {
            assert_says(&check_requirements(&host).unwrap_err(), kind, words);
        }
        assert_eq!(check_requirements(&capabilities("c000000000")), Ok(()));
        assert_eq!(check_requirements(&lockdown("none [integrity] confidentiality")), Ok(()));
    }

    #[test]
    fn paranoia_is_blamed_only_where_it_can_be_the_cause() {
        let refused = |host: &Host| event_refused(host, "ibs_op", &Errno::ACCESS.into());
        let host = FakeHost::amd().file("proc/sys/kernel/perf_event_paranoid", "3");
        assert_says(&refused(&host), Kind::NotPermitted, "seccomp");
        let host = host.file("proc/self/status", "CapEff:\tc000000000");
        assert_says(&refused(&host), Kind::NotPermitted, "perf_event_paranoid is 3");
    }
}
