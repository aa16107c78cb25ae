//! `report` and `diff` as users run them.

mod common;

use std::fs;

use common::memsrc;
use serde_json::Value;
use testbed::memsrc::{Report, samples_at};

const RECORDING: &str = "examples/simulated.data";
const SAVED: &str = "tests/data/version-1.json";

fn run(line: &str) -> (i32, String, String) {
    memsrc(&line.split(' ').collect::<Vec<_>>(), b"")
}

fn json(line: &str) -> Value {
    let (status, output, message) = run(&format!("{line} --format json"));
    assert_eq!(status, 0, "{line}: {message}");
    serde_json::from_str(&output).unwrap()
}

#[test]
fn the_example_recording() {
    insta::assert_snapshot!(run(&format!("report {RECORDING}")).1);
}

#[test]
fn standard_input_gives_the_same() {
    for path in [RECORDING, SAVED] {
        let piped = memsrc(&["report", "-", "--format", "csv"], &fs::read(path).unwrap());
        assert_eq!(piped, run(&format!("report {path} --format csv")));
    }
}

#[test]
fn a_saved_report_regroups_and_narrows_as_its_recording_does() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved.json").display().to_string();
    assert_eq!(run(&format!("report {RECORDING} --by tid,cgroup,cpu -o {saved}")).0, 0);
    for options in [
        "--by pid",
        "--by comm,node",
        "--by container -t store",
        "--by pod -C 1",
        "--by tid --container db",
        "--by cpu --cgroup /system.slice",
    ] {
        let [direct, regrouped] = [RECORDING, &saved]
            .map(|file| json(&format!("report {file} {options}"))["rows"].take());
        assert!(direct[0].is_object() && direct == regrouped, "{options}");
    }
    assert_eq!(
        json(&format!("diff {RECORDING} {saved} --fail-on-regression"))["total"]["verdict"],
        "within_noise"
    );
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved.json").display().to_string();
    run(&format!("report {RECORDING} -t load -o {saved}"));
    for (line, status, words) in [
        (format!("report {saved} --by tid"), 2, "It offers pid,comm."),
        (format!("report {saved} -K"), 2, "Give -U or -K to `memsrc top`"),
        (format!("report {saved} -t store"), 1, "only loads"),
        (format!("report {saved} -o {saved}"), 2, "which is being read"),
        (format!("report {RECORDING} --source faults"), 1, "has no page faults"),
        (format!("report {RECORDING} --source pebs"), 1, "from ibs"),
        (format!("report {RECORDING} --container web"), 1, "db.service"),
        ("report Cargo.toml".into(), 1, "neither perf.data nor JSON"),
        ("report src".into(), 1, "Is a directory"),
        ("report -".into(), 1, "standard input is empty"),
        ("diff - -".into(), 2, "only one"),
    ] {
        let (found, output, message) = run(&line);
        assert!(
            found == status && output.is_empty() && message.contains(words),
            "{line}: {found} {message}"
        );
    }
}

#[test]
fn a_regression_has_a_status_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let [light, heavy, few] = ["db", "reindex", "db -p 1"].map(|container| {
        let saved = folder.path().join(container.replace(' ', "")).display().to_string();
        assert_eq!(run(&format!("report {RECORDING} --container {container} -o {saved}")).0, 0);
        saved
    });
    let gate = |arguments: &str| run(&format!("diff --fail-on-regression {arguments}")).0;
    assert_eq!(
        [
            gate(&format!("{light} {heavy}")),
            gate(&format!("{light} {light}")),
            gate(&format!("{light} {few}"))
        ],
        [5, 0, 1]
    );
    assert_eq!(run(&format!("diff {light} {heavy}")).0, 0);
}

/// The counts are perf's, except for the two files that perf 6.12 cannot read.
#[test]
#[ignore = "needs other people's recordings; `cargo xtask test` runs it where they are"]
fn real_recordings() {
    let folder = std::env::var("RECORDINGS").unwrap();
    let without_memory = [
        ("fmt-aarch64-zstd-6.5", 8),
        ("fmt-aarch64-zstd-pipe-6.5", 8),
        ("fmt-compressed2-6.16", 7),
        ("fmt-i686-3.4", 703),
        ("fmt-intel-pt-auxtrace-4.14", 15),
        ("fmt-lost-samples-4.4", 191),
        ("fmt-pipe-6.12", 9),
        ("fmt-pipe-no-attr-ids-4.14", 7),
        ("fmt-raptorlake-hybrid", 7),
        ("na-pipe-compressed2-6.16", 547),
    ];
    for (name, samples) in without_memory {
        let (status, _, message) = run(&format!("report {folder}/{name}.data"));
        let counts =
            message.split('(').filter_map(|part| part.split_once(" sample")?.0.parse::<u64>().ok());
        assert_eq!((status, counts.sum::<u64>()), (1, samples), "{message}");
        assert!(
            message.contains("cycles")
                && message.contains("perf mem record")
                && !message.contains("cut off"),
            "{message}"
        );
    }
    let report = Report(json(&format!("report {folder}/mem-skylake-sp-loads-weight-struct.data")));
    let at = |level| report.rows().iter().map(|row| samples_at(row, level)).sum::<u64>();
    assert_eq!(["l1", "lfb", "l2", "l3"].map(at), [4, 5, 1, 4]);
    let levels = report.rows().iter().flat_map(|row| row["levels"].as_array().unwrap());
    assert_eq!(levels.map(|level| level["latency"]["sum"].as_u64().unwrap()).sum::<u64>(), 1725);
    let files = fs::read_dir(folder)
        .unwrap()
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|end| end == "data"));
    assert_eq!(files.count(), without_memory.len() + 1, "a recording has no test");
}
