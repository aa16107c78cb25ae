//! What memsrc needs, and what it says when it lacks that.

use std::{fs, process::Command};

use testbed::{
    Setting, eventually,
    memsrc::{self, Report, Running, refusal},
    pmu::{Model, Pmu},
    run, sh,
};

use crate::loads;

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
/// Linux 5.10 counts maps as locked memory.
const ENOUGH_MEMORY: &str = "ulimit -l 65536";

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

/// memsrc after the shell command `setup`, as a user who has only `capabilities`.
pub fn as_nobody(setup: &str, capabilities: &str, arguments: &str) -> Command {
    let user = format!("--reuid 65534 --inh-caps {capabilities} --ambient-caps {capabilities}");
    shell(&format!("{setup}; /usr/bin/setpriv {user} memsrc {arguments}"))
}

#[test]
fn two_capabilities_suffice() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    let _paranoid = Setting::change(PARANOID, "2");
    let arguments = format!("top --format json -- workload {}", loads(3));
    let report = Report::parse(&run(&mut as_nobody(ENOUGH_MEMORY, "+bpf,+perfmon", &arguments)));
    assert!(report["source"] == "pebs" && report["samples"] == 3);
}

#[test]
fn debians_paranoia_is_named_by_top_and_doctor() {
    let _paranoid = Setting::change(PARANOID, "3");
    let nobody = |arguments| as_nobody(ENOUGH_MEMORY, "+bpf,+perfmon", arguments);
    assert!(refusal(&mut nobody("top"), 4).contains("perf_event_paranoid is 3"));
    assert!(refusal(&mut nobody("doctor >&2"), 4).contains("perf_event_paranoid is 3"));
}

#[test]
fn a_missing_capability_is_named() {
    assert!(refusal(&mut as_nobody(":", "+bpf", "top"), 4).contains("lacks CAP_PERFMON"));
}

#[test]
fn missing_btf_is_named() {
    let script = "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; memsrc top'";
    assert!(refusal(&mut shell(script), 3).contains("CONFIG_DEBUG_INFO_BTF"));
}

#[test]
fn a_vm_without_a_pmu_blames_the_hypervisor() {
    let message = refusal(&mut memsrc::command("top --source ibs"), 3);
    assert!(
        message.contains("hypervisor") && message.contains("perf_event_paranoid will not help")
    );
}

#[test]
fn the_soft_limit_on_files_is_raised_and_the_hard_one_named() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    assert!(sh("ulimit -S -n 16; memsrc top -- sh -c 'ulimit -n'").starts_with("16\n"));
    assert!(
        refusal(&mut shell("ulimit -n 24; memsrc top"), 1).contains("hard limit of 24 open files")
    );
}

#[test]
fn sigkill_leaves_nothing_behind() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    let settings =
        || sh("cd /proc/sys/kernel; grep . perf_event_* kptr_restrict unprivileged_bpf_disabled");
    let programs = || fs::read_to_string("/proc/kallsyms").unwrap().matches("_memsrc_").count();
    let before = settings();
    let top = Running::top("-p 1");
    assert!(programs() >= 3);
    drop(top);
    eventually(|| programs() == 0);
    assert_eq!(settings(), before);
}
