//! Page faults are counted exactly, and for the right owner.

use std::fs;

use rustix::process::Signal;
use testbed::{
    memsrc::{self, Running, samples_at, sum},
    workload::{self, Workload, faults_so_far},
};

const FAULTS: &str = "--source faults";

#[test]
fn equal_the_kernels_own_count_across_drains() {
    let mut target =
        Workload::start("pause repeat=8 [ touch=20000 thread [ touch=500 ] sleep=100 ] pause");
    target.line();
    let top = Running::top(&format!("{FAULTS} -p {}", target.pid()));
    let before = faults_so_far(target.pid());
    target.resume();
    target.line();
    let report = top.report();
    assert_eq!(report["samples"], faults_so_far(target.pid()) - before);
    assert!(report.rows()[0]["hitm"].is_null() && report.rows()[0]["levels"][0]["wait"].is_null());
}

#[test]
fn a_major_fault_is_io() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(&file, vec![1; 50 * 4096]).unwrap();
    let report = memsrc::of_command(
        FAULTS,
        &format!("name=reader read={} name=done", file.path().display()),
    );
    assert_eq!(samples_at(report.row("comm", "reader"), "io"), 50);
}

#[test]
fn a_period_scales_back_to_all_faults() {
    let report = memsrc::of_command("--source faults -c 100", "cpu=0 touch=50000");
    let accesses = sum(memsrc::items(&report.rows()[0]["levels"]), "accesses");
    assert!((49_800..50_500).contains(&accesses), "{accesses}");
    assert_eq!(report["samples"], accesses / 100);
}

#[test]
fn user_and_kernel_faults_are_told_apart() {
    let samples = |mode: &str| {
        let mut top = memsrc::command(&format!(
            "top {FAULTS} {mode} --format json -- dd if=/dev/zero of=/dev/null bs=1M count=1"
        ));
        memsrc::Report::parse(&testbed::run(&mut top))["samples"].as_u64().unwrap()
    };
    // The kernel touches each page of the 1 MiB buffer first, when it fills it.
    assert!((256..300).contains(&samples("-K")));
    assert!((1..256).contains(&samples("-U")));
}

#[test]
fn ten_thousand_processes_fit_between_two_drains_and_keep_their_names() {
    let top = Running::top(FAULTS);
    top.signal(Signal::STOP);
    workload::run("repeat=10000 [ fork [ name=child% touch=3 ] ]");
    top.signal(Signal::CONT);
    let report = top.report();
    let children = report
        .rows()
        .iter()
        .filter(|row| row["comm"].as_str().is_some_and(|name| name.starts_with("child")));
    assert_eq!(children.filter(|row| row["samples"].as_u64().unwrap() >= 3).count(), 10_000);
    assert_eq!(report["overflowed"], 0);
}

#[test]
fn cpus_that_race_for_the_same_rows_lose_nothing() {
    let cpus = std::thread::available_parallelism().unwrap().get().min(4);
    let mut racers: Vec<_> = (0..cpus)
        .map(|_| Workload::start("pause repeat=20000 [ name=n% touch=5 ] pause"))
        .collect();
    for racer in &mut racers {
        racer.line();
    }
    let pids: Vec<_> = racers.iter().map(|racer| racer.pid().to_string()).collect();
    let total =
        |racers: &[Workload]| racers.iter().map(|racer| faults_so_far(racer.pid())).sum::<u64>();
    let (top, before) =
        (Running::top(&format!("{FAULTS} --by comm -p {}", pids.join(","))), total(&racers));
    racers.iter_mut().for_each(Workload::resume);
    for racer in &mut racers {
        racer.line();
    }
    assert_eq!(top.report()["samples"], total(&racers) - before);
}

/// The kernel gives the clock's event another type than it was opened with.
#[test]
fn software_events_are_counted_under_their_names_and_only_the_first_weighs_stacks() {
    let events = "-c 20000 -e software/config=0/,software/config=2/";
    let report = memsrc::of_command(events, "touch=100000");
    let levels = memsrc::items(&report.rows()[0]["levels"]);
    assert!(
        levels[0]["samples"].as_u64() > Some(100) && levels[1]["event"] == "software/config=2/"
    );
    let mut top = memsrc::command(&format!("top {events} --format folded --"));
    let folded = testbed::run(top.arg(testbed::program("workload")).arg("touch=100000"));
    assert!(folded.contains("[software/config=0/]") && !folded.contains("config=2"));
}
