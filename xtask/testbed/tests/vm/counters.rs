//! Plain counters, as a cloud VM has them.

use testbed::{
    exporter::Exporter,
    memsrc::{self, Report, items, refusal},
    pmu::{DRAM_LOAD, Model, Pmu, Record, inject},
    sh, workload,
};

/// `/proc/cpuinfo` of another processor, until this is dropped.
pub struct Processor(());

impl Processor {
    pub fn pretend(vendor: &str, family: u32, model: u32) -> Self {
        testbed::assert_in_guest();
        let info = format!(
            "vendor_id : {vendor}\ncpu family : {family}\nmodel : {model}\nflags : fpu hypervisor\n"
        );
        std::fs::write("/tmp/cpuinfo", info).unwrap();
        sh("mount --bind /tmp/cpuinfo /proc/cpuinfo");
        Self(())
    }
}

impl Drop for Processor {
    fn drop(&mut self) {
        sh("umount /proc/cpuinfo");
    }
}

/// The step that makes each counter, by its config, overflow that often.
fn overflows(counts: &[(u64, usize)]) -> String {
    let records = counts
        .iter()
        .flat_map(|&(data_src, count)| vec![Record { data_src, ..DRAM_LOAD.record() }; count]);
    inject(&records.collect::<Vec<_>>())
}

fn levels(report: &Report, fields: &[&str]) -> Vec<String> {
    Report(serde_json::json!({ "rows": report.rows()[0]["levels"] })).listing(fields)
}

#[test]
fn auto_takes_intels_four_levels_and_offers_no_latency() {
    let (_pmu, _skylake) =
        (Pmu::load(Model::Counters), Processor::pretend("GenuineIntel", 6, 0x5e));
    let report = memsrc::of_command(
        "",
        &overflows(&[(0x01d1, 9), (0x40d1, 10), (0x02d1, 20), (0x04d1, 30), (0x20d1, 40)]),
    );
    let expected = ["l2 20480 null", "l3 30720 null", "l3_miss 40960 null", "lfb 10240 null"];
    assert_eq!(levels(&report, &["level", "accesses", "wait"]), expected);
    assert!(
        report["source"] == "counters"
            && report["lost"]["multiplexed"] == 0.0
            && report["fallback"].is_object()
    );
    assert!(
        refusal(&mut memsrc::command("top --source counters --sort latency"), 3)
            .contains("no load latency")
    );
    assert_eq!(memsrc::of_command("--by mapping", "touch=1")["source"], "faults");
}

/// The guest is a Zen 2 with several nodes: five levels, on four counters.
#[test]
fn counters_that_take_turns_are_scaled() {
    let _pmu = Pmu::load(Model::Counters);
    let report = memsrc::of_command(
        "-C 0",
        &format!("cpu=0 repeat=10000 [ {} ]", overflows(&[(0x0143, 1), (0x0843, 1), (0x4043, 1)])),
    );
    assert_eq!(levels(&report, &["level"]), ["dram", "l2", "remote_dram"]);
    for level in items(&report.rows()[0]["levels"]) {
        let (samples, accesses) =
            (level["samples"].as_f64().unwrap(), level["accesses"].as_f64().unwrap());
        assert!(
            accesses > samples * 1024.0 * 1.05 && (0.7..1.4).contains(&(accesses / 1024e4)),
            "{level}"
        );
    }
}

#[test]
fn counters_that_count_nothing_are_noticed() {
    let _pmu = Pmu::load(Model::Counters);
    assert!(memsrc::of_command("", "sleep=100")["notes"].to_string().contains("counted nothing"));
    assert!(sh("memsrc doctor").contains("counted nothing"));
    let test = memsrc::command("doctor --self-test").output().unwrap();
    assert!(
        test.status.code() == Some(1) && String::from_utf8(test.stdout).unwrap().contains("FAILED")
    );
}

#[test]
fn an_unknown_model_gets_the_generic_events_under_their_names() {
    let (_pmu, _future) = (Pmu::load(Model::Counters), Processor::pretend("GenuineIntel", 18, 1));
    let report = memsrc::of_command("", &overflows(&[(3, 5), (3 << 32 | 1 << 16, 7)]));
    assert_eq!(
        levels(&report, &["event", "level", "samples"]),
        ["L1-dcache-load-misses unknown 7", "cache-misses unknown 5"]
    );
    assert!(!report["sampling"]["events"].to_string().contains("LLC"));
    assert!(refusal(&mut memsrc::command("doctor --self-test"), 3).contains("nothing to test"));
}

#[test]
fn named_and_spelled_events_are_counted_by_key() {
    let (_pmu, _zen1) = (Pmu::load(Model::Counters), Processor::pretend("AuthenticAMD", 0x17, 1));
    let (events, steps) = (
        "-e LS_MAB_ALLOC.loads,cpu/event=0x41,umask=2/",
        overflows(&[(0x0141, 5), (0x0241, 7), (0x0841, 1)]),
    );
    let report = memsrc::of_command(events, &steps);
    assert_eq!(
        levels(&report, &["event", "samples"]),
        ["cpu/event=0x41,umask=2/ 7", "ls_mab_alloc.loads 5"]
    );
    let doctor = sh("memsrc doctor");
    assert!(doctor.lines().any(|line| line.contains("ls_mab_alloc.dc_prefetcher")
        && line.contains("MAB allocations")
        && !line.contains("miss")));
    assert!(refusal(&mut memsrc::command("top -e cpu/colour=1/"), 2).contains("no term `colour`"));

    let exporter = Exporter::start(events);
    workload::run(&steps);
    exporter.await_count("memsrc_events_total", "ls_mab_alloc.loads", 5 * 1024);
}

#[test]
fn events_that_differ_only_in_config1_are_told_apart() {
    let _pmu = Pmu::load(Model::Counters);
    let event = |mask| format!("cpu/event=0x2a,umask=1,offcore_rsp={mask}/");
    let records =
        [1, 2, 2].map(|address| Record { data_src: 0x12a, address, ..DRAM_LOAD.record() });
    let report = memsrc::of_command(&format!("-e {} -e {}", event(1), event(2)), &inject(&records));
    assert_eq!(levels(&report, &["event", "samples"]), [event(1) + " 1", event(2) + " 2"]);
}
