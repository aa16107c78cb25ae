//! Intel's PEBS and POWER's events.

use serde_json::Value;
use testbed::{
    memsrc::{self, items, refusal},
    pmu::{DRAM_LOAD, INTEL, L1_STORE, Model, Pmu, Record, inject},
    run,
};

use crate::{expect::Pair, scopes};

#[test]
fn skylake_counts_what_was_injected_and_agrees_with_perf() {
    let _pmu = Pmu::load(Model::Skylake);
    let pair = Pair::new(INTEL);
    let report = pair.assert_counted(Model::Skylake, None);
    assert!(report["source"] == "pebs" && report["sampling"]["ldlat"] == 3);
    pair.assert_perf_agrees(
        &report,
        "record -d -W -e cpu/mem-loads,ldlat=3/pp -e cpu/mem-stores/pp",
    );
}

#[test]
fn sapphire_rapids_counts_what_was_injected() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    Pair::new(INTEL).assert_counted(Model::SapphireRapids, None);
}

#[test]
fn hybrid_counts_both_kinds_of_core_and_e_core_stores_as_stores() {
    let _pmu = Pmu::load(Model::Hybrid);
    Pair::new(INTEL).assert_counted(Model::Hybrid, None);
}

#[test]
fn a_fixed_period_loses_nothing_to_large_pebs() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    Pair::new(INTEL).assert_counted(Model::SapphireRapids, Some(10_007));
}

#[test]
fn every_scope() {
    let _pmu = Pmu::load(Model::Hybrid);
    scopes::assert_all_work();
}

#[test]
fn ldlat_is_exactly_the_users() {
    let _pmu = Pmu::load(Model::Skylake);
    let steps = inject(&[30, 31].map(|latency| Record { latency, ..DRAM_LOAD.record() }));
    let report = memsrc::of_command("--ldlat 30", &steps);
    assert_eq!(report.rows()[0]["levels"][0]["latency"]["sum"], 31);
    assert!(report["notes"].to_string().contains("slow loads alone"));
}

#[test]
fn nehalem_samples_loads_and_says_so() {
    let _pmu = Pmu::load(Model::Nehalem);
    let report = memsrc::of_command("", &inject(&[DRAM_LOAD.record(), L1_STORE.record()]));
    assert!(report["samples"] == 1 && report.rows()[0]["tlb_miss"] == Value::Null);
    assert!(report["notes"].to_string().contains("cannot sample stores"));
    assert!(refusal(&mut memsrc::command("top -t store"), 3).contains("Use -t load"));
}

#[test]
fn powers_loads_and_stores_take_turns_and_are_scaled() {
    let _pmu = Pmu::load(Model::Power);
    let both = inject(&[DRAM_LOAD.record(), L1_STORE.record()]);
    let report = memsrc::of_command("-C 0 --by mapping", &format!("cpu=0 repeat=10000 [ {both} ]"));
    let levels = items(&report.row("mapping_kind", "unknown")["levels"]);
    assert!(
        report["source"] == "power" && levels[0]["level"] == "dram" && levels[1]["op"] == "store"
    );
    for level in levels {
        let accesses = level["accesses"].as_f64().unwrap();
        assert!(
            level["samples"].as_u64() < Some(8000) && (0.7..1.4).contains(&(accesses / 1024e4)),
            "{level}"
        );
    }
}

#[test]
fn power_counts_what_it_drops_and_keeps_the_kernel_out() {
    let _pmu = Pmu::load(Model::Power);
    let records =
        [0, Record::IN_KERNEL, Record::DROPPED].map(|flags| Record { flags, ..DRAM_LOAD.record() });
    let report = memsrc::of_command("-U -t load", &inject(&records));
    assert_eq!(report["samples"], 1);
    assert_eq!(report["lost"]["dropped"], u64::from(testbed::kernel() >= (6, 0)));
}

#[test]
fn doctor_names_the_source() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    assert!(run(&mut memsrc::command("doctor")).contains("will sample with Intel PEBS"));
}
