//! Intel's PEBS and POWER's events.

use serde_json::Value;
use testbed::{
    memsrc::{self, refusal},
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
fn power_counts_loads_and_stores() {
    let _pmu = Pmu::load(Model::Power);
    let report = memsrc::of_command("", &inject(&[DRAM_LOAD.record(), L1_STORE.record()]));
    let levels = &report.rows()[0]["levels"];
    assert_eq!(report["source"], "power");
    assert_eq!(
        [&levels[0]["op"], &levels[0]["level"], &levels[1]["op"]],
        ["load", "dram", "store"]
    );
}

#[test]
fn doctor_names_the_source() {
    let _pmu = Pmu::load(Model::SapphireRapids);
    assert!(run(&mut memsrc::command("doctor")).contains("will sample with Intel PEBS"));
}
