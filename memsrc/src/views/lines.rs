//! Contended cache lines, for people and as JSON.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use serde::Serialize;

use super::{
    columns::{region_label, short_line},
    grid::{self, Content, Filled, Need},
    json::write_line,
    summary,
    table::{write_header, write_labelled},
};
use crate::{
    host::CpuList,
    number::{self, NO_DATA, NOT_AVAILABLE, count, count_of},
    profile::{CacheLine, Contention, Offset, RegionKind, Reported, Uses, Variable, Verdict},
    saved::Document,
    text::{harmless, wrap},
};

const INDENT: usize = 4;
const LISTED_NAMES: usize = 3;

/// What the contended samples are called.
fn snoop(reported: Reported) -> &'static str {
    if reported.hitm { "HITM" } else { "PEER" }
}

pub fn write_table(contention: &Contention, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let Contention { report, lines, cut, .. } = contention;
    let (reported, all) =
        (report.run.sampling.reported, report.total.sum(|counts| counts.hitm + counts.peer));
    write_header(report, width, out)?;
    writeln!(out, "\n{}", list(lines, *cut, all, reported, width).join("\n"))?;
    if lines.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let legend = [
        (snoop(reported), "Samples that took the line from another core's cache."),
        ("HIT MISS", "The stores that found the line in L1, and that had to fetch it."),
        ("CODE", "Where most of the offset's samples were taken; --format json has all."),
    ];
    write_labelled(legend.into_iter().map(|(title, text)| (title, text.into())), width, out)
}

/// Each line with its share of `all` contended samples, its verdict and its offsets.
pub fn list(
    lines: &[CacheLine],
    cut: usize,
    all: u64,
    reported: Reported,
    width: usize,
) -> Vec<String> {
    let mut text = Vec::new();
    for (rank, line) in (1..).zip(lines) {
        let share = number::percent(number::share(line.uses.contended() as f64, all as f64));
        let latency =
            line.latency.p50().map(|p50| format!("  p50 {p50} cycles")).unwrap_or_default();
        let head = format!(
            "{:INDENT$}{}  {share}% of {}{latency}",
            format!("#{rank} "),
            place(line),
            snoop(reported)
        );
        let verdict = match line.verdict {
            Verdict::FalseSharing => "FALSE SHARING",
            Verdict::TrueSharing => "TRUE SHARING",
            Verdict::Unknown => "UNKNOWN",
        };
        let paragraphs = [
            head,
            format!("{:INDENT$}{:#x} in {}", "", line.address, processes(line)),
            format!("{:INDENT$}{verdict}: {}", "", line.evidence),
        ];
        text.extend((rank > 1).then(String::new));
        text.extend(paragraphs.iter().flat_map(|paragraph| {
            wrap(paragraph, width, INDENT).lines().map(String::from).collect::<Vec<_>>()
        }));
        let offsets = grid::lines(&columns(&line.offsets, reported), width.saturating_sub(INDENT));
        text.extend(offsets.iter().map(|offset| format!("{:INDENT$}{offset}", "")));
    }
    text.extend(
        text.is_empty().then(|| "No sample took its line from another core's cache.".into()),
    );
    text.extend((cut > 0).then(|| format!("And {}.", count_of(cut as u64, "less contended line"))));
    text
}

/// The variable that is most contended for, or else the mapping.
fn place(line: &CacheLine) -> String {
    let named = line.offsets.iter().filter_map(|offset| Some((offset, offset.variable.as_ref()?)));
    let (name, offset) =
        match (named.max_by_key(|(offset, _)| offset.uses.contended()), line.region.extent) {
            (Some((offset, variable)), _) => (
                harmless(&variable.symbol.name).into_owned(),
                variable.offset.saturating_sub(offset.byte.into()),
            ),
            (None, Some((start, _))) if line.region.kind == RegionKind::Anon => {
                (region_label(&line.region), line.address.saturating_sub(start))
            }
            (None, _) => (region_label(&line.region), line.shared_offset.unwrap_or(0)),
        };
    if offset == 0 { name } else { format!("{name}+{offset:#x}") }
}

