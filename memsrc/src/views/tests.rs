//! Snapshots of each format, on made-up samples.

use std::time::Duration;

use memsrc_common::{
    Level, Op,
    sample::{Sample, Sharing},
};
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::{
    error::Kind,
    profile::{
        Key, Lost, Operations, Owner, Process, Profile, Rate, Reported, Run, Sampling, Scope, Sink,
        Sort, Source,
    },
};

/// Samples of one kind: how many, and their operation, level and latency.
pub type Batch = (u32, Op, Level, u32);

pub fn run(source: Source) -> Run {
    let hardware = source != Source::Faults;
    let reported =
        Reported { hitm: hardware, tlb: hardware, locked: hardware, cxl: hardware, peer: false };
    let rate = if hardware { Rate::Frequency(4000) } else { Rate::Period(1) };
    Run {
        machine: <_>::default(),
        file: None,
        recorded: false,
        sampling: Sampling::new(source, Some(rate), Operations::All, [reported; 2]),
        scope: Scope::default(),
        duration: Duration::from_secs(10),
        not_memory: if hardware { 3100 } else { 0 },
        lost: Lost { skipped: (!hardware).then_some(0), multiplexed: Some(0.0), ..Lost::default() },
        fallback: None,
        notes: Vec::new(),
    }
}

pub fn process(pid: u32, name: &str) -> Owner {
    Owner {
        process: Some(Process { pid, started: 1, name: name.as_bytes().into() }),
        ..Owner::default()
    }
}

pub fn add(sink: &mut dyn Sink, owner: Owner, batches: &[Batch]) {
    let tally = sink.tally_mut(Some(owner));
    for &(samples, op, level, latency) in batches {
        for index in 0..samples {
            let sample = Sample {
                op,
                latency: latency + latency * (index % 7) / 10,
                sharing: if level == Level::PeerCache { Sharing::Hitm } else { Sharing::Neither },
                ..Sample::fault(level, if op == Op::Fault { 1 } else { 65_536 })
            };
            tally.add(sample.class(), &sample.amounts().counters());
        }
    }
}

pub fn busy_machine() -> Profile {
    use Level::{Dram, L1, L1Miss, L2, L3, Lfb, PeerCache, RemoteDram};
    let load = |samples, level, latency| (samples, Op::Load, level, latency);
    let mut profile = Profile::default();
    let reindex = [
        load(480, L1, 0),
        load(60, Lfb, 90),
        load(70, L2, 14),
        load(300, Dram, 250),
        load(90, RemoteDram, 400),
    ];
    add(&mut profile, process(4_100_200, "reindex-worker"), &reindex);
    let stores = [(900, Op::Store, L1, 0), (40, Op::Store, L1Miss, 0)];
    add(
        &mut profile,
        process(812, "postgres"),
        &[load(7200, L1, 0), load(900, L2, 14), load(300, L3, 50), load(9, Dram, 260)],
    );
    add(&mut profile, process(812, "postgres"), &stores);
    add(&mut profile, process(77, "=\x1b[2J\u{9b},\""), &[load(3, L1, 0), load(2, L3, 40)]);
    add(&mut profile, process(90, "spinner"), &[load(100, L1, 0), load(200, PeerCache, 180)]);
    profile
}

fn show(format: Format, run: Run, profile: &Profile, limit: Option<usize>, width: usize) -> String {
    let mut out = Vec::new();
    let report = Report::new(run, profile, &[Key::Pid], Sort::Wait, limit);
    format.write(&report, width, &mut out).unwrap();
    let shown = String::from_utf8(out).unwrap();
    assert!(!shown.contains(|c| c != '\n' && crate::text::is_unsafe(c)));
    assert!(format != Format::Table || shown.lines().all(|line| line.width() <= width), "{shown}");
    shown
}

#[test]
fn table() {
    insta::assert_snapshot!(show(Format::Table, run(Source::Ibs), &busy_machine(), None, 100));
}

#[test]
fn narrow_table_with_losses_a_threshold_and_no_hitm() {
    let mut run = run(Source::Pebs);
    run.sampling.ldlat = Some(30);
    run.sampling.reported = Reported::default();
    run.lost = Lost {
        skipped: Some(12),
        throttled: 3,
        multiplexed: Some(0.25),
        dropped: 1,
        ..Lost::default()
    };
    insta::assert_snapshot!(show(Format::Table, run, &busy_machine(), Some(2), 80));
}

#[test]
fn table_with_every_level_fits_100_columns() {
    let mut profile = busy_machine();
    let batches: Vec<_> =
        Level::ALL.iter().map(|&level| (100_000, Op::Load, level, 20_000)).collect();
    add(&mut profile, process(1, "fifteen-letters"), &batches);
    let table = show(Format::Table, run(Source::Ibs), &profile, None, 100);
    assert!(table.contains("CXL%") && table.contains("LFB%") && table.contains("REMOTE%"));
}

#[test]
fn faults_table_after_a_fallback() {
    let mut profile = Profile::default();
    let faults = |samples, level| (samples, Op::Fault, level, 0);
    add(&mut profile, process(10, "cc1"), &[faults(5000, Level::Dram), faults(12, Level::Io)]);
    add(&mut profile, process(11, "ld"), &[faults(70, Level::Dram), faults(30, Level::RemoteDram)]);
    let fallback = Some(Kind::Unsupported.because("the reason").remedy("The remedy."));
    insta::assert_snapshot!(show(
        Format::Table,
        Run { fallback, ..run(Source::Faults) },
        &profile,
        None,
        100
    ));
}

#[test]
fn empty_table() {
    insta::assert_snapshot!(show(Format::Table, run(Source::Ibs), &Profile::default(), None, 100));
}

#[test]
fn json() {
    let mut profile = Profile::default();
    add(&mut profile, process(812, "post\u{9b}gres"), &[(120, Op::Load, Level::Dram, 250)]);
    add(
        &mut profile,
        process(9, "cut"),
        &[(1, Op::Store, Level::L1, 0), (1, Op::Load, Level::L2, 0)],
    );
    insta::assert_snapshot!(show(Format::Json, run(Source::Ibs), &profile, Some(1), 0));
}

#[test]
fn csv() {
    insta::assert_snapshot!(show(Format::Csv, run(Source::Ibs), &busy_machine(), None, 0));
}

#[test]
fn stores_do_not_dilute_the_unknown_share_of_loads() {
    let mut profile = Profile::default();
    let batches = [
        (1, Op::Load, Level::Unknown, 0),
        (1, Op::Load, Level::L1, 0),
        (98, Op::Store, Level::L1, 0),
    ];
    add(&mut profile, process(1, "writer"), &batches);
    assert!(show(Format::Table, run(Source::Pebs), &profile, None, 100).contains("50% of unknown"));
}
