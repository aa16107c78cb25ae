//! Made-up recordings in every form, whole and damaged.

use std::io::{Cursor, Seek, Write};

use memsrc_common::{Level, Op};
use perf_event_open_sys::bindings::{self as sys, PERF_SAMPLE_IDENTIFIER};
use testbed::{
    pmu::{AMD, DRAM_LOAD, INTEL, NEOVERSE, NOT_MEMORY, mix},
    recording::{Event, Mapping, Sample, Style, Writer, spe},
};

use super::*;
use crate::profile::{Source, Tally};

type File = Writer<Cursor<Vec<u8>>>;

const PLAIN: Style = Style { big_endian: false, narrow: false, pipe: false, compressed: None };
const EVERY_FIELD: u32 = sys::PERF_SAMPLE_ID
    | sys::PERF_SAMPLE_STREAM_ID
    | sys::PERF_SAMPLE_READ
    | sys::PERF_SAMPLE_CALLCHAIN
    | sys::PERF_SAMPLE_RAW
    | sys::PERF_SAMPLE_BRANCH_STACK
    | sys::PERF_SAMPLE_REGS_USER
    | sys::PERF_SAMPLE_STACK_USER
    | sys::PERF_SAMPLE_TRANSACTION
    | sys::PERF_SAMPLE_REGS_INTR
    | sys::PERF_SAMPLE_PHYS_ADDR
    | sys::PERF_SAMPLE_CGROUP
    | sys::PERF_SAMPLE_DATA_PAGE_SIZE;

fn styles() -> impl Iterator<Item = Style> {
    let plain = (0..8).map(|bits| Style {
        big_endian: bits & 1 > 0,
        narrow: bits & 2 > 0,
        pipe: bits & 4 > 0,
        compressed: None,
    });
    plain.flat_map(|style| {
        [None, Some(81), Some(83)].map(|compressed| Style { compressed, ..style })
    })
}

fn record(style: Style, events: &[Event], write: impl FnOnce(&mut File)) -> Vec<u8> {
    let mut file = Writer::new(Cursor::new(Vec::new()), style, events);
    write(&mut file);
    file.finish().into_inner()
}

fn read(bytes: &[u8], keys: &[Key]) -> Result<Recorded> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let start = &bytes[..bytes.len().min(START_BYTES)];
    file.seek(std::io::SeekFrom::Start(start.len() as u64)).unwrap();
    let request = Request { keys: keys.into(), ..Request::default() };
    Recording::open("FILE", start, file, None)?.read(&Host::this(), &request, &|_| {})
}

fn total(recorded: &Recorded) -> Tally {
    let mut total = recorded.profile.other.clone();
    recorded.profile.owners.values().for_each(|tally| total.merge(tally));
    total
}

/// Each owner as `pid tid process thread`, with its samples.
fn names(recorded: &Recorded) -> Vec<String> {
    let mut names: Vec<_> = (recorded.profile.owners.iter())
        .map(|(owner, tally)| {
            let (process, tid) = (owner.process.unwrap(), owner.tid.unwrap());
            format!(
                "{} {tid} {} {}: {}",
                process.pid,
                process.name.text(),
                owner.name().unwrap().text(),
                tally.samples()
            )
        })
        .collect();
    names.sort();
    names
}

fn load(time: u64, task: [u32; 2]) -> Sample<'static> {
    Sample { task, time, period: 1000, latency: 300, data_src: DRAM_LOAD.word, ..Sample::default() }
}

/// Loads of event 0 and stores of event 1, in rounds.
fn busy(file: &mut File, samples: usize) {
    file.name(0, [7; 2], "seven", false);
    file.cgroup(40, "/system.slice/db.service");
    for (time, (kind, access)) in (1..).zip(mix(INTEL, samples, 3)) {
        let (period, latency, data_src) = (access.period.into(), access.latency, access.data_src);
        let sample = Sample {
            period,
            latency,
            data_src,
            cgroup: 40,
            in_kernel: time % 5 == 0,
            callers: &[1, 2],
            ..load(time, [7; 2])
        };
        file.sample((kind.op == "store").into(), &sample);
        if time % 1000 == 0 {
            file.round();
        }
    }
}

