//! Every loss is reported, and hotplug causes none that lasts.

use testbed::{
    Setting,
    memsrc::{self, Running},
    pmu::{DRAM_LOAD, Model, Pmu, Record, inject},
    workload,
};

use crate::loads;

pub const CPU_1: &str = "/sys/devices/system/cpu/cpu1/online";

#[test]
fn skipped_samples_are_estimated_at_a_fixed_period() {
    let _pmu = Pmu::load(Model::Skylake);
    let skipped = inject(&[Record { flags: Record::SKIPPED, ..DRAM_LOAD.record() }; 7]);
    let report = memsrc::of_command("-c 1000", &format!("{} {skipped}", loads(20)));
    assert!(report["samples"] == 20 && report["lost"]["skipped"] == 7, "{report:?}");
}

#[test]
fn sampling_goes_on_after_a_collision() {
    let _pmu = Pmu::load(Model::Skylake);
    let collision = inject(&[Record { flags: Record::DROPPED, ..DRAM_LOAD.record() }]);
    let report =
        memsrc::of_command("-c 1000", &format!("cpu=0 {collision} sleep=3000 {}", loads(20)));
    assert!(
        report["samples"] == 20 && report["lost"]["dropped"] == 1 && report["lost"]["skipped"] == 0,
        "{report:?}"
    );
}

#[test]
fn throttling_is_reported() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    // The rate can be changed only while the kernel may adjust it.
    let _adjustable = Setting::change("/proc/sys/kernel/perf_cpu_time_max_percent", "25");
    let _rate = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", "500");
    let report = memsrc::of_command("", &loads(5000));
    assert!(report["lost"]["throttled"].as_u64().unwrap() > 0, "{report:?}");
    assert!(report["samples"].as_u64().unwrap() < 5000);
    assert_eq!(report["sampling"]["frequency_hz"], 250);
}

#[test]
fn follows_a_cpu_that_comes_goes_and_comes_again() {
    let _pmu = Pmu::load(Model::Hybrid);
    let offline = Setting::change(CPU_1, "0");
    let mut top = Running::top("--by cpu -c 1000");
    drop(offline);
    top.await_log("now sampling CPU 1");
    workload::run(&format!("cpu=1 {}", loads(3)));
    drop(Setting::change(CPU_1, "0"));
    top.await_log("now sampling CPU 1");
    workload::run(&format!("cpu=1 {} cpu=0 {}", loads(4), loads(1)));
    let report = top.report();
    assert_eq!(report.listing(&["cpu", "samples"]), ["0 1", "1 7"]);
    assert_eq!(report["lost"]["skipped"], 0);
    assert!(report["notes"].to_string().contains("CPU 1 came online"));
}
