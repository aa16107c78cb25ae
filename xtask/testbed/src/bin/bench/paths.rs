//! Each command and format that reads a file, on a small input, a usual one and ten times that.

use std::fmt::Write;

use testbed::{
    pmu::{INTEL, mix},
    sh,
};

use crate::{
    measure::{in_child, medians, usage},
    recordings::{Shape, USUAL, write},
};

const SAMPLES: [usize; 3] = [25_000, 500_000, 5_000_000];
const COMMANDS: [&str; 18] = [
    "report perf.data",
    "report perf.data --format json",
    "report perf.data --format csv",
    "report perf.data --format folded",
    "report perf.data --format svg",
    "report perf.data --format pprof",
    "report perf.data --by tid,cpu",
    "report perf.data --by symbol",
    "report perf.data --by line",
    "report perf.data --by mapping,object",
    "lines -i perf.data",
    "lines -i perf.data --format json",
    "report saved.json",
    "report saved.json --by comm --format csv",
    "diff perf.data perf.data",
    "diff saved.json saved.json --format json",
    "decode < words",
    "decode --format json < words",
];

/// Processes grow with the samples, so that rows do too.
pub fn all() {
    let folders = SAMPLES.map(|samples| {
        let folder = tempfile::tempdir().unwrap();
        in_child(|| {
            let processes = (samples / 2500).try_into().unwrap();
            write(
                &folder.path().join("perf.data"),
                Shape { samples, processes, callers: 6, ..USUAL },
            );
            let mut words = String::new();
            for (kind, _) in mix(INTEL, samples / 5, 2) {
                writeln!(words, "{:x}", kind.word).unwrap();
            }
            std::fs::write(folder.path().join("words"), words).unwrap();
        });
        sh(&format!("cd {}; memsrc report --by tid,cpu -o saved.json", folder.path().display()));
        folder
    });
    for command in COMMANDS {
        let run = |size: usize| {
            usage(&format!("cd {}; memsrc {command}", folders[size].path().display()))
        };
        let [small, usual, large, peak] = medians(3, || {
            let large = run(2);
            [run(0).wall_ms, run(1).wall_ms, large.wall_ms, large.peak_mb]
        });
        println!(
            "| `{command}`, ms | {small:.0}; {usual:.0}; {large:.0} in {peak:.0} MB | | {:.1} for ten times the input | |",
            large / usual
        );
    }
}
