//! The report as JSON. docs/output.md describes it.

use std::io::{self, Write};

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    fields::{Flags, LevelFields, OwnerField},
    summary,
    text::is_unsafe,
};
use crate::{
    error::Error,
    profile::{Key, Lost, Mode, Operations, Owner, Rate, Report, Row, Selector, Source},
};

const SCHEMA: u32 = 1;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let run = &report.run;
    let (frequency_hz, period) = match run.sampling.rate {
        Rate::Frequency(hertz) => (Some(hertz), None),
        Rate::Period(period) => (None, Some(period)),
    };
    let document = Document {
        schema: SCHEMA,
        source: run.sampling.source,
        fallback: run.fallback.as_ref(),
        sampling: SamplingJson {
            frequency_hz,
            period,
            ldlat: run.sampling.ldlat,
            r#type: run.sampling.operations,
        },
        scope: ScopeJson {
            pids: &run.scope.pids,
            command: run.scope.command.as_deref(),
            cgroups: &run.scope.cgroups,
            cpus: run.scope.cpus.as_ref().map(ToString::to_string),
            mode: run.scope.mode,
        },
        duration_s: run.duration.as_secs_f64(),
        by: &report.by,
        samples: report.total.samples(),
        not_memory: run.not_memory,
        overflowed: report.overflowed,
        lost: run.lost,
        notes: summary::notes(report),
        rows: Rows(report),
    };
    write_line(&document, out)
}

/// Writes `value` on one line that is safe to print.
pub fn write_line(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Escaping))?;
    writeln!(out)
}

/// JSON itself leaves some characters that terminals obey unescaped.
struct Escaping;

impl serde_json::ser::Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((index, c)) = text.char_indices().find(|&(_, c)| is_unsafe(c)) {
            write!(out, "{}\\u{:04x}", &text[..index], u32::from(c))?;
            text = &text[index + c.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    source: Source,
    fallback: Option<&'a Error>,
    sampling: SamplingJson,
    scope: ScopeJson<'a>,
    duration_s: f64,
    by: &'a [Key],
    samples: u64,
    not_memory: u64,
    overflowed: u64,
    lost: Lost,
    notes: Vec<String>,
    rows: Rows<'a>,
}

#[derive(Serialize)]
struct SamplingJson {
    frequency_hz: Option<u64>,
    period: Option<u64>,
    ldlat: Option<u16>,
    r#type: Operations,
}

#[derive(Serialize)]
struct ScopeJson<'a> {
    pids: &'a [u32],
    command: Option<&'a str>,
    cgroups: &'a [Selector],
    cpus: Option<String>,
    mode: Mode,
}

/// Written one by one, so that no second copy of the report is held.
struct Rows<'a>(&'a Report);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let report = self.0;
        let fields = &OwnerField::of(&report.by);
        let reported = report.run.sampling.reported;
        serializer.collect_seq(report.rows.iter().map(|Row { owner, tally }| {
            RowJson {
                owner: OwnerJson { owner: owner.as_ref(), fields },
                samples: tally.samples(),
                flags: Flags::new(&tally.counts(|_, _| true), reported),
                levels: tally
                    .levels()
                    .map(|(op, level, counts)| LevelFields::new(op, level, counts))
                    .collect(),
            }
        }))
    }
}

#[derive(Serialize)]
struct RowJson<'a> {
    #[serde(flatten)]
    owner: OwnerJson<'a>,
    samples: u64,
    #[serde(flatten)]
    flags: Flags,
    levels: Vec<LevelFields>,
}

struct OwnerJson<'a> {
    owner: Option<&'a Owner>,
    fields: &'a [OwnerField],
}

impl Serialize for OwnerJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for field in self.fields {
            map.serialize_entry(field.name(), &self.owner.and_then(|owner| field.value(owner)))?;
        }
        if self.owner.is_none() {
            map.serialize_entry("other", &true)?;
        }
        map.end()
    }
}
