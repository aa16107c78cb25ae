//! Costs on this machine, with real page faults at period 1.

use std::{fs, process::Stdio};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::process::{Pid, Signal, kill_process};
use testbed::{eventually, memsrc::Running, workload};

use crate::{
    empty,
    measure::{compare, medians, quiet, usage},
};

const FAULTS: usize = 2_000_000;
const BPFTRACE: &str = "bpftrace -e 'software:minor-faults:1 { @[pid] = count(); }'";
/// One process, and a thousand that take turns after each fault.
pub const WORKLOADS: [(&str, &str); 2] = [
    ("1 process", "cpu=0 touch=500000"),
    ("1,000 processes in turn", "cpu=0 turns=1000,100 [ ] [ touch=1 ]"),
];

fn minor_faults() -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_PAGE_FAULTS_MIN.into(),
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = 1;
    attr
}

/// The CPU time of workload and tool together, less that of a run without faults.
pub fn total_cpu() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("perf.data").display().to_string();
    // memsrc asks for the physical address only where there are several nodes.
    let several_nodes = fs::exists("/sys/devices/system/node/node1").unwrap();
    let record = format!(
        "perf record -a -B -N -e minor-faults -c 1 -d -W {} -m 16M -o {data} --",
        if several_nodes { "--phys-data" } else { "" }
    );
    let report = format!("; perf mem -i {data} report --stdio -s mem,pid");
    let per_fault = |before: &str, after: &str| {
        let cpu = |faults: usize| {
            usage(&format!("{before} workload cpu=0 touch={faults} {after}")).cpu_ns
        };
        (cpu(FAULTS) - cpu(0)) / FAULTS as f64
    };
    let [floor, memsrc, perf] = medians(7, || {
        let alone = per_fault("", "");
        let floor = {
            let _program = empty::attach(minor_faults());
            per_fault("", "")
        };
        [floor, per_fault("memsrc top --source faults --", ""), per_fault(&record, &report)]
            .map(|cost| cost - alone)
    });
    compare("CPU added per fault, ns", memsrc, ("perf", perf), Some(0.33));
    compare("the same", memsrc, ("empty program", floor), None);
}

/// The runs of the sample programs that `pid` holds, and their nanoseconds.
fn program_statistics(pid: u32) -> [f64; 2] {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let programs: String = infos.filter(|info| info.contains("prog_type:\t7\n")).collect();
    ["run_cnt:", "run_time_ns:"].map(|field| {
        programs
            .lines()
            .filter_map(|line| line.strip_prefix(field)?.trim().parse::<f64>().ok())
            .sum()
    })
}

/// The kernel's own timing of those programs while `steps` run, per run.
pub fn nanoseconds_in_program(pid: u32, steps: &str) -> f64 {
    let _timing = empty::time_programs();
    eventually(|| {
        workload::run("cpu=0 touch=1");
        program_statistics(pid)[0] > 0.0
    });
    let [runs_before, time_before] = program_statistics(pid);
    workload::run(steps);
    let [runs, time] = program_statistics(pid);
    (time - time_before) / (runs - runs_before)
}

pub fn program_time() {
    for (name, steps) in WORKLOADS {
        let [memsrc, bpftrace] = medians(7, || {
            let floor = {
                let _program = empty::attach(minor_faults());
                nanoseconds_in_program(std::process::id(), steps)
            };
            let memsrc = nanoseconds_in_program(Running::top("--source faults").pid(), steps);
            let mut peer = quiet(&format!("exec {BPFTRACE}")).stdin(Stdio::null()).spawn().unwrap();
            let bpftrace = nanoseconds_in_program(peer.id(), steps);
            kill_process(Pid::from_child(&peer), Signal::INT).unwrap();
            peer.wait().unwrap();
            [memsrc - floor, bpftrace - floor]
        });
        let target = (name == WORKLOADS[0].0).then_some(0.5);
        compare(
            &format!("time in the program above an empty one, {name}, ns"),
            memsrc,
            ("bpftrace", bpftrace),
            target,
        );
    }
}

pub fn start_and_exit() {
    let [our_time, our_peak, their_time, their_peak] = medians(21, || {
        let ours = usage("exec memsrc top --source faults -- /bin/true");
        let theirs = usage(&format!("exec {BPFTRACE} -c /bin/true"));
        [ours.wall_ms, ours.peak_mb, theirs.wall_ms, theirs.peak_mb]
    });
    compare("start and exit, ms", our_time, ("bpftrace", their_time), Some(0.25));
    compare("peak RSS, MB", our_peak, ("bpftrace", their_peak), Some(0.4));
}
