//! Costs in the test VM, with the simulated PMU.

use std::{fs, time::Duration};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::process::Signal;
use testbed::{
    memsrc::Running,
    pmu::{AMD, INTEL, Kind, Model, NOT_MEMORY, Pmu, inject, mix, records},
    sh, workload,
};

use crate::{
    empty,
    measure::{compare, state},
};

const BATCH: usize = 10_000;
const BATCHES: usize = 30;

fn ibs() -> perf_event_attr {
    let number = fs::read_to_string("/sys/bus/event_source/devices/ibs_op/type").unwrap();
    let mut attr = perf_event_attr {
        type_: number.trim().parse().unwrap(),
        config: 1 << 19,
        sample_type: (sys::PERF_SAMPLE_DATA_SRC | sys::PERF_SAMPLE_WEIGHT).into(),
        ..Default::default()
    };
    attr.set_freq(1);
    attr.__bindgen_anon_1.sample_freq = 4000;
    attr
}

/// The guest has one CPU and a clock that counts instructions, so the workload's time includes
/// all that the tool does meanwhile.
pub fn instructions() {
    let _pmu = Pmu::load(Model::Amd);
    // Until the kernel has finished booting in the background.
    std::thread::sleep(Duration::from_secs(5));
    let two_thirds_not_memory = [AMD, &[Kind { weight: 200, ..NOT_MEMORY }]].concat();
    for (name, kinds, target) in [
        ("all memory operations", AMD, Some(0.5)),
        ("a third of them", &two_thirds_not_memory, None),
    ] {
        let steps =
            format!("time [ repeat={BATCHES} [ {} ] ]", inject(&records(&mix(kinds, BATCH, 42))));
        let per_sample = |tool: &str| {
            let printed = sh(&format!("{tool} workload {steps}"));
            printed.lines().next().unwrap().parse::<f64>().unwrap() / (BATCH * BATCHES) as f64
        };
        let alone = per_sample("");
        let with_memsrc = |options: &str| {
            let _top = Running::top(options);
            per_sample("") - alone
        };
        let memsrc = with_memsrc("");
        let perf =
            per_sample("perf record -a -B -N -d -W -e ibs_op/cnt_ctl=1/ -o /tmp/perf.data --")
                - alone;
        compare(
            &format!("guest instructions added per IBS sample, {name}"),
            memsrc,
            ("perf", perf),
            target,
        );
        for options in ["--by pid,cgroup", "--cgroup /"].into_iter().filter(|_| target.is_some()) {
            compare(
                &format!("the same with `{options}`"),
                with_memsrc(options),
                ("without", memsrc),
                Some(1.1),
            );
        }
        let _program = empty::attach(ibs());
        compare("the same, to the floor", memsrc, ("empty program", per_sample("") - alone), None);
    }
}

/// What the kernel charges to memsrc's cgroup while it holds 10,000 processes undrained.
pub fn kernel_memory() {
    assert_eq!(sh("cat /sys/devices/system/cpu/possible").trim(), "0-254");
    let _pmu = Pmu::load(Model::SapphireRapids);
    sh("cd /sys/fs/cgroup; echo +memory > cgroup.subtree_control; mkdir measured");
    let mut in_cgroup =
        workload::command("cgroup=/sys/fs/cgroup/measured exec=memsrc top -v --format json -d 1h");
    let top = Running::start(&mut in_cgroup);
    top.signal(Signal::STOP);
    workload::run(&format!("repeat=10000 [ fork [ {} ] ]", inject(&records(&mix(INTEL, 6, 1)))));
    let bytes: f64 =
        sh("sed -n 's/^kernel //p' /sys/fs/cgroup/measured/memory.stat").trim().parse().unwrap();
    top.signal(Signal::CONT);
    let report = top.report();
    assert!(report.rows().len() == 10_000 && report["overflowed"] == 0, "{}", report["overflowed"]);
    state("kernel memory with 255 possible CPUs and 10,000 processes, MB", bytes / 1e6, Some(32.0));
}
