//! Real page faults on a machine with several nodes.

use testbed::{
    Setting,
    memsrc::{self, samples_at},
};

#[test]
fn a_fault_has_the_level_of_its_pages_node() {
    // Node 2 has memory and no CPUs.
    let steps = "cpu=0 memory=0 name=near touch=1000 memory=1 name=far touch=2000 memory=2 name=cpuless touch=500 name=done";
    let report = memsrc::of_command("", steps);
    assert_eq!(report["source"], "faults");
    // This is of all tasks, so only a machine of the test's own can promise it.
    assert_eq!(report["lost"]["skipped"], 0);
    for (name, level, pages) in
        [("near", "dram", 1000), ("far", "remote_dram", 2000), ("cpuless", "remote_dram", 500)]
    {
        // Older kernels find the page only after the program has run.
        let level = if testbed::kernel() > (6, 2) { level } else { "unknown" };
        let row = report.row("comm", name);
        assert!((pages..pages + 20).contains(&samples_at(row, level)), "{row}");
    }
}

/// As on POWER, the program can then call no kfunc.
#[test]
fn it_works_without_the_jit() {
    let _interpreted = Setting::change("/proc/sys/net/core/bpf_jit_enable", "0");
    let report = memsrc::of_command("", "name=toucher touch=500 name=done");
    assert!(report.row("comm", "toucher")["samples"].as_u64() >= Some(500));
}
