//! Arm's SPE: live from the simulated AUX buffer, and recorded beside stock perf's decoder.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;
use testbed::{
    Setting,
    memsrc::{self, Report, Running, items, refusal, samples_at},
    pmu::{Model, NEOVERSE, Pmu, Record, inject, mix, records},
    recording, run, sh,
    workload::{self, Workload},
};

use crate::permissions::as_nobody;

/// The PMU, on CPUs that say that they are Neoverse N1.
pub struct Neoverse {
    _pmu: Pmu,
}

impl Neoverse {
    pub fn load() -> Self {
        let pmu = Pmu::load(Model::Spe);
        sh("for cpu in /sys/devices/system/cpu/cpu[01]; do
            mount -t tmpfs none $cpu; mkdir -p $cpu/regs/identification; echo 0x00000000413fd0c1 > $cpu/regs/identification/midr_el1
        done");
        Self { _pmu: pmu }
    }
}

impl Drop for Neoverse {
    fn drop(&mut self) {
        sh("umount /sys/devices/system/cpu/cpu[01]");
    }
}

fn loads(count: usize) -> String {
    inject(&vec![NEOVERSE[0].record(); count])
}

#[test]
fn each_record_is_one_sample_of_its_task_with_or_without_context_packets() {
    let _pmu = Neoverse::load();
    let accesses = mix(NEOVERSE, 2000, 1);
    let steps = format!(
        "name=alpha cpu=0 {} fork [ name=beta cpu=1 {} ]",
        inject(&records(&accesses)),
        loads(7)
    );
    for contexts in ["Y", "N"] {
        let _contexts = Setting::change("/sys/module/simpmu/parameters/contexts", contexts);
        let report = memsrc::during("-c 4096", || _ = workload::run(&steps));
        assert_eq!(report.listing(&["comm", "samples"]), ["alpha 2000", "beta 7"], "{contexts}");
        let row = report.row("comm", "alpha");
        for level in items(&row["levels"]) {
            let alike = accesses
                .iter()
                .filter(|(kind, _)| level["op"] == kind.op && level["level"] == kind.level);
            assert_eq!(level["accesses"], 4096 * alike.clone().count());
            assert_eq!(
                level["latency"]["sum"],
                alike.map(|(_, record)| u64::from(record.latency)).sum::<u64>()
            );
        }
        assert_eq!(
            row["peer"],
            accesses.iter().filter(|(kind, _)| kind.flags.contains(&"peer")).count()
        );
        assert!(
            row["hitm"].is_null()
                && report["source"] == "spe"
                && items(&report["notes"]).is_empty(),
            "{}",
            report["notes"]
        );
    }
    assert!(refusal(&mut memsrc::command("top -F 99"), 2).contains("Use -c "));
}

#[test]
fn a_thread_that_is_never_switched_in_has_its_samples() {
    let _pmu = Neoverse::load();
    let _contexts = Setting::change("/sys/module/simpmu/parameters/contexts", "N");
    let mut spinner =
        Workload::start(&format!("cpu=1 name=spinner pause repeat=1000000000 [ {} ]", loads(1)));
    spinner.line();
    let mut waiter = Workload::start("cpu=1 pause repeat=1000000000 [ cpu=1 ]");
    waiter.line();
    waiter.resume();
    sh(&format!("chrt -f -p 1 {}", spinner.pid()));
    spinner.resume();
    let report = Report::parse(&sh("taskset 1 memsrc top -c 4096 -d 300ms --format json"));
    assert_eq!(report.listing(&["comm"]), ["spinner"]);
    assert!(report["lost"]["paused"].as_f64() > Some(0.0), "{}", report["lost"]);
}

#[test]
fn it_needs_no_locked_memory_of_its_own_but_the_hosts_pids() {
    let _pmu = Neoverse::load();
    let _paranoid = Setting::change("/proc/sys/kernel/perf_event_paranoid", "2");
    // Linux 5.10 counts the maps too.
    let limit = if testbed::kernel() > (5, 10) { "ulimit -l 0" } else { "ulimit -l 65536" };
    let mut top = as_nobody(
        limit,
        "+bpf,+perfmon",
        &format!("top --format json -- workload {} sleep=300", loads(3)),
    );
    assert_eq!(Report::parse(&run(&mut top))["samples"], 3);
    assert!(
        sh("/usr/bin/unshare -pf --mount-proc memsrc top --source spe --by comm 2>&1 || true")
            .contains("--pid=host")
    );
}

#[test]
fn scopes_cgroups_and_lines() {
    let _pmu = Neoverse::load();
    sh("mkdir /sys/fs/cgroup/traced.service");
    let inside = format!("fork [ cgroup=/sys/fs/cgroup/traced.service {} sleep=500 ]", loads(5));
    let mut bystander = Workload::start(&format!("repeat=100000 [ {} sleep=20 ] pause", loads(1)));
    assert_eq!(
        memsrc::of_command("--by container", &format!("{} {inside}", loads(3)))
            .listing(&["container", "samples"]),
        ["null 3", "traced.service 5"]
    );
    assert_eq!(memsrc::during("--container traced", || _ = workload::run(&inside))["samples"], 5);
    let own = memsrc::during(&format!("-p {}", bystander.pid()), || _ = workload::run(&inside));
    assert_eq!(own.listing(&["pid"]), [bystander.pid().to_string()]);
    drop(std::mem::replace(&mut bystander, Workload::start("")));
    sh("rmdir /sys/fs/cgroup/traced.service");

    let peer = Record { address: 0x1000_0008, ..NEOVERSE[2].record() };
    let lines: Value = serde_json::from_str(&sh(&format!(
        "memsrc lines --format json -- workload {}",
        inject(&[peer; 20])
    )))
    .unwrap();
    assert_eq!(
        Report(serde_json::json!({ "rows": lines["lines"] })).listing(&["address", "peer", "hitm"]),
        ["0x10000000 20 null"]
    );
}

#[test]
fn truncation_and_collisions_are_reported_and_sampling_goes_on() {
    let _pmu = Neoverse::load();
    let top = Running::top("");
    top.signal(Signal::STOP);
    let collided = inject(&[Record { flags: Record::SKIPPED, ..NEOVERSE[0].record() }]);
    workload::run(&format!("cpu=0 {collided} repeat=40 [ {} ]", loads(1000)));
    top.signal(Signal::CONT);
    workload::run(&format!("cpu=0 sleep=1000 name=later {}", loads(5)));
    let report = top.report();
    assert!(
        report["lost"]["truncated"] == 1 && report["lost"]["collisions"] == 1,
        "{}",
        report["lost"]
    );
    assert!(report.row("comm", "later")["samples"] == 5 && report["samples"].as_u64() > Some(4000));
}

/// perf gives stores no level, and a load from another chip none either.
#[test]
fn a_recording_decodes_as_in_perf() {
    recording::spe::write(std::fs::File::create("/tmp/perf.data").unwrap(), 3000);
    let words =
        sh("perf script -i /tmp/perf.data --itrace=M -F data_src | memsrc decode --format json");
    let mut by_perf = BTreeMap::<_, u64>::new();
    for word in words
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|word| word["op"] == "load")
    {
        *by_perf.entry(word["level"].as_str().unwrap().to_owned()).or_default() += 1;
    }
    let report = Report::parse(&sh("memsrc report /tmp/perf.data --format json -t load"));
    assert!(words.lines().count() == 3000 && by_perf.len() >= 4, "{by_perf:?}");
    for (level, samples) in &by_perf {
        assert_eq!(
            samples_at(
                report.row("comm", "traced"),
                if level == "unknown" { "remote_dram" } else { level }
            ),
            *samples,
            "{by_perf:?}"
        );
    }
    assert_eq!(report.rows()[0]["peer"], words.matches(r#""snoop":"peer""#).count());

    sh("perf inject --itrace=iMfmt -i /tmp/perf.data -o /tmp/injected.data");
    let injected = Report::parse(&sh("memsrc report /tmp/injected.data --format json"));
    assert!(injected["source"] == "spe" && injected["samples"] == 3000, "{injected:?}");
}
