//! Costs in the test VM, with the simulated PMU.

use std::{fs, time::Duration};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::process::Signal;
use testbed::{
    memsrc::{Running, command},
    pmu::{AMD, INTEL, Kind, Model, NOT_MEMORY, Pmu, Record, inject, mix, records},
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

/// The guest's nanoseconds for each sample, under some tool or none.
fn per_sample(records: &[Record], repeats: usize) -> impl Fn(&str) -> f64 + use<> {
    let (steps, samples) =
        (format!("time [ repeat={repeats} [ {} ] ]", inject(records)), records.len() * repeats);
    move |tool| {
        sh(&format!("{tool} workload {steps}")).lines().next().unwrap().parse::<f64>().unwrap()
            / samples as f64
    }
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
        let per_sample = per_sample(&records(&mix(kinds, BATCH, 42)), BATCHES);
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

/// With a few hot lines, and with a new one in each sample.
pub fn lines() {
    let _pmu = Pmu::load(Model::Amd);
    std::thread::sleep(Duration::from_secs(5));
    for (name, lines, target) in
        [("16 lines", 16, Some(0.6)), ("no line twice", u64::MAX >> 40, None)]
    {
        let mut random = fastrand::Rng::with_seed(1);
        let located = |record| Record {
            address: (1 << 40) + 64 * random.u64(..lines) + 8 * random.u64(..2),
            ..record
        };
        let records: Vec<_> =
            records(&mix(AMD, BATCH * BATCHES, 42)).into_iter().map(located).collect();
        let per_sample = per_sample(&records, 3);
        let alone = per_sample("");
        let memsrc = {
            let _lines = Running::start(&mut command("lines -v -d 1h"));
            per_sample("") - alone
        };
        let perf = per_sample("perf c2c record -- -a -B -N -o /tmp/perf.data --") - alone;
        compare(
            &format!("guest instructions added per IBS sample by `lines`, {name}"),
            memsrc,
            ("`perf c2c record`", perf),
            target,
        );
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
