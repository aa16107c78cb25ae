//! What only the oldest kernel does.

use testbed::{
    memsrc::{self, refusal},
    pmu::{Model, Pmu},
};

#[test]
fn its_ibs_is_refused_with_the_reason() {
    let _pmu = Pmu::load(Model::Amd);
    assert!(refusal(&mut memsrc::command("top --source ibs"), 3).contains("Linux 6.1 or later"));
    let report = memsrc::of_command("", "touch=1");
    assert_eq!(report["source"], "faults");
    assert!(report["fallback"]["cause"].to_string().contains("IBS driver"));
}

#[test]
fn a_low_limit_on_locked_memory_is_named() {
    let message =
        refusal(&mut crate::permissions::as_nobody("ulimit -l 64", "+bpf,+perfmon", "top"), 4);
    assert!(message.contains("locked memory, 64 KiB"), "{message}");
}
