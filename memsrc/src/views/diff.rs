//! A comparison, for people and as JSON.

use std::io::{self, Write};

use memsrc_common::Op;
use serde::Serialize;

use super::{
    columns::Column,
    fields::OwnerField,
    grid::{self, Content, Filled, Need},
    json::{OwnerJson, write_line},
    summary,
    table::write_labelled,
};
use crate::{
    diff::{Change, Diff, FALSE_ALARMS, FEWEST_SAMPLES, Metric, Row, Verdict},
    number::{count, count_of},
    profile::{Key, Run, Source},
    text::{harmless, wrap},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

impl Format {
    pub fn write(
        self,
        diff: &Diff,
        limit: Option<usize>,
        width: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let rows = &diff.rows[..limit.unwrap_or(usize::MAX).min(diff.rows.len())];
        match self {
            Self::Table => write_table(diff, rows, width, out),
            Self::Json => write_json(diff, rows, out),
        }
    }
}

/// What makes the two less comparable than the intervals say.
pub fn caveats(diff: &Diff) -> Vec<String> {
    let [before, after] = &diff.runs;
    let of_runs = ["Before", "After"].into_iter().zip(&diff.runs).flat_map(|(side, run)| {
        let losses = summary::losses(&run.lost).into_iter().map(|loss| format!("{loss}."));
        let fallback = run.fallback.as_ref().map(|_| {
            format!("these are {}, for want of memory sampling.", run.sampling.source.title())
        });
        fallback
            .into_iter()
            .chain(losses)
            .chain(run.notes.clone())
            .map(move |note| format!("{side}: {}", harmless(&note)))
    });
    let shape = |Run { scope, .. }: &Run| {
        (
            scope.mode,
            scope.pids.is_empty(),
            scope.command.is_some(),
            scope.cgroups.is_empty(),
            scope.cpus.clone(),
        )
    };
    let differences = [
        (
            before.machine.cpu.is_some()
                && after.machine.cpu.is_some()
                && before.machine.cpu != after.machine.cpu,
            "The processors differ.",
        ),
        (shape(before) != shape(after), "The two have different scopes."),
        (diff.ignores_stores, "Loads are compared; -t store compares the stores."),
    ];
    of_runs
        .chain(differences.into_iter().filter(|(differ, _)| *differ).map(|(_, note)| note.into()))
        .collect()
}

pub fn conclusion(diff: &Diff) -> String {
    let of = |verdict, what| {
        let rows = diff.rows.iter().filter(|row| row.verdict() == verdict).count() as u64;
        let places = [
            (diff.total.verdict() == verdict).then(|| "the total".into()),
            (rows > 0).then(|| count_of(rows, "row")),
        ];
        let places: Vec<_> = places.into_iter().flatten().collect();
        (!places.is_empty()).then(|| format!("{what} in {}.", places.join(" and ")))
    };
    let findings = [
        (Verdict::Regression, "REGRESSION"),
        (Verdict::Improvement, "Improvement"),
        (Verdict::Changed, "Other changes"),
        (Verdict::OnlyAfter, "New samples"),
        (Verdict::OnlyBefore, "No more samples"),
    ];
    let findings: Vec<_> =
        findings.into_iter().filter_map(|(verdict, what)| of(verdict, what)).collect();
    match findings[..] {
        [] if !diff.total.is_compared() => {
            format!("Too few samples to compare: it takes {FEWEST_SAMPLES} on each side.")
        }
        [] => "Every difference is within noise.".into(),
        _ => findings.join(" "),
    }
}

fn write_table(diff: &Diff, rows: &[Row], width: usize, out: &mut dyn Write) -> io::Result<()> {
    let sides = ["Before", "After"].into_iter().zip(&diff.runs).zip(diff.total.samples).map(
        |((side, run), samples)| {
            let file = harmless(run.file.as_deref().unwrap_or_default());
            (
                side,
                format!(
                    "{file}: {}; {}",
                    summary::source(run),
                    count_of(samples, run.sampling.main_op().name())
                ),
            )
        },
    );
    write_labelled(sides.chain(caveats(diff).into_iter().map(|note| ("Note", note))), width, out)?;

    // The total shows every figure; a row shows its first, and those that changed.
    let lines: Vec<_> = (std::iter::once(&diff.total).chain(rows))
        .flat_map(|row| {
            let shown = row.changes.iter().enumerate();
            let shown = shown.filter(|(index, change)| {
                *index == 0 || row.owner.is_none() || change.verdict != Verdict::WithinNoise
            });
            let changes =
                shown.map(|(_, change)| Some(change)).chain((!row.is_compared()).then_some(None));
            changes.enumerate().map(move |(index, change)| (row, index == 0, change))
        })
        .collect();
    let naming = Column::naming(&diff.by)
        .into_iter()
        .filter(|column| !matches!(column, Column::Pid | Column::Tid));
    let mut columns: Vec<_> = (naming.enumerate())
        .map(|(place, column)| {
            let cells = lines.iter().map(|&(row, first, _)| match &row.owner {
                Some(owner) if first => column.label(owner).unwrap_or_default(),
                None if first && place == 0 => "(all)".into(),
                _ => String::new(),
            });
            Filled::new(column.heading(&diff.by, Op::Load), Content::Name, Need::Essential, cells)
        })
        .collect();
    let titles = [
        ("FIGURE", Content::Text),
        ("BEFORE", Content::Figure),
        ("AFTER", Content::Figure),
        ("CHANGE", Content::Figure),
        ("95% INTERVAL", Content::Figure),
        ("VERDICT", Content::Text),
    ];
    let cells: Vec<_> = lines.iter().map(|&(row, _, change)| cells(row, change)).collect();
    columns.extend(titles.into_iter().enumerate().map(|(index, (title, content))| {
        Filled::new(title, content, Need::Essential, cells.iter().map(|line| line[index].clone()))
    }));
    writeln!(out, "\n{}", grid::lines(&columns, width).join("\n"))?;
    if rows.len() < diff.rows.len() {
        let more = count_of((diff.rows.len() - rows.len()) as u64, "less telling row");
        writeln!(out, "And {more}; -n sets how many are shown.")?;
    }
    writeln!(out, "\n{}\n", wrap(&conclusion(diff), width, 0))?;
    let figures = diff
        .total
        .changes
        .iter()
        .filter_map(|change| Some((change.metric.name(), meaning(change.metric, diff)?)));
    let verdict = format!(
        "The intervals hold all at once, and cover sampling noise alone: run twice to see how much the workload varies. A regression is a cost that grew by {}% or more.",
        (diff.min_effect * 1e6).round() / 1e4
    );
    write_labelled(figures.chain([("VERDICT", verdict)]), width, out)
}

fn cells(row: &Row, change: Option<&Change>) -> [String; 6] {
    let Some(&Change { metric, before, after, interval: [low, high], verdict }) = change else {
        let [before, after] = row.samples.map(count);
        return [
            "samples".into(),
            before,
            after,
            String::new(),
            String::new(),
            words(row.verdict()).into(),
        ];
    };
    let (scale, unit) = if metric.is_share() { (100.0, "%") } else { (1.0, "") };
    let decimals = match scale * (high - low) {
        _ if metric == Metric::Faults => 0,
        ..0.5 => 2,
        ..50.0 => 1,
        _ => 0,
    };
    let [before, after, change, low, high] =
        [before, after, after - before, low, high].map(|figure| figure * scale);
    [
        metric.name().into(),
        format!("{before:.decimals$}{unit}"),
        format!("{after:.decimals$}{unit}"),
        format!("{change:+.decimals$}"),
        format!("{low:+.decimals$} to {high:+.decimals$}"),
        words(verdict).into(),
    ]
}

const fn words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::TooFewSamples => "too few samples",
        Verdict::WithinNoise => "within noise",
        Verdict::OnlyBefore => "only before",
        Verdict::OnlyAfter => "only after",
        Verdict::Changed => "changed",
        Verdict::Improvement => "improvement",
        Verdict::Regression => "REGRESSION",
    }
}

