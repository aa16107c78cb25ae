//! AMD's IBS. Linux 5.10 passes its registers on, and later kernels decode them.

use testbed::{
    exporter::Exporter,
    kernel,
    memsrc::{self, Report, Running, refusal},
    pmu::{AMD, DRAM_LOAD, L1_STORE, Model, NOT_MEMORY, Pmu, Record, inject},
    sh, workload,
};

use crate::{
    expect::{Pair, assert_same_levels},
    scopes,
};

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
    let live = pair.assert_counted(Model::Amd, None);
    if kernel() >= (6, 1) {
        return pair.assert_perf_agrees(&live, "mem record");
    }
    // perf can record the registers, and report nothing of them.
    sh(&format!(
        "perf record -a -B -N -R -e ibs_op/cnt_ctl=1/ -o /tmp/perf.data -- workload {}",
        pair.steps()
    ));
    let recorded = Report::parse(&sh("memsrc report /tmp/perf.data --format json"));
    assert_same_levels(
        &recorded,
        &live,
        &["op", "level", "accesses", "latency", "hitm", "tlb_miss", "locked"],
    );
}

#[test]
fn l3missonly_is_marked_however_it_is_asked_for() {
    let _pmu = Pmu::load(Model::Amd);
    let steps = inject(&[DRAM_LOAD, L1_STORE].map(|kind| kind.record()));
    for option in ["--l3missonly", "-e ibs_op/l3missonly=1/"] {
        let report = memsrc::of_command(option, &steps);
        assert!(
            report["samples"] == 1
                && report["sampling"]["l3missonly"] == true
                && report["notes"].to_string().contains("missed L3 alone")
        );
    }
    assert!(refusal(&mut memsrc::command("top --ldlat 128"), 3).contains("Zen 5"));
}

#[test]
fn lines_get_their_addresses() {
    let _pmu = Pmu::load(Model::Amd);
    let steps = inject(&[Record { address: 0x1000_0048, ..AMD[4].record() }; 20]);
    assert!(sh(&format!("memsrc lines -- workload {steps}")).contains("0x10000040 in PID"));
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
