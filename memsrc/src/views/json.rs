//! The report as JSON. docs/output.md describes it.

use std::io::{self, Write};

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    fields::{Flags, LevelFields, OwnerField},
    summary,
};
use crate::{
    profile::{Owner, Report, Row},
    saved::Document,
    text::is_unsafe,
};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_line(&Document::new(report, summary::notes(report), Rows(report)), out)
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

/// Written one by one, so that no second copy of the report is held.
struct Rows<'a>(&'a Report);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let report = self.0;
        let fields = &OwnerField::saved(&report.by);
        let (sampling, by_data) =
            (&report.run.sampling, report.by.iter().any(|key| key.needs_data()));
        serializer.collect_seq(report.rows.iter().map(|Row { owner, tally }| {
            RowJson {
                owner: OwnerJson { owner: owner.as_ref().map(Owner::with_names), fields },
                samples: tally.samples(),
                page_sizes: by_data.then(|| Some(tally.pages()).filter(|pages| !pages.is_empty())),
                flags: Flags::new(&tally.counts(|_, _| true), sampling.reported),
                levels: tally
                    .levels()
                    .map(|(op, level, counts)| LevelFields::new(op, level, counts, sampling))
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
    #[serde(skip_serializing_if = "Option::is_none")]
    #[expect(clippy::option_option, reason = "absent if not asked for, and null if unknown")]
    page_sizes: Option<Option<&'a [(u64, u64)]>>,
    levels: Vec<LevelFields>,
}

pub struct OwnerJson<'a> {
    pub owner: Option<Owner>,
    pub fields: &'a [OwnerField],
}

impl Serialize for OwnerJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for field in self.fields {
            map.serialize_entry(
                field.name(),
                &self.owner.as_ref().and_then(|owner| field.value(owner)),
            )?;
        }
        if self.owner.is_none() {
            map.serialize_entry("other", &true)?;
        }
        map.end()
    }
}
