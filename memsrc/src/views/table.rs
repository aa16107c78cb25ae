//! The report for people: a summary, the rows, the levels and a legend.

use std::io::{self, Write};

use memsrc_common::{Level, Op, sample::waits};

use super::{
    bar::glyph,
    columns::{Column, TRUSTED_SAMPLES, is_rough},
    grid::{self, Content, Filled, Need},
    summary,
};
use crate::{
    number::{self, NO_DATA},
    profile::{Place, Report, Source},
    text::wrap,
};

const LABEL_WIDTH: usize = 9;

pub fn write_header(report: &Report, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let run = &report.run;
    if let Some(fallback) = summary::fallback(report) {
        writeln!(out, "{}\n", wrap(&fallback, width, 0))?;
    }
    let header = [
        ("Source", summary::source(run)),
        ("Samples", summary::samples(report)),
        ("Lost", summary::lost(run)),
    ];
    let header = summary::file(run).map(|file| ("File", file)).into_iter().chain(header);
    let notes = summary::notes(report).into_iter().map(|note| ("Note", note));
    write_labelled(header.chain(notes), width, out)
}

pub fn write(report: &Report, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let run = &report.run;
    write_header(report, width, out)?;
    if report.rows.is_empty() {
        let remedy = if run.file.is_some() { "Widen" } else { "Run for longer, or widen" };
        return writeln!(out, "\nNothing in scope was sampled. {remedy} the scope.");
    }

    let columns = Column::of(report);
    let filled: Vec<_> = columns.iter().map(|column| column.fill(report, &report.rows)).collect();
    writeln!(out, "\n{}", grid::lines(&filled, width).join("\n"))?;
    if report.cut > 0 {
        let rows = number::count_of(report.cut as u64, "more row");
        writeln!(out, "(other) holds {rows}; -n sets how many are shown.")?;
    }
    if !matches!(run.sampling.main_op(), Op::Fault | Op::Event) {
        writeln!(out, "\n{}", grid::lines(&levels(report), width).join("\n"))?;
    }
    writeln!(out)?;
    let (shown, _) = grid::fit(filled.iter().map(Filled::shape), width);
    let legend = shown.iter().filter_map(|&(index, _)| {
        Some((columns[index].title(report), legend(columns[index], report)?))
    });
    write_labelled(legend, width, out)
}

pub fn write_labelled(
    lines: impl Iterator<Item = (&'static str, String)>,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let lines: Vec<_> = lines.collect();
    let indent = lines.iter().map(|(label, _)| label.len() + 2).fold(LABEL_WIDTH, usize::max);
    for (label, text) in lines {
        writeln!(out, "{}", wrap(&format!("{label:indent$}{text}"), width, indent))?;
    }
    Ok(())
}

/// All rows together, a line for each level.
fn levels(report: &Report) -> Vec<Filled> {
    let total = &report.total;
    let seen = |&level: &Level| total.levels().any(|(_, found, _)| found == level);
    let levels: Vec<_> = Level::ALL.iter().copied().filter(seen).collect();
    let column = |title, content, need, cell: &dyn Fn(Level) -> String| {
        Filled::new(title, content, need, levels.iter().copied().map(cell))
    };
    let figure = |title, cell: &dyn Fn(Level) -> String| {
        column(title, Content::Figure, Need::Essential, cell)
    };
    let share = |op| move |level| number::percent(total.share_at(op, |found| found == level));
    let loads = |level| total.counts(|op, found| op == Op::Load && found == level);
    let wait = |level| match number::share(loads(level).wait as f64, total.wait() as f64) {
        share if waits(Op::Load, level) => number::percent(share),
        _ => NO_DATA.into(),
    };
    let sampled = |op| total.levels().any(|(done, ..)| done == op);

    let mut columns =
        vec![column("LEVEL", Content::Text, Need::Essential, &|level| level.name().into())];
    if sampled(Op::Load) {
        columns.push(figure("LOADS%", &share(Op::Load)));
    }
    if sampled(Op::Load) && report.run.sampling.has_latency() {
        columns.extend([
            figure("WAIT%", &wait),
            figure("AVG", &|level| number::cycles(loads(level).latency.mean())),
            figure("P99", &|level| {
                number::cycles(loads(level).latency.p99().map(|p99| p99 as f64))
            }),
        ]);
    }
    columns.extend(sampled(Op::Store).then(|| figure("STORES%", &share(Op::Store))));
    columns.extend([
        figure("SAMPLES", &|level| number::count(total.counts(|_, found| found == level).samples)),
        column("SERVED BY", Content::Text, Need::Detail, &|level| level.meaning().into()),
    ]);
    columns
}

/// What a newcomer needs to read `column`.
pub fn legend(column: Column, report: &Report) -> Option<String> {
    let sampling = &report.run.sampling;
    let few_samples = || report.rows.iter().any(|row| is_rough(&row.tally, sampling));
    Some(match column {
        Column::WaitShare => "Share of all the time spent waiting for loads that missed L1. Loads overlap, so this is not slowdown.".into(),
        Column::AccessShare if sampling.source != Source::Faults => format!("Share of all {}s.", sampling.main_op().name()),
        Column::Accesses => "A page fault is the first touch of a page, not a cache miss: it shows who takes memory into use, not who waits for it.".into(),
        Column::Bar => {
            let key = [
                (Place::L1, "L1"),
                (Place::Lfb, "miss under way (LFB)"),
                (Place::L2, "other caches"),
                (Place::Dram, "DRAM"),
                (Place::Remote, "farther"),
                (Place::Other, "other"),
            ];
            key.map(|(place, name)| format!("{} {name}", glyph(place))).join("   ")
        }
        Column::Share(Place::Remote) if !sampling.reported.cxl => "Memory on another node. This source cannot tell CXL memory from DRAM.".into(),
        Column::Event(Level::L1) => "Estimated counts. The first ranks the rows.".into(),
        Column::Share(Place::L3Miss) => "Loads that missed L3; this source does not say what served them.".into(),
        Column::Share(Place::Peer) => "Another core's cache, on this node or another.".into(),
        Column::Faults(Place::Dram) => "Minor faults: the page is in memory on the CPU's own node.".into(),
        Column::Faults(Place::Remote) => "Minor faults whose page is on another node.".into(),
        Column::Faults(Place::Io) => "Major faults: the page had to be read from a disk or from swap.".into(),
        Column::Faults(_) => "Minor faults whose page has no known node: the zero page, or any on Linux 6.1 and older.".into(),
        Column::Mean => "Mean latency of the loads that missed L1, in cycles.".into(),
        Column::P99 => "99 in 100 of those loads were faster. Shown from 100 samples.".into(),
        Column::Hitm if sampling.reported.hitm => "Samples that took their line, modified, from another core: contended data.".into(),
        Column::Hitm if sampling.reported.peer => "This processor reports peer snoops instead; `memsrc lines` ranks by those.".into(),
        Column::Hitm => "This processor cannot report contention for cache lines.".into(),
        Column::TlbMisses if sampling.reported.tlb => "Samples that missed every TLB. If this is high on small pages, use huge ones.".into(),
        Column::PageSize if report.total.pages().is_empty() => "A page's size takes Linux 6.3, or a recording with --data-page-size.".into(),
        Column::PageSize => "The size of most of its pages, with their share unless that is all.".into(),
        Column::Samples if few_samples() => format!("~ marks a row with fewer than {TRUSTED_SAMPLES}, whose figures are rough."),
        _ => return None,
    })
}
