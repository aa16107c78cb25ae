//! Code and data of accesses that a compiled program injects with its own addresses.

use std::collections::BTreeMap;

use testbed::{
    kernel,
    memsrc::{Report, samples_at},
    pmu::{Model, Pmu},
    sh, subject_line,
};

pub const RECORD: &str = "perf record -q -a -N -d -W -g -e cpu/mem-loads,ldlat=30/P -e cpu/mem-stores/P -o /tmp/perf.data";

fn json(command: &str) -> Report {
    Report::parse(&sh(&format!("memsrc {}", command.replacen(' ', " --format json ", 1))))
}

#[test]
fn symbols_lines_and_objects_agree_with_perf() {
    let _pmu = Pmu::load(Model::Skylake);
    sh(&format!("{RECORD} -- subject sharing"));
    let table = sh(
        "perf mem -i /tmp/perf.data report --stdio -q -g none --no-children -F sample,sym -s sym --field-separator=';'",
    );
    let mut by_perf = BTreeMap::<_, u64>::new();
    for (samples, symbol) in table.lines().filter_map(|line| line.split_once(';')) {
        *by_perf.entry(symbol.trim().trim_start_matches("[.] ")).or_default() +=
            samples.trim().parse::<u64>().unwrap();
    }
    let by_perf: Vec<_> =
        by_perf.iter().map(|(symbol, samples)| format!("{symbol} {samples}")).collect();
    assert_eq!(by_perf, ["find_slot 272", "pin_slot 75", "take_lock 150"], "{table}");

    for command in ["top --by KEY -- subject sharing", "report --by KEY /tmp/perf.data"] {
        let by = |key| json(&command.replace("KEY", key));
        assert_eq!(by("symbol").listing(&["symbol", "samples"]), by_perf);
        assert_eq!(
            by("object").listing(&["object", "samples"]),
            ["global_lock 150", "neighbours 45", "null 7", "slots 295"]
        );
        assert!(
            by("line").rows()[0]["line"]
                .as_str()
                .unwrap()
                .ends_with(&subject_line("the line that waits"))
        );
    }
}

/// The kernel refuses stacks on a precise event that does not sample them.
#[test]
fn stacks_of_precise_events_are_weighted_by_latency() {
    let _pmu = Pmu::load(Model::Skylake);
    sh(&format!("{RECORD} -- subject sharing"));
    // With SKID, the interrupt finds the program in the kernel.
    let live = [
        "top --format folded -- subject sharing",
        "top --format folded -- env SKID=1 subject sharing",
    ];
    for command in live.into_iter().chain(["report --format folded /tmp/perf.data"]) {
        let folded = sh(&format!("memsrc {command}"));
        assert!(
            folded.contains(&format!(";main;sharing;take_lock;[l3] {}\n", 50 * 1024 * 100)),
            "{folded}"
        );
    }
}

#[test]
fn a_recording_never_uses_another_build() {
    let _pmu = Pmu::load(Model::Skylake);
    sh(&format!(
        "cp /usr/local/bin/subject /tmp/copy; {RECORD} -- /tmp/copy sharing; cp /usr/local/bin/workload /tmp/copy"
    ));
    let report = json("report --by symbol /tmp/perf.data");
    assert!(report.listing(&["symbol"]).iter().all(|name| name.starts_with("copy+0x")));
    assert!(report["notes"].to_string().contains("/tmp/copy: found only with another build id"));
    sh("mkdir -p /tmp/symfs/tmp; cp /usr/local/bin/subject /tmp/symfs/tmp/copy");
    assert_eq!(
        json("report --by symbol --symfs /tmp/symfs /tmp/perf.data").rows()[0]["symbol"],
        "find_slot"
    );
}

#[test]
fn physical_addresses_tell_cxl_from_dram() {
    let _pmu = Pmu::load(Model::Skylake);
    let levels = |report: &Report| {
        ["dram", "cxl"]
            .map(|level| report.rows().iter().map(|row| samples_at(row, level)).sum::<u64>())
    };
    sh(&format!("{RECORD} --phys-data -- subject nodes"));
    assert_eq!(levels(&json("report /tmp/perf.data")), [10, 12]);

    let (live, is_known) = (json("top --by mapping -- subject nodes"), kernel() >= (6, 3));
    assert_eq!(levels(&live), if is_known { [10, 12] } else { [22, 0] });
    assert_eq!(live["sampling"]["reports"]["cxl"], is_known);
    assert_eq!(live.rows()[0]["page_sizes"][0][0].as_u64(), is_known.then_some(4096));
}