fn meaning(metric: Metric, diff: &Diff) -> Option<String> {
    let op = diff.runs[0].sampling.main_op().name();
    Some(match metric {
        Metric::WaitPerLoad => "Cycles spent on loads that missed L1, over all loads.".into(),
        Metric::Latency => "Mean cycles of a load that missed L1.".into(),
        Metric::Hitm => {
            format!("Share of {op}s that took their line, modified, from another core.")
        }
        Metric::L1Misses => format!("Share of {op}s that missed L1."),
        Metric::Memory => format!("Share of {op}s that no cache served."),
        Metric::Far => format!("Share of {op}s served by another node, CXL, PMEM or a device."),
        Metric::Faults | Metric::FaultRate | Metric::Level(_) => return None,
    })
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    source: Source,
    before: Option<&'a str>,
    after: Option<&'a str>,
    by: &'a [Key],
    confidence: f64,
    min_effect: f64,
    regression: bool,
    notes: Vec<String>,
    total: RowJson<'a>,
    rows: Vec<RowJson<'a>>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    #[serde(flatten)]
    owner: Option<OwnerJson<'a>>,
    samples_before: u64,
    samples_after: u64,
    verdict: Verdict,
    changes: Vec<ChangeJson>,
}

#[derive(Serialize)]
struct ChangeJson {
    figure: &'static str,
    before: f64,
    after: f64,
    change: f64,
    interval: [f64; 2],
    verdict: Verdict,
}

fn write_json(diff: &Diff, rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let mut fields = OwnerField::of(&diff.by);
    fields.retain(|field| {
        !matches!(
            field,
            OwnerField::Pid
                | OwnerField::Tid
                | OwnerField::ContainerId
                | OwnerField::MappingStart
                | OwnerField::MappingSize
        )
    });
    let change = |&Change { metric, before, after, interval, verdict }: &Change| ChangeJson {
        figure: metric.name(),
        before,
        after,
        change: after - before,
        interval,
        verdict,
    };
    let row = |row: &Row| RowJson {
        owner: row.owner.clone().map(|owner| OwnerJson { owner: Some(owner), fields: &fields }),
        samples_before: row.samples[0],
        samples_after: row.samples[1],
        verdict: row.verdict(),
        changes: row.changes.iter().map(change).collect(),
    };
    let [before, after] = &diff.runs;
    let document = Document {
        schema: 1,
        source: before.sampling.source,
        before: before.file.as_deref(),
        after: after.file.as_deref(),
        by: &diff.by,
        confidence: 1.0 - FALSE_ALARMS,
        min_effect: diff.min_effect,
        regression: diff.regressions() > 0,
        notes: caveats(diff),
        total: row(&diff.total),
        rows: rows.iter().map(row).collect(),
    };
    write_line(&document, out)
}
