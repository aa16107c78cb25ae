//! `memsrc lines`, live and from a recording, beside `perf c2c`.

use serde_json::{Value, json};
use testbed::{
    memsrc::{Report, items},
    pmu::{Model, Pmu},
    sh, subject_line,
};

use crate::sites::RECORD;

fn lines(arguments: &str) -> Value {
    serde_json::from_str(&sh(&format!("memsrc lines --format json {arguments}"))).unwrap()
}

/// Live, then recorded.
fn both(options: &str, mode: &str) -> [Value; 2] {
    sh(&format!("{RECORD} -- subject {mode}"));
    [lines(&format!("{options} -- subject {mode}")), lines(&format!("{options} -i /tmp/perf.data"))]
}

fn listing(objects: &Value, fields: &[&str]) -> Vec<String> {
    Report(json!({ "rows": objects })).listing(fields)
}

#[test]
fn false_and_true_sharing_with_their_fields_and_code() {
    let _pmu = Pmu::load(Model::Skylake);
    let reports = both("", "sharing");
    for report in &reports {
        let lines = &report["lines"];
        let expected = ["100 true_sharing", "200 false_sharing", "25 unknown", "50 unknown"];
        assert_eq!(listing(lines, &["hitm", "verdict"]), expected);
        let fields = [
            "offset",
            "field",
            "hitm",
            "loads",
            "stores",
            "stores_l1_hit",
            "stores_l1_miss",
            "nodes",
        ];
        let expected =
            ["0 slots[3].refcount 0 0 55 33 22 [0]", "28 slots[3].tag.id 200 240 0 0 0 [1]"];
        assert_eq!(listing(&lines[0]["offsets"], &fields), expected);
        let code = &lines[0]["offsets"][1]["code"][0];
        assert!(
            code["symbol"] == "find_slot"
                && code["line"].as_str().unwrap().ends_with(&subject_line("the line that waits"))
        );
        let lock = &lines[1]["offsets"][0];
        assert_eq!(
            (&lock["variable"], &lock["locked"], items(&lock["threads"]).len()),
            (&json!("global_lock"), &json!(100), 2)
        );
        assert_eq!(lines[1]["address"], lines[2]["address"]);
        assert!(report["notes"].to_string().contains("7 contended samples had no address"));
    }

    assert_eq!(reports[0]["sampling"]["ldlat"], 30);

    // Index, address, node, physical pages, share, then HITM.
    let table = sh("perf c2c report -i /tmp/perf.data --stdio --no-source");
    let worst = reports[1]["lines"][0]["address"].as_str().unwrap();
    let row: Vec<_> =
        table.lines().find(|line| line.contains(worst)).unwrap().split_whitespace().collect();
    assert_eq!((row[0], row[5]), ("0", "200"), "{table}");
    // The line's loads and stores. perf's total before them lacks Haswell's oldest L1 hits.
    assert_eq!(row[9..11], ["240", "55"], "{table}");

    let wide = lines("--line-size 128 -i /tmp/perf.data");
    assert_eq!(
        listing(&wide["lines"][3]["offsets"], &["offset", "field"]),
        ["0 neighbours[0]", "64 neighbours[8]"]
    );
    assert_eq!(wide["lines"][3]["verdict"], "false_sharing");
}

#[test]
fn a_line_that_500_processes_map_at_different_addresses_is_one() {
    let _pmu = Pmu::load(Model::Skylake);
    for report in both("", "shared /tmp/segment") {
        assert_eq!(
            listing(&report["lines"], &["hitm", "stores", "verdict", "mapping", "shared_offset"]),
            ["1000 500 true_sharing /tmp/segment 4160"]
        );
        assert_eq!(items(&report["lines"][0]["pids"]).len(), 500);
    }
}

#[test]
fn hot_lines_survive_a_million_cold_ones_and_a_late_one_is_found() {
    let _pmu = Pmu::load(Model::Skylake);
    let report = lines("-n 2 -- subject cold 1000000");
    assert_eq!(listing(&report["lines"], &["hitm"]), ["100", "300"]);
    assert_eq!(report["samples"], 1_000_400);
}