fn processes(line: &CacheLine) -> String {
    let names: BTreeSet<_> =
        line.processes.iter().filter_map(|process| process.name.known()).collect();
    let more = (names.len() > LISTED_NAMES).then(|| "…".into());
    let names: Vec<_> = names
        .iter()
        .take(LISTED_NAMES)
        .map(|name| harmless(&name.text()).into_owned())
        .chain(more)
        .collect();
    let who = match line.processes[..] {
        [process] => format!("PID {}", process.pid),
        _ => count_of(line.processes.len() as u64, "process"),
    };
    if names.is_empty() { who } else { format!("{who} ({})", names.join(", ")) }
}

fn field(Variable { symbol, offset, field }: &Variable) -> String {
    match (field, offset) {
        (Some(field), _) => format!("{}{field}", symbol.name),
        (None, 0) => symbol.name.to_string(),
        (None, _) => format!("{}+{offset:#x}", symbol.name),
    }
}

fn columns(offsets: &[Offset], reported: Reported) -> Vec<Filled> {
    let column = |title, content, need, cell: &dyn Fn(&Offset) -> String| {
        Filled::new(title, content, need, offsets.iter().map(cell))
    };
    let figure = |title, need, figure: &dyn Fn(&Uses) -> Option<u64>| {
        column(title, Content::Figure, need, &|offset| {
            figure(&offset.uses).map_or_else(|| NOT_AVAILABLE.into(), count)
        })
    };
    let or_none = |text: Option<String>| {
        text.map_or_else(|| NO_DATA.into(), |text| harmless(&text).into_owned())
    };
    let fields = offsets.iter().any(|offset| offset.variable.is_some());
    let code = |offset: &Offset| {
        let frame = &offset.code.first()?.line;
        Some(short_line(frame).map_or_else(
            || frame.function.name.to_string(),
            |line| format!("{} {line}", frame.function.name),
        ))
    };
    let nodes = |offset: &Offset| {
        if offset.nodes.is_empty() {
            NOT_AVAILABLE.into()
        } else {
            offset.nodes.iter().copied().collect::<CpuList>().to_string()
        }
    };
    let columns = [
        Some(column("OFFSET", Content::Text, Need::Essential, &|offset| {
            format!("{:#04x}", offset.byte)
        })),
        fields.then(|| {
            column("FIELD", Content::Name, Need::Essential, &|offset| {
                or_none(offset.variable.as_ref().map(field))
            })
        }),
        Some(figure(snoop(reported), Need::Essential, &|uses| Some(uses.contended()))),
        Some(figure("LOADS", Need::Essential, &|uses| Some(uses.loads))),
        Some(figure("STORES", Need::Essential, &|uses| Some(uses.stores))),
        Some(figure("HIT", Need::Extra, &|uses| store_levels(uses).map(|[hits, _]| hits))),
        Some(figure("MISS", Need::Extra, &|uses| store_levels(uses).map(|[_, misses]| misses))),
        Some(figure("LOCKED", Need::Detail, &|uses| known(reported.locked, uses.locked))),
        Some(column("THREADS", Content::Figure, Need::Essential, &|offset| {
            count(offset.threads.len() as u64)
        })),
        Some(column("NODES", Content::Text, Need::Detail, &nodes)),
        Some(column("CODE", Content::Name, Need::Essential, &|offset| or_none(code(offset)))),
    ];
    columns.into_iter().flatten().collect()
}

/// The stores that hit L1 and that missed it, unless none says.
fn store_levels(uses: &Uses) -> Option<[u64; 2]> {
    Some([uses.store_hits, uses.store_misses])
        .filter(|levels| uses.stores == 0 || *levels != [0, 0])
}

