//! The report as CSV: a line for each row, operation and level. What is unknown is empty.

use std::io::{self, Write};

use super::fields::{LevelFields, OwnerField, OwnerValue};
use crate::{profile::Report, text::harmless};

#[rustfmt::skip]
const FIGURES: [&str; 14] = [
    "other", "op", "level", "samples", "accesses", "wait",
    "latency_samples", "latency_sum", "p50", "p99", "hitm", "peer", "tlb_miss", "locked",
];

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_records(report, out).map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })
}

fn write_records(report: &Report, out: &mut dyn Write) -> csv::Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let fields = OwnerField::of(&report.by);
    csv.write_record(fields.iter().map(|field| field.name()).chain(FIGURES))?;
    for row in &report.rows {
        let value = |field: &OwnerField| field.value(row.owner.as_ref()?).map(inert);
        let owner: Vec<_> = fields.iter().map(value).collect();
        for (op, level, counts) in row.tally.levels() {
            let level = LevelFields::new(op, level, counts, &report.run.sampling);
            let latency = level.latency.as_ref();
            let flags = &level.flags;
            csv.serialize((
                &owner,
                (
                    row.owner.is_none(),
                    level.op,
                    level.event.as_deref().map_or(OwnerValue::Text(level.level.into()), |event| {
                        inert(OwnerValue::Text(event.into()))
                    }),
                    level.samples,
                    level.accesses,
                    level.wait,
                ),
                (latency.map(|l| l.samples), latency.map(|l| l.sum), latency.map(|l| l.p50)),
                (latency.and_then(|l| l.p99), flags.hitm, flags.peer, flags.tlb_miss, flags.locked),
            ))?;
        }
    }
    Ok(csv.flush()?)
}

/// Keeps a name from being run by a terminal, or by a spreadsheet as a formula.
fn inert(value: OwnerValue<'_>) -> OwnerValue<'_> {
    let OwnerValue::Text(text) = value else { return value };
    let text = harmless(&text);
    let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    OwnerValue::Text(format!("{quote}{text}").into())
}
