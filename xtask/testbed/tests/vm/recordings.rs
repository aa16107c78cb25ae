//! Files that stock perf records: `report` must give what `top` and perf itself give.

use serde_json::Value;
use testbed::{
    kernel,
    memsrc::{Report, items},
    pmu::{AMD, INTEL, Model, Pmu},
    sh,
};

use crate::{
    expect::{Pair, assert_same_levels},
    loads,
};

const FIGURES: [&str; 9] =
    ["op", "level", "samples", "accesses", "wait", "latency", "hitm", "tlb_miss", "locked"];

fn report(arguments: &str) -> Report {
    Report::parse(&sh(&format!("memsrc report --format json {arguments}")))
}

#[test]
fn every_form_gives_what_top_gives() {
    let _pmu = Pmu::load(Model::Skylake);
    let pair = Pair::new(INTEL);
    let live = pair.assert_counted(Model::Skylake, None);
    let record = "perf record -a -B -N -d -W -e cpu/mem-loads,ldlat=3/P -e cpu/mem-stores/P";
    for (options, then) in [
        ("-z -g -o /tmp/perf.data", "; cat /tmp/perf.data | memsrc report --format json -"),
        ("-m 16M --call-graph dwarf,256 --phys-data -I -o -", "| memsrc report --format json -"),
        ("--threads -o /tmp/threads.data", "; memsrc report --format json /tmp/threads.data"),
    ] {
        let recorded =
            Report::parse(&sh(&format!("{record} {options} -- workload {} {then}", pair.steps())));
        assert_same_levels(&recorded, &live, &FIGURES);
        assert!(items(&recorded["notes"]).is_empty(), "{options}: {}", recorded["notes"]);
    }
}

#[test]
fn hybrid_cores_under_their_leader() {
    let _pmu = Pmu::load(Model::Hybrid);
    let pair = Pair::new(INTEL);
    let live = pair.assert_counted(Model::Hybrid, None);
    let events = "-e '{cpu_core/mem-loads-aux/,cpu_core/mem-loads/pp}' -e cpu_core/mem-stores/pp,cpu_atom/mem-loads/pp,cpu_atom/mem-stores/pp";
    sh(&format!(
        "perf record -a -B -N -d -W {events} -o /tmp/perf.data -- workload {}",
        pair.steps()
    ));
    assert_same_levels(&report("/tmp/perf.data"), &live, &FIGURES);
}

#[test]
fn cgroups_execs_and_a_killed_perf() {
    let (model, event) = if kernel() < (6, 1) {
        (Model::Skylake, "cpu/mem-loads/P")
    } else {
        (Model::Amd, "ibs_op//")
    };
    let _pmu = Pmu::load(model);
    let (few, many) = (loads(AMD.len()), loads(500));
    // The controller that perf goes by gets cgroups of its own only once another does.
    sh(&format!(
        "echo +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/db.service
        perf record -a -B -N -d -W --all-cgroups -e {event} -o /tmp/perf.data -- workload cpu=0 name=before {few} \
            fork [ cgroup=/sys/fs/cgroup/db.service cpu=1 {few} exec=workload {many} ]
        rmdir /sys/fs/cgroup/db.service"
    ));
    let rows = report("/tmp/perf.data --by container,pid,node").listing(&[
        "container",
        "comm",
        "node",
        "samples",
    ]);
    assert_eq!(rows, ["db.service before 1 13", "db.service workload 1 500", "null before 0 13"]);
    assert_eq!(report("/tmp/perf.data --container DB")["samples"], 513);

    sh(&format!(
        "perf record -a -B -N -d -W --no-buffering -e {event} -o /tmp/perf.data -- sh -c 'workload {many} sleep=1000; kill -9 $PPID' || true"
    ));
    let killed = report("/tmp/perf.data");
    assert_eq!((&killed["samples"], &killed["machine"]["host"]), (&500.into(), &Value::Null));
    assert!(killed["notes"].to_string().contains("perf did not finish"));
}
