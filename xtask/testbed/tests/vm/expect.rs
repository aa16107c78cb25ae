//! Compares memsrc with what was injected, and with stock perf on the same accesses.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use testbed::{
    memsrc::{self, Report, items},
    pmu::{Kind, Model, Record, inject, mix, records},
    sh, workload,
};

/// Samples, accesses, wait, samples with a latency, and the sum of those latencies.
type Sums = [u64; 5];
type Accesses = Vec<(Kind, Record)>;

/// The latency that `model` reports for an access, or 0.
fn reported_latency(model: Model, kind: &Kind, record: &Record) -> u64 {
    match (model, kind.op, kind.level) {
        (Model::Amd | Model::Skylake, "store", _) | (Model::Amd, _, "l1") => 0,
        _ => record.latency.into(),
    }
}

fn expected(
    model: Model,
    accesses: &Accesses,
    fixed_period: Option<u64>,
) -> BTreeMap<String, Sums> {
    let mut sums = BTreeMap::<_, Sums>::new();
    for (kind, record) in accesses.iter().filter(|(kind, _)| kind.op != "none") {
        let period = fixed_period.unwrap_or(record.period.into());
        let latency = reported_latency(model, kind, record);
        let waits = kind.op == "load" && !matches!(kind.level, "l1" | "unknown");
        let amounts =
            [1, period, u64::from(waits) * period * latency, (latency > 0).into(), latency];
        let sum = sums.entry(format!("{} {}", kind.op, kind.level)).or_default();
        sum.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
    }
    sums
}

fn found(row: &Value) -> BTreeMap<String, Sums> {
    let entry = |level: &Value| {
        let latency = &level["latency"];
        let figures = [
            &level["samples"],
            &level["accesses"],
            &level["wait"],
            &latency["samples"],
            &latency["sum"],
        ];
        let name = |field: &str| level[field].as_str().unwrap().to_owned();
        (
            format!("{} {}", name("op"), name("level")),
            figures.map(|figure| figure.as_u64().unwrap_or(0)),
        )
    };
    items(&row["levels"]).iter().map(entry).collect()
}

