//! Reading made-up recordings, beside the faster of two versions of perf.

use std::{fs::File, path::Path};

use perf_event_open_sys::bindings::PERF_SAMPLE_CALLCHAIN;
use testbed::{
    memsrc::Report,
    pmu::{INTEL, mix},
    recording::{Event, Mapping, Sample, Style, Writer},
    sh,
};

use crate::measure::{compare, in_child, medians, state, usage};

const CPUS: u32 = 8;
/// As many as half of perf's default ring buffer holds, which is when it wakes up.
const SAMPLES_PER_CPU_AND_ROUND: usize = 3125;
/// With millions of lines, or thousands that are contended, `perf c2c` takes many minutes.
const WORDS: u64 = 1 << 16;
const CONTENDED_WORDS: u64 = 1 << 6;
const CODE: u64 = 0x40_0000;
const DATA: u64 = 0x7f00_0000_0000;

#[derive(Clone, Copy)]
pub struct Shape {
    pub samples: usize,
    pub processes: u32,
    pub callers: usize,
    pub style: Style,
}

pub const USUAL: Shape = Shape {
    samples: 2_000_000,
    processes: 16,
    callers: 0,
    style: Style { big_endian: false, narrow: false, pipe: false, compressed: None },
};

/// Real code with real symbols.
fn c_library(maps: &str) -> Mapping<'_> {
    let line =
        maps.lines().find(|line| line.contains("r-xp") && line.contains("/libc.so")).unwrap();
    let [start, end, _, offset, _, inode, path] =
        line.splitn(2, '-').flat_map(str::split_whitespace).collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
    Mapping {
        start: CODE,
        size: hex(end) - hex(start),
        offset: hex(offset),
        inode: inode.parse().unwrap(),
        path,
        executable: true,
        shared: false,
    }
}

/// Below `count`, with as many of each order of magnitude: a few are hot, and most come once.
fn skewed(random: &mut fastrand::Rng, count: u64) -> u64 {
    let magnitude = count >> random.u32(..count.ilog2());
    random.u64(..magnitude).wrapping_mul(2_654_435_761) % count
}

/// Like `perf mem record -a` on Skylake. A CPU runs a process for about 12 samples at a time.
pub fn write(path: &Path, shape: Shape) {
    let chain = if shape.callers > 0 { PERF_SAMPLE_CALLCHAIN } else { 0 };
    let events = [Event::LOADS.with(chain), Event::STORES.with(chain)];
    let mut file = Writer::new(File::create(path).unwrap(), shape.style, &events);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = c_library(&maps);
    let pids = 1000..1000 + shape.processes;
    for pid in pids.clone() {
        file.name(0, [pid; 2], &format!("worker-{}", pid % 100), false);
        file.map(0, pid, &code);
        file.map(
            0,
            pid,
            &Mapping { start: DATA, size: 1 << 30, path: "//anon", ..Mapping::default() },
        );
    }
    let mut random = fastrand::Rng::with_seed(1);
    let accesses = mix(INTEL, 1_000_003, 1);
    let mut accesses = accesses.iter().cycle();
    let callers: Vec<_> = (0..64).map(|_| CODE + random.u64(..code.size)).collect();
    let mut pid = pids.start;
    for round in 0..shape.samples / (CPUS as usize * SAMPLES_PER_CPU_AND_ROUND) {
        for cpu in 0..CPUS {
            for (index, (kind, record)) in (round * SAMPLES_PER_CPU_AND_ROUND..)
                .zip(accesses.by_ref().take(SAMPLES_PER_CPU_AND_ROUND))
            {
                pid = if random.u8(..12) == 0 { random.u32(pids.clone()) } else { pid };
                let word = skewed(
                    &mut random,
                    if kind.flags.contains(&"hitm") { CONTENDED_WORDS } else { WORDS },
                );
                // As in a program, a word has its own few instructions, and those their callers.
                let instruction = (word % 8191 * 2 + random.u64(..2)) * 64 % code.size;
                let sample = Sample {
                    task: [pid; 2],
                    time: 1_000_000_000 + 125_000 * index as u64 + random.u64(..125_000),
                    cpu,
                    ip: CODE + instruction,
                    callers: &callers
                        [(usize::try_from(instruction / 64).unwrap() + random.usize(..2)) % 32..]
                        [..shape.callers],
                    address: DATA + 8 * word,
                    period: record.period.into(),
                    latency: record.latency,
                    data_src: record.data_src,
                    ..Sample::default()
                };
                file.sample((kind.op == "store").into(), &sample);
            }
        }
        file.round();
    }
    file.finish().sync_all().unwrap();
}

