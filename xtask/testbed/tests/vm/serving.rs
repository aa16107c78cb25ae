//! The exporter through what happens to a machine.

use rustix::process::Signal;
use testbed::{
    Setting,
    cgroups::Tree,
    eventually,
    exporter::Exporter,
    memsrc::{self, refusal},
    pmu::{Model, Pmu},
    sh, workload,
};

use crate::{loads, losses::CPU_1};

pub const SAMPLES: &str = "memsrc_samples_total";

#[test]
fn it_never_takes_page_faults_by_itself() {
    assert!(refusal(&mut memsrc::command("serve"), 3).contains("--source faults"));
}

#[test]
fn it_counts_through_hotplug_and_a_clock_step_and_says_when_it_cannot() {
    let _pmu = Pmu::load(Model::Hybrid);
    let mut exporter = Exporter::start("-C 1");
    let on_cpu_1 = format!("cpu=1 {}", loads(3));
    workload::run(&on_cpu_1);
    let offline = Setting::change(CPU_1, "0");
    eventually(|| exporter.health() == 503);
    sh("date -s @$(($(date +%s) - 86400))");
    drop(offline);
    exporter.process.await_log("now sampling CPU 1");
    workload::run(&on_cpu_1);
    exporter.await_count(SAMPLES, "", 6);
    assert_eq!(exporter.health(), 200);
    assert_eq!(exporter.scrape().count("memsrc_info", r#"frequency_hz="99""#), 1);
}

#[test]
fn scrapes_during_hotplug_are_answered_and_never_go_back() {
    let _pmu = Pmu::load(Model::Skylake);
    let exporter = Exporter::start("");
    let steps = format!("cpu=0 {}", loads(2));
    std::thread::scope(|scope| {
        let plugging = scope.spawn(|| {
            for _ in 0..4 {
                let _offline = Setting::change(CPU_1, "0");
                workload::run(&steps);
            }
        });
        let counts = std::iter::from_fn(|| {
            (!plugging.is_finished()).then(|| exporter.scrape().count(SAMPLES, ""))
        });
        assert!(counts.is_sorted());
    });
    exporter.await_count(SAMPLES, "", 8);
}

#[test]
fn more_cgroups_than_the_cap_and_the_ring_hold_keep_the_total_exact() {
    let (_pmu, tree) = (Pmu::load(Model::Skylake), Tree::new());
    let exporter = Exporter::start("--max-cgroups 10");
    exporter.process.signal(Signal::STOP);
    workload::run(&format!("repeat=1200 [ migrate={} {} ]", tree.folder("c%"), loads(2)));
    exporter.process.signal(Signal::CONT);
    exporter.await_count(SAMPLES, "", 2400);
    let scrape = exporter.scrape();
    assert_eq!(scrape.count(SAMPLES, r#"cgroup="other""#), 2380);
    assert_eq!(scrape.count("memsrc_unattributed_samples_total", ""), 2380);
}