/// Two processes, `alpha` on CPU 0 and `beta` on CPU 1, each with a mix of its own.
pub struct Pair([(&'static str, Accesses, String); 2]);

impl Pair {
    pub fn new(kinds: &[Kind]) -> Self {
        Self([(0, "alpha"), (1, "beta")].map(|(cpu, name)| {
            let accesses = mix(kinds, 1500, cpu);
            let steps = format!("name={name} cpu={cpu} {}", inject(&records(&accesses)));
            (name, accesses, steps)
        }))
    }

    /// Runs both at once under memsrc, and checks every sum of both rows.
    #[track_caller]
    pub fn assert_counted(&self, model: Model, fixed_period: Option<u64>) -> Report {
        let options = fixed_period.map_or_else(String::new, |period| format!("-c {period}"));
        let mut pids = [0; 2];
        let report = memsrc::during(&options, || {
            pids = self
                .0
                .each_ref()
                .map(|(.., steps)| workload::Workload::start(steps))
                .map(workload::Workload::finish);
        });
        assert_eq!(report.rows().len(), 2);
        let mut not_memory = 0;
        for ((name, accesses, _), pid) in self.0.iter().zip(pids) {
            let row = report.row("pid", pid);
            assert_eq!(row["comm"], *name);
            assert_eq!(found(row), expected(model, accesses, fixed_period));
            for flag in ["hitm", "tlb_miss", "locked"] {
                assert_eq!(
                    row[flag],
                    accesses.iter().filter(|(kind, _)| kind.flags.contains(&flag)).count(),
                    "{flag}"
                );
            }
            assert_eq!(row["peer"], Value::Null);
            not_memory += accesses.iter().filter(|(kind, _)| kind.op == "none").count();
        }
        assert_eq!(report["not_memory"], not_memory);
        assert_eq!(report["lost"]["skipped"].as_u64(), fixed_period.map(|_| 0));
        assert!(report["lost"]["throttled"] == 0 && report["lost"]["multiplexed"] == 0.0);
        assert!(items(&report["notes"]).is_empty(), "{}", report["notes"]);
        report
    }

    /// The steps that run one after the other.
    pub fn steps(&self) -> String {
        self.0.each_ref().map(|(.., steps)| format!("fork [ {steps} ]")).join(" ")
    }

    /// Runs both again under `record`, and compares perf's samples by name and level, and
    /// `memsrc report` of the same file.
    #[track_caller]
    pub fn assert_perf_agrees(&self, report: &Report, record: &str) {
        sh(&format!("perf {record} -a -B -N -o /tmp/perf.data -- workload {}", self.steps()));
        let recorded = Report::parse(&sh("memsrc report /tmp/perf.data --format json"));
        // `perf mem record` has IBS count cycles, which gives other periods.
        let unweighted = ["op", "level", "samples", "latency", "hitm", "tlb_miss", "locked"];
        assert_same_levels(&recorded, report, &unweighted);
        assert_eq!(
            (&recorded["source"], &recorded["not_memory"]),
            (&report["source"], &report["not_memory"])
        );
        // perf merges words whose older level flags are equal; their snoop results keep them apart.
        let table = sh(
            "perf mem -i /tmp/perf.data report --stdio -q -F sample,comm,mem,snoop --field-separator=';'",
        );
        let mut by_perf = BTreeMap::<_, u64>::new();
        for line in table.lines().filter(|line| line.contains(';')) {
            let [samples, name, level, _] = line.split(';').map(str::trim).collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            *by_perf.entry((name.to_owned(), our_name(level))).or_default() +=
                samples.parse::<u64>().unwrap();
        }
        let mut by_memsrc = BTreeMap::<_, u64>::new();
        for (row, level) in report
            .rows()
            .iter()
            .flat_map(|row| items(&row["levels"]).iter().map(move |level| (row, level)))
        {
            let level_name = match level["level"].as_str().unwrap() {
                // perf does not know that IBS leaves the level out only after a miss.
                "l1_miss" if report["source"] == "ibs" => "unknown",
                name => name,
            };
            *by_memsrc
                .entry((row["comm"].as_str().unwrap().to_owned(), level_name))
                .or_default() += level["samples"].as_u64().unwrap();
        }
        assert_eq!(by_perf, by_memsrc, "{table}");
    }
}

/// Compares `fields` of every level of every row, by the row's name.
#[track_caller]
pub fn assert_same_levels(first: &Report, second: &Report, fields: &[&str]) {
    let [first, second] = [first, second].map(|report| {
        let levels = report
            .rows()
            .iter()
            .flat_map(|row| items(&row["levels"]).iter().map(move |level| (row, level)));
        let lines = levels.map(|(row, level)| {
            fields
                .iter()
                .fold(row["comm"].to_string(), |line, &field| format!("{line} {}", level[field]))
        });
        lines.collect::<BTreeSet<_>>()
    });
    let different: Vec<_> = first.symmetric_difference(&second).collect();
    assert!(different.is_empty() && !first.is_empty(), "{different:#?}");
}

/// memsrc's name for a level as perf 6.1 spells it.
fn our_name(level: &str) -> &'static str {
    let spellings = [
        ("miss", "l1_miss"),
        ("L1", "l1"),
        ("LFB", "lfb"),
        ("L2", "l2"),
        ("L3", "l3"),
        ("Remote RAM", "remote_dram"),
        ("RAM", "dram"),
        ("CXL", "cxl"),
        ("Cache (1 hop)", "peer_cache"),
        ("same node", "peer_cache"),
        ("Remote Any cache", "remote_cache"),
        ("N/A", "unknown"),
    ];
    spellings.iter().find(|(words, _)| level.contains(words)).unwrap_or_else(|| panic!("{level}")).1
}
