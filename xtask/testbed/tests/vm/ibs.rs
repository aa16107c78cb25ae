//! AMD's IBS, from Linux 6.1 on.

use testbed::{
    exporter::Exporter,
    memsrc::{self, Running},
    pmu::{AMD, DRAM_LOAD, L1_STORE, Model, NOT_MEMORY, Pmu, inject},
    workload,
};

use crate::{expect::Pair, scopes};

#[test]
fn counts_what_was_injected() {
    let _pmu = Pmu::load(Model::Amd);
    let pair = Pair::new(&[AMD, &[NOT_MEMORY]].concat());
    assert_eq!(pair.assert_counted(Model::Amd, None)["source"], "ibs");
    pair.assert_counted(Model::Amd, Some(65_536));
}

#[test]
fn agrees_with_perf() {
    let _pmu = Pmu::load(Model::Amd);
    let pair = Pair::new(AMD);
    pair.assert_perf_agrees(&pair.assert_counted(Model::Amd, None), "mem record");
}

#[test]
fn every_scope() {
    let _pmu = Pmu::load(Model::Amd);
    scopes::assert_all_work();
}

#[test]
fn one_type_leaves_out_the_other() {
    let _pmu = Pmu::load(Model::Amd);
    let steps = inject(&[DRAM_LOAD, L1_STORE, L1_STORE].map(|kind| kind.record()));
    assert_eq!(memsrc::of_command("-t store", &steps)["samples"], 2);
}

#[test]
fn a_second_user_shows_as_multiplexing() {
    let _pmu = Pmu::load(Model::Amd);
    let both = [Running::top(""), Running::top("")];
    workload::run("cpu=0 touch=20000 cpu=1 touch=20000");
    for report in both.map(Running::report) {
        let share = report["lost"]["multiplexed"].as_f64().unwrap();
        assert!(share > 0.02 && share < 0.98, "{share}");
    }
}

#[test]
fn the_exporter_shares_the_pmu_and_says_so() {
    let _pmu = Pmu::load(Model::Amd);
    let exporter = Exporter::start("");
    memsrc::of_command("--by comm", "cpu=0 touch=20000 cpu=1 touch=20000");
    workload::run(&crate::loads(5));
    exporter.await_count("memsrc_samples_total", "", 5);
    assert!(
        exporter.scrape().0["memsrc_multiplexed_seconds_total"] > 0.0 && exporter.health() == 200
    );
}
