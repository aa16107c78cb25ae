//! Whose row a sample lands in.

use std::fs;

use rustix::process::Signal;
use testbed::{
    memsrc::{self, Running},
    pmu::{INTEL, Model, Pmu, inject, mix, records},
    sh,
    workload::{self, Workload},
};

use crate::loads;

fn reuse_pid(pid: u32) {
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
}

#[test]
fn every_key() {
    let _pmu = Pmu::load(Model::Skylake);
    let steps = format!("name=main cpu=0 {} thread [ name=helper cpu=1 {} ]", loads(1), loads(2));
    let report = memsrc::of_command("--by pid,tid,comm,cpu,node", &steps);
    assert_eq!(report.listing(&["comm", "cpu", "node", "samples"]), ["helper 1 1 2", "main 0 0 1"]);
    let (main, helper) = (report.row("comm", "main"), report.row("comm", "helper"));
    assert!(
        main["pid"] == main["tid"] && helper["pid"] == main["pid"] && helper["tid"] != main["tid"]
    );
    assert_eq!(memsrc::of_command("", &steps).listing(&["comm", "samples"]), ["main 3"]);
}

#[test]
fn an_exec_and_a_reused_pid_get_rows_of_their_own() {
    let _pmu = Pmu::load(Model::Skylake);
    sh("ln -sf $MEMSRC_BIN/workload /tmp/second");
    let (first, again) = (format!("{} exec=/tmp/second {}", loads(1), loads(2)), loads(4));
    let mut pid = 0;
    let report = memsrc::during("", || {
        pid = workload::run(&first);
        reuse_pid(pid);
        assert_eq!(workload::run(&again), pid);
    });
    assert_eq!(report.rows_with("pid", pid).len(), 3);
    assert_eq!(report.listing(&["comm", "samples"]), ["second 2", "workload 1", "workload 4"]);
}

#[test]
fn a_reused_pid_does_not_inherit_the_scope() {
    let _pmu = Pmu::load(Model::Skylake);
    let (mut target, stranger) = (Workload::start(&format!("pause {}", loads(1))), loads(2));
    target.line();
    let report = memsrc::during(&format!("-p {}", target.pid()), || {
        let pid = target.finish();
        reuse_pid(pid);
        assert_eq!(workload::run(&stranger), pid);
    });
    assert_eq!(report["samples"], 1);
}

#[test]
fn full_tables_keep_totals_exact() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    let accesses = mix(INTEL, 5, 7);
    let steps = format!("repeat=36000 [ name=n% {} ]", inject(&records(&accesses)));
    let top = Running::top("--by comm -n 1");
    // Stopped, it cannot drain.
    top.signal(Signal::STOP);
    workload::run(&steps);
    top.signal(Signal::CONT);
    let report = top.report();
    assert_eq!(report["samples"], 5 * 36_000);
    assert!(report["overflowed"].as_u64().unwrap() >= 5 * (36_000 - 32_768));
    let periods: u64 = accesses.iter().map(|(_, record)| u64::from(record.period)).sum();
    let levels = report.rows().iter().flat_map(|row| memsrc::items(&row["levels"]));
    assert_eq!(memsrc::sum(levels, "accesses"), 36_000 * periods);
    assert_eq!(report.rows()[1]["other"], true);
}