/// Wall time and peak RSS of `ours`, then of `theirs` with the perf that is faster.
fn race(rounds: usize, ours: &str, theirs: &str) -> [[f64; 2]; 2] {
    let [wall, peak, old_wall, old_peak, new_wall, new_peak] = medians(rounds, || {
        let [ours, old, new] =
            [ours.into(), theirs.replace("PERF", "perf"), theirs.replace("PERF", "$NEWER_PERF")]
                .map(|script| usage(&script));
        [ours.wall_ms, ours.peak_mb, old.wall_ms, old.peak_mb, new.wall_ms, new.peak_mb]
    });
    [[wall, peak], if old_wall < new_wall { [old_wall, old_peak] } else { [new_wall, new_peak] }]
}

pub fn report() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    let style = USUAL.style;
    let mut usual = [0.0; 2];
    for (name, shape) in [
        ("2 million samples", USUAL),
        ("20 million", Shape { samples: 20_000_000, ..USUAL }),
        ("25,000", Shape { samples: 25_000, ..USUAL }),
        ("2 million, zstd", Shape { style: Style { compressed: Some(81), ..style }, ..USUAL }),
        ("2 million, piped", Shape { style: Style { pipe: true, ..style }, ..USUAL }),
        ("2 million, 16 callers each", Shape { callers: 16, ..USUAL }),
        ("2 million, 10,000 processes", Shape { processes: 10_000, ..USUAL }),
    ] {
        in_child(|| write(&path, shape));
        let (feed, file) = if shape.style.pipe {
            (format!("cat {} |", path.display()), "-".into())
        } else {
            (String::new(), path.display().to_string())
        };
        let ours = format!("{feed} memsrc report {file}");
        in_child(|| {
            assert_eq!(
                Report::parse(&sh(&format!("{ours} --format json")))["samples"],
                shape.samples
            );
        });
        let rounds = if shape.samples > USUAL.samples || shape.callers > 0 { 3 } else { 7 };
        let [ours, theirs] =
            race(rounds, &ours, &format!("{feed} PERF mem report -i {file} --stdio -s mem,pid"));
        let first = usual[0] == 0.0;
        compare(
            &format!("`report`, {name}, ms"),
            ours[0],
            ("perf", theirs[0]),
            first.then_some(0.2),
        );
        compare("its peak RSS, MB", ours[1], ("perf", theirs[1]), first.then_some(0.25));
        if first {
            usual = ours;
        } else if shape.samples > USUAL.samples {
            state("its time over that of 2 million", ours[0] / usual[0], Some(11.0));
            state("its RSS over that of 2 million", ours[1] / usual[1], Some(1.1));
        }
    }
}

pub fn sites() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    let (file, few) = (path.display(), Shape { processes: 4, ..USUAL });
    for (name, shape) in [("", few), (", 16 callers each", Shape { callers: 16, ..few })] {
        in_child(|| write(&path, shape));
        let races: &[_] = match shape.callers {
            0 => &[
                ("lines -i", "c2c report", [Some(0.2); 2]),
                ("report --by symbol", "mem report -s sym", [Some(0.33), None]),
                ("report --by mapping", "mem report -s dso_daddr", [None; 2]),
            ],
            _ => &[(
                "report --format folded",
                "mem report -s sym -g folded --no-children",
                [None; 2],
            )],
        };
        for (ours, theirs, [time, memory]) in races {
            let figures = race(
                3,
                &format!("memsrc {ours} {file}"),
                &format!("PERF {theirs} -i {file} --stdio"),
            );
            compare(
                &format!("`{ours}`{name}, ms"),
                figures[0][0],
                (&format!("`perf {theirs}`"), figures[1][0]),
                *time,
            );
            compare("its peak RSS, MB", figures[0][1], ("perf", figures[1][1]), *memory);
        }
    }
}

pub fn spe() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    in_child(|| {
        testbed::recording::spe::write(File::create(&path).unwrap(), 1_000_000).sync_all().unwrap();
    });
    let file = path.display();
    // Without the option, perf would make up to six samples of each record.
    let [ours, theirs] = race(
        5,
        &format!("memsrc report {file}"),
        &format!("PERF report --mem-mode --itrace=M -i {file} --stdio -s mem,pid"),
    );
    compare("`report`, a million SPE records, ms", ours[0], ("perf", theirs[0]), Some(0.2));
    compare("its peak RSS, MB", ours[1], ("perf", theirs[1]), None);
}