#[test]
fn every_form_and_layout_gives_what_was_written() {
    let by_id = |event: Event| event.without(PERF_SAMPLE_IDENTIFIER).with(sys::PERF_SAMPLE_ID);
    let plain_weight =
        Event::LOADS.without(sys::PERF_SAMPLE_WEIGHT_STRUCT).with(sys::PERF_SAMPLE_WEIGHT);
    let layouts = [
        [Event::LOADS, Event::STORES],
        [by_id(plain_weight), by_id(Event::STORES)],
        [
            Event::LOADS.with(EVERY_FIELD),
            Event::STORES.without(sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_CPU),
        ],
    ];
    let written = mix(INTEL, 6000, 3);
    for (style, events) in styles().flat_map(|style| layouts.map(|events| (style, events))) {
        let recorded =
            read(&record(style, &events, |file| busy(file, written.len())), &[Key::Tid]).unwrap();
        assert_eq!(names(&recorded), ["7 7 seven seven: 6000"], "{style:?}");
        for (op, level, counts) in total(&recorded).levels() {
            let alike = || {
                written
                    .iter()
                    .filter(|(kind, _)| (kind.op, kind.level) == (op.name(), level.name()))
            };
            // The weight of Skylake's stores is no latency.
            let latency: u64 = alike()
                .filter(|_| op == Op::Load)
                .map(|(_, access)| u64::from(access.latency))
                .sum();
            let accesses: u64 = alike().map(|(_, access)| u64::from(access.period)).sum();
            assert_eq!(
                (counts.samples, counts.accesses, counts.latency.sum),
                (alike().count() as u64, accesses, latency)
            );
        }
        let run = recorded.run;
        assert_eq!(
            (run.machine.host.as_deref(), run.sampling.ldlat, run.notes),
            (Some("made-up"), Some(3), vec![])
        );
    }
}

#[test]
fn names_follow_time_and_not_the_order_of_the_file() {
    let bytes = record(PLAIN, &[Event::LOADS], |file| {
        file.name(0, [1; 2], "sh", false);
        // One CPU's samples, a round before the other CPU's records that explain them.
        for (time, task) in [
            (15, [2; 2]),
            (25, [2; 2]),
            (35, [2, 3]),
            (45, [2, 3]),
            (55, [2, 3]),
            (65, [2; 2]),
            (66, [9; 2]),
        ] {
            file.sample(0, &load(time, task));
        }
        file.round();
        file.fork(60, [2; 2], [1; 2]);
        file.fork(10, [2; 2], [1; 2]);
        file.name(20, [2; 2], "db", true);
        file.fork(30, [2, 3], [2; 2]);
        file.name(40, [2, 3], "io", false);
        file.name(50, [2; 2], "db: idle", false);
        file.round();
    });
    let expected = [
        "2 2 db db: 1",
        "2 2 sh sh: 1",
        "2 2 sh sh: 1",
        "2 3 db db: 1",
        "2 3 db io: 1",
        "2 3 db: idle io: 1",
        "9 9  : 1",
    ];
    assert_eq!(names(&read(&bytes, &[Key::Tid]).unwrap()), expected);
}

#[test]
fn an_address_means_what_its_process_has_mapped_there_at_the_time() {
    let bytes = record(PLAIN, &[Event::LOADS], |file| {
        let mapping = |path| Mapping { start: 0x1000, size: 0x1000, path, ..Mapping::default() };
        let at = |time, pid| Sample { address: 0x1008, ..load(time, [pid; 2]) };
        file.map(1, 7, &mapping("/first"));
        file.map(1, 8, &mapping("/other"));
        for sample in [at(2, 7), at(3, 8), at(4, 7)] {
            file.sample(0, &sample);
        }
        file.map(5, 7, &mapping("/second"));
        file.sample(0, &at(6, 7));
    });
    let owners = read(&bytes, &[Key::Mapping]).unwrap().profile.owners;
    let found = owners.iter().map(|(owner, tally)| {
        (&*owner.site.as_ref().unwrap().region.as_ref().unwrap().name, tally.samples())
    });
    assert_eq!(found.collect::<Vec<_>>(), [("/first", 2), ("/other", 1), ("/second", 1)]);
}

#[test]
fn without_times_names_follow_the_order_of_the_file() {
    let bytes = record(PLAIN, &[Event::LOADS.without(sys::PERF_SAMPLE_TIME)], |file| {
        for name in ["first", "second"] {
            file.name(0, [1; 2], name, true);
            file.sample(0, &load(0, [1; 2]));
        }
    });
    let recorded = read(&bytes, &[Key::Tid]).unwrap();
    assert_eq!(names(&recorded), ["1 1 first first: 1", "1 1 second second: 1"]);
    assert_eq!(recorded.run.seconds(), None);
}

