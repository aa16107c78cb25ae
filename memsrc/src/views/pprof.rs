//! The report in the format of google/pprof: gzip around the messages of its `profile.proto`.

use std::{
    io::{self, Write},
    rc::Rc,
};

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use memsrc_common::Op;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    fields::{OwnerField, OwnerValue},
    stacks, summary,
};
use crate::{
    profile::{Frame, Report, Symbol},
    text::harmless,
};

const SAMPLES_AT_ONCE: usize = 1024;

/// Strings are indices into `strings`, and ids count from 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

fn index<T: std::hash::Hash + Eq>(set: &mut IndexSet<T>, item: T) -> u64 {
    set.insert_full(item).0 as u64
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let mut strings = IndexSet::from([String::new()]);
    let mut text = |text: &str| index(&mut strings, harmless(text).into());
    let (mut frames, mut samples) = (IndexSet::<Frame>::new(), Vec::new());
    let (main_op, waits) = (report.run.sampling.main_op(), stacks::weighs_waiting(report));
    let keys = stacks::root_keys(report);
    let (fields, mut parts) = (OwnerField::of(&keys), FxHashMap::<_, Vec<_>>::default());
    for row in &report.rows {
        let mut locations = Vec::new();
        for part in stacks::parts(row).rev() {
            let ids =
                || part.iter().rev().map(|frame| 1 + index(&mut frames, frame.clone())).collect();
            locations.extend_from_slice(parts.entry(part).or_insert_with(ids));
        }
        if locations.is_empty() {
            locations.push(
                1 + index(
                    &mut frames,
                    Frame {
                        function: Symbol { name: "(other)".into(), binary: None },
                        source: None,
                    },
                ),
            );
        }
        let names = fields.iter().filter_map(|field| match field.value(row.owner.as_ref()?)? {
            OwnerValue::Number(number) => Some((field.name(), number.to_string())),
            OwnerValue::Text(name) => Some((field.name(), name.into())),
        });
        let names: Vec<_> =
            names.map(|(key, name)| Label { key: text(key), text: text(&name) }).collect();
        for (op, level, counts) in row.tally.levels() {
            let accesses = if report.run.sampling.is_main(op, level) { counts.accesses } else { 0 };
            let values = [counts.samples.into(), accesses.into()]
                .into_iter()
                .chain(waits.then_some(counts.wait));
            let own = [
                ("op", op.name()),
                report
                    .run
                    .sampling
                    .event(op, level)
                    .map_or(("level", level.name()), |event| ("event", event)),
            ]
            .map(|(key, name)| Label { key: text(key), text: text(name) });
            samples.push(Sample {
                locations: locations.clone(),
                values: values.map(|value| value.try_into().unwrap_or(i64::MAX)).collect(),
                labels: [&own[..], &names].concat(),
            });
        }
        // Messages that follow each other read as one, so the samples need not all be held.
        if samples.len() >= SAMPLES_AT_ONCE {
            let part = Profile { samples: std::mem::take(&mut samples), ..Profile::default() };
            gzip.write_all(&part.encode_to_vec())?;
        }
    }

    let (mut binaries, mut functions) = (IndexSet::<Rc<str>>::new(), IndexSet::new());
    let location = |(id, Frame { function, source }): (u64, Frame)| {
        let (file, line) = source.unzip();
        let function_id = 1 + index(&mut functions, (function.name, file.unwrap_or_default()));
        Location {
            id,
            mapping: function.binary.map_or(0, |binary| 1 + index(&mut binaries, binary)),
            lines: vec![Line { function: function_id, line: line.unwrap_or(0) }],
        }
    };
    let locations = (1..).zip(frames).map(location).collect();
    let operations = format!("{}s", Op::name(main_op));
    let types = [("samples", "count"), (&operations, "count")]
        .into_iter()
        .chain(waits.then_some(("wait", "cycles")));
    let sample_types: Vec<_> =
        types.map(|(name, unit)| ValueType { name: text(name), unit: text(unit) }).collect();
    let comments = std::iter::once(summary::source(&report.run)).chain(summary::caveats(report));
    let profile = Profile {
        default_sample_type: sample_types.last().map_or(0, |last| last.name),
        sample_types,
        samples,
        mappings: (1..)
            .zip(binaries)
            .map(|(id, file)| Mapping { id, file: text(&file), has_functions: true })
            .collect(),
        locations,
        functions: (1..)
            .zip(functions)
            .map(|(id, (name, file))| Function { id, name: text(&name), file: text(&file) })
            .collect(),
        duration_nanos: report.run.duration.as_nanos().try_into().unwrap_or_default(),
        comments: comments.map(|comment| text(&comment)).collect(),
        strings: strings.into_iter().collect(),
    };
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.try_finish()
}