fn known(reported: bool, samples: u64) -> Option<u64> {
    (reported || samples > 0).then_some(samples)
}

#[derive(Serialize)]
struct LinesJson<'a> {
    #[serde(flatten)]
    run: Document<[(); 0]>,
    line_size: u8,
    more_lines: usize,
    lines: Vec<LineJson<'a>>,
}

#[derive(Serialize)]
struct LineJson<'a> {
    address: String,
    mapping: &'a str,
    mapping_kind: RegionKind,
    shared_offset: Option<u64>,
    pids: BTreeSet<u32>,
    #[serde(flatten)]
    uses: UsesJson,
    p50: Option<u64>,
    verdict: Verdict,
    evidence: &'a str,
    offsets: Vec<OffsetJson<'a>>,
}

#[derive(Serialize)]
struct UsesJson {
    hitm: Option<u64>,
    peer: Option<u64>,
    loads: u64,
    stores: u64,
    stores_l1_hit: Option<u64>,
    stores_l1_miss: Option<u64>,
    locked: Option<u64>,
}

#[derive(Serialize)]
struct OffsetJson<'a> {
    offset: u8,
    variable: Option<&'a str>,
    variable_offset: Option<u64>,
    field: Option<String>,
    #[serde(flatten)]
    uses: UsesJson,
    threads: &'a BTreeSet<u32>,
    nodes: Option<&'a BTreeSet<u32>>,
    code: Vec<CodeJson<'a>>,
}

#[derive(Serialize)]
struct CodeJson<'a> {
    symbol: &'a str,
    binary: Option<&'a str>,
    function: &'a str,
    line: Option<String>,
    samples: u64,
}

pub fn write_json(contention: &Contention, out: &mut dyn Write) -> io::Result<()> {
    let Contention { report, line_size, lines, cut } = contention;
    let reported = report.run.sampling.reported;
    let lines = lines.iter().map(|line| LineJson {
        address: format!("{:#x}", line.address),
        mapping: &line.region.name,
        mapping_kind: line.region.kind,
        shared_offset: line.shared_offset,
        pids: line.processes.iter().map(|process| process.pid).collect(),
        uses: UsesJson::new(&line.uses, reported),
        p50: line.latency.p50(),
        verdict: line.verdict,
        evidence: &line.evidence,
        offsets: line.offsets.iter().map(|offset| OffsetJson::new(offset, reported)).collect(),
    });
    let run = Document::new(report, summary::notes(report), []);
    write_line(
        &LinesJson { run, line_size: *line_size, more_lines: *cut, lines: lines.collect() },
        out,
    )
}

impl UsesJson {
    fn new(uses: &Uses, reported: Reported) -> Self {
        Self {
            hitm: known(reported.hitm, uses.hitm),
            peer: known(reported.peer, uses.peer),
            loads: uses.loads,
            stores: uses.stores,
            stores_l1_hit: store_levels(uses).map(|[hits, _]| hits),
            stores_l1_miss: store_levels(uses).map(|[_, misses]| misses),
            locked: known(reported.locked, uses.locked),
        }
    }
}

impl<'a> OffsetJson<'a> {
    fn new(offset: &'a Offset, reported: Reported) -> Self {
        let variable = offset.variable.as_ref();
        let code = offset.code.iter().map(|code| CodeJson {
            symbol: &code.symbol.name,
            binary: code.symbol.binary.as_deref(),
            function: &code.line.function.name,
            line: code.line.line(),
            samples: code.samples,
        });
        Self {
            offset: offset.byte,
            variable: variable.map(|variable| &*variable.symbol.name),
            variable_offset: variable.map(|variable| variable.offset),
            field: variable.filter(|variable| variable.field.is_some()).map(field),
            uses: UsesJson::new(&offset.uses, reported),
            threads: &offset.threads,
            nodes: Some(&offset.nodes).filter(|nodes| !nodes.is_empty()),
            code: code.collect(),
        }
    }
}