#[test]
fn a_name_that_comes_too_late_is_noted() {
    let bytes = record(PLAIN, &[Event::LOADS], |file| {
        (10..300_000).for_each(|time| file.sample(0, &load(time, [1; 2])));
        file.name(11, [1; 2], "late", true);
    });
    assert!(
        read(&bytes, &[Key::Pid]).unwrap().run.notes[0].contains("1 record came far out of order")
    );
}

#[test]
fn hybrid_stores_are_stores_and_other_events_are_left_out() {
    let atom_stores =
        Event { name: "cpu_atom/mem-stores/P", pmu: 10, config: 0x6d0, ..Event::STORES };
    let aux = Event { name: "cpu_core/mem-loads-aux/", config: 0x8203, ..Event::STORES };
    let bytes = record(PLAIN, &[aux, Event::LOADS, atom_stores], |file| {
        (0..3).for_each(|event| file.sample(event, &load(1, [1; 2])));
    });
    let recorded = read(&bytes, &[Key::Pid]).unwrap();
    let levels: Vec<_> =
        total(&recorded).levels().map(|(op, level, counts)| (op, level, counts.samples)).collect();
    assert_eq!(levels, [(Op::Load, Level::Dram, 1), (Op::Store, Level::Dram, 1)]);
    assert_eq!(
        recorded.run.notes,
        ["Other events are left out: cpu_core/mem-loads-aux/ (1 sample)."]
    );
}

#[test]
fn an_unfinished_ibs_file_is_known_by_its_event_even_with_zeros_at_its_end() {
    let mut file = Writer::new(Cursor::new(Vec::new()), PLAIN, &[Event::IBS]);
    for kind in [AMD[6], NOT_MEMORY] {
        file.sample(0, &Sample { data_src: kind.word, ..load(1, [1; 2]) });
    }
    let bytes = [file.abandon().into_inner(), vec![0; 200_000]].concat();
    let recorded = read(&bytes, &[Key::Pid]).unwrap();
    assert_eq!(total(&recorded).accesses_at(Op::Load, |level| level == Level::PeerCache), 1000);
    let run = recorded.run;
    assert_eq!(
        (run.sampling.source, run.not_memory, run.sampling.reported.hitm),
        (Source::Ibs, 1, false)
    );
    assert!(
        run.notes[0].contains("200,000 after them") && run.notes[1].contains("perf did not finish"),
        "{:?}",
        run.notes
    );
}

#[test]
fn losses_are_counted_once_and_payloads_are_skipped() {
    let bytes = record(PLAIN, &[Event::LOADS], |file| {
        file.own_record(71, |body| body.words(&[300_000, 0, 0, 0, 0]), &vec![9; 300_000]);
        file.sample(0, &load(1, [1; 2]));
        file.sample(0, &Sample { period: u64::MAX, ..load(2, [1; 2]) });
        file.record(sys::PERF_RECORD_LOST, 0, 3, |body| body.words(&[1, 50]));
        file.record(sys::PERF_RECORD_THROTTLE, 0, 4, |body| body.words(&[4, 1, 1]));
        file.record(sys::PERF_RECORD_LOST_SAMPLES, 0, 5, |body| body.words(&[6]));
        file.record(sys::PERF_RECORD_LOST_SAMPLES, 0, 0, |body| body.words(&[49]));
        file.record(sys::PERF_RECORD_LOST_SAMPLES, 1 << 15, 0, |body| body.words(&[1000]));
    });
    let lost = read(&bytes, &[Key::Pid]).unwrap().run.lost;
    assert_eq!((lost.overrun, lost.dropped, lost.throttled, lost.multiplexed), (50, 7, 1, None));
}

#[test]
fn cgroups_are_named_and_a_missing_field_names_its_option() {
    let events = [Event::LOADS, Event::STORES];
    let bytes = record(PLAIN, &events.map(|event| event.with(sys::PERF_SAMPLE_CGROUP)), |file| {
        busy(file, 10);
    });
    let recorded = read(&bytes, &[Key::Container]).unwrap();
    assert_eq!(
        recorded.profile.owners.keys().next().unwrap().with_names().container.unwrap().name(),
        "db.service"
    );
    let error = read(&record(PLAIN, &events, |file| busy(file, 10)), &[Key::Pod]).err().unwrap();
    assert!(error.remedy.unwrap().contains("--all-cgroups"));
}

#[test]
fn a_cut_off_file_gives_what_it_holds_and_says_so() {
    for style in styles().filter(|style| !style.narrow && !style.big_endian) {
        let bytes = record(style, &[Event::LOADS, Event::STORES], |file| busy(file, 8000));
        let mut before = 0;
        for tenths in 2..10 {
            let recorded = read(&bytes[..(bytes.len() * tenths / 10) | 1], &[Key::Pid]).unwrap();
            let samples = total(&recorded).samples();
            assert!(
                samples >= before && samples.abs_diff(800 * tenths as u64) < 1100,
                "{style:?} {samples}"
            );
            assert!(recorded.run.notes[0].contains("FILE is cut off"));
            before = samples;
        }
    }
}

#[test]
fn damage_is_named_by_its_offset() {
    let mut bytes = record(Style { pipe: true, ..PLAIN }, &[Event::LOADS], |file| {
        (1..9).for_each(|time| file.sample(0, &load(time, [1; 2])));
    });
    let offset = bytes.len() - 2 * 80;
    bytes[offset + 6] = 4;
    let error = read(&bytes, &[Key::Pid]).err().unwrap();
    assert!(error.cause.starts_with(&format!("FILE is damaged at offset {offset} ")), "{error}");
    assert_eq!(total(&read(&bytes[..offset], &[Key::Pid]).unwrap()).samples(), 6);
}

#[test]
fn a_zstd_bomb_is_refused() {
    let bytes = record(
        Style { compressed: Some(81), ..PLAIN },
        &[Event::LOADS.with(sys::PERF_SAMPLE_CALLCHAIN)],
        |file| {
            let mut record = vec![0; 1 << 15];
            record[..8].copy_from_slice(&[20, 0, 0, 0, 0, 0, 0, 0x80]);
            let frame = zstd::encode_all(&record.repeat(1024)[..], 1).unwrap();
            (0..1000).for_each(|_| file.own_record(81, |body| body.raw(&frame), &[]));
        },
    );
    assert!(read(&bytes, &[Key::Pid]).err().unwrap().cause.contains("far more than any recording"));
}

#[test]
fn no_mutation_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let events = [Event::LOADS.with(EVERY_FIELD), Event::STORES.with(sys::PERF_SAMPLE_CGROUP)];
    let (mut read_whole, mut refused) = (0, 0);
    for style in styles() {
        let clean = record(style, &events, |file| busy(file, 8));
        for _ in 0..60 {
            let mut bytes = clean.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len() - 8);
                match random.u8(..3) {
                    0 => bytes[at] ^= 1 << random.u8(..8),
                    1 => bytes[at & !7..][..8].fill([0, 0x7f, 0xff][random.usize(..3)]),
                    _ => bytes.truncate(at.max(64)),
                }
            }
            match read(&bytes, &[Key::Tid, Key::Cgroup]) {
                Ok(recorded) => read_whole += u32::from(total(&recorded).samples() == 8),
                Err(error) => {
                    refused += u32::from(error.remedy.is_some());
                }
            }
        }
    }
    assert!(read_whole > 100 && refused > 100, "{read_whole} {refused}");
}

#[test]
fn newer_perf_names_the_core_of_each_cpu() {
    // A Cortex-A520, whose sources are not known, and an X4.
    let words: [u64; 19] =
        [4, 2, 4, 12, 2, 0, 0, 4, 0x410f_d800, 12, 1024, 0, 0, 7, 3, 0x410f_d820, 12, 1024, 0];
    let mut header = Header::default();
    assert!(
        header.learn_trace(cursor::ByteOrder::NATIVE.read(bytemuck::cast_slice(&words))).is_ok()
    );
    assert_eq!(header.arm_cores, [(0, crate::spe::Core::Other), (7, crate::spe::Core::Arm)].into());
}

#[test]
fn a_trace_that_comes_last_has_the_names_of_its_time() {
    let during = |times: std::ops::Range<u64>| {
        times.map(|time| (time, NEOVERSE[0].record())).collect::<Vec<_>>()
    };
    for style in styles().filter(|style| style.compressed.is_none()) {
        let mut file = spe::start(Cursor::new(Vec::new()), style);
        spe::payload(&mut file, 0, 0, &during(1..4000));
        file.name(5000, [spe::TID; 2], "renamed", false);
        spe::payload(&mut file, 0, 3999, &during(4000..12_000));
        spe::payload(&mut file, 1, 0, &during(4900..5010));
        let recorded = read(&file.finish().into_inner(), &[Key::Tid]).unwrap();
        assert_eq!(names(&recorded), ["77 77 renamed renamed: 7010", "77 77 traced traced: 5099"]);
        assert!(!recorded.run.notes.concat().contains("order"), "{:?}", recorded.run.notes);
    }
}
