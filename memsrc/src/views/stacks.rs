//! Call stacks, weighted by load latency and ending in the level: folded text and flame graphs.

use std::{
    io::{self, Write},
    rc::Rc,
};

use indexmap::IndexSet;
use inferno::flamegraph::{self, color};
use memsrc_common::Level;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{columns::Column, summary};
use crate::{
    profile::{Frames, Key, Owner, Place, Report, Row},
    text::harmless,
};

/// Whether stacks are weighted by their waiting. Where there is none, it is by their accesses.
pub fn weighs_waiting(report: &Report) -> bool {
    report.total.wait() > 0
}

/// From the outermost caller in.
pub fn parts(row: &Row) -> impl DoubleEndedIterator<Item = &Rc<Frames>> {
    row.owner.as_ref().and_then(|owner| owner.site.as_ref()?.stack.as_ref()).into_iter().flatten()
}

/// The keys that a row's frames do not show.
pub fn root_keys(report: &Report) -> Vec<Key> {
    report.by.iter().copied().filter(|key| !key.needs_code()).collect()
}

fn level_frame(level: Level) -> String {
    format!("[{}]", level.name())
}

fn joined(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| harmless(name.as_ref()).replace(';', ":") + ";").collect()
}

/// The frames that stand before a row's stack.
fn root_frames(roots: &[Column], report: &Report, owner: Option<&Owner>) -> String {
    let Some(owner) = owner else { return joined(["(other)"]) };
    joined(roots.iter().filter_map(|&column| {
        let label = column.label(owner)?;
        Some(if column.is_number() { format!("{} {label}", column.title(report)) } else { label })
    }))
}

/// Each distinct stack with its weight, in the order of their texts.
fn folded(report: &Report) -> Vec<(String, u128)> {
    // Many stacks share their pieces, so each piece of text gets a number.
    let mut texts = IndexSet::<_, FxBuildHasher>::from_iter([String::new()]);
    let (mut roots_seen, mut parts_seen) = (FxHashMap::default(), FxHashMap::default());
    let root_keys = root_keys(report);
    let (waits, roots, sampling) =
        (weighs_waiting(report), Column::naming(&root_keys), &report.run.sampling);
    let mut sums = FxHashMap::<_, u128>::default();
    for row in &report.rows {
        let mut number = |text| texts.insert_full(text).0;
        let root = roots_seen.entry(row.owner.as_ref().map(|owner| owner.under(&root_keys)));
        let mut pieces = [
            *root.or_insert_with(|| number(root_frames(&roots, report, row.owner.as_ref()))),
            0,
            0,
            0,
        ];
        for (piece, part) in pieces[1..].iter_mut().zip(parts(row)) {
            let text = || number(joined(part.iter().map(|frame| &frame.function.name)));
            *piece = *parts_seen.entry(part).or_insert_with(text);
        }
        if let Some(line) = row
            .owner
            .as_ref()
            .and_then(|owner| Column::Line.label(owner).filter(|_| owner.site.is_some()))
        {
            pieces[3] = number(joined([line]));
        }
        for (op, level, counts) in row.tally.levels() {
            let accesses = if sampling.is_main(op, level) { counts.accesses } else { 0 };
            *sums.entry((pieces, level)).or_default() +=
                if waits { counts.wait } else { accesses.into() };
        }
    }
    let leaf = |level| {
        sampling
            .event(sampling.main_op(), level)
            .map_or_else(|| level_frame(level), |event| format!("[{}]", harmless(event)))
    };
    let leaves: Vec<_> = Level::ALL.iter().copied().map(leaf).collect();
    let stack = |((pieces, level), sum): (([usize; 4], Level), u128)| {
        let [root, callers, code, line] = pieces.map(|piece| texts[piece].as_str());
        ([root, callers, code, line, &leaves[level as usize]].concat(), sum)
    };
    let mut stacks: Vec<_> = sums.into_iter().filter(|&(_, sum)| sum > 0).map(stack).collect();
    stacks.sort_unstable();
    stacks.dedup_by(|(text, sum), (kept_text, kept)| {
        text == kept_text && {
            *kept += *sum;
            true
        }
    });
    stacks
}

pub fn write_folded(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    folded(report).iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}

pub fn write_svg(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let stacks = folded(report);
    // The library adds up in 64 bits.
    let scale = 1 + (stacks.iter().map(|(_, weight)| weight).sum::<u128>() >> 62);
    // It takes a line that starts with `#` for a comment, and XML has no room for two code points.
    let line = |(stack, weight): (String, u128)| {
        format!(
            "{}{} {}",
            if stack.starts_with('#') { "'" } else { "" },
            stack.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"),
            weight.div_ceil(scale)
        )
    };
    let mut lines: Vec<_> = stacks.into_iter().map(line).collect();
    if lines.is_empty() {
        lines.push("(no samples) 1".into());
    }
    let mut levels = color::PaletteMap::default();
    for &level in Level::ALL {
        levels.insert(level_frame(level), colour(Place::of(level)));
    }
    let operations = format!("{}s", report.run.sampling.main_op().name());
    let (title, unit) = if weighs_waiting(report) {
        ("Time spent waiting for loads that missed L1".into(), "cycles".into())
    } else {
        (format!("Where {operations} come from"), operations)
    };
    let mut options = flamegraph::Options::default();
    options.subtitle =
        Some(format!("{}; {}", summary::source(&report.run), summary::samples(report)));
    (options.title, options.count_name) = (title, unit);
    (options.deterministic, options.palette_map) = (true, Some(&mut levels));
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// Cool, so that levels stand out from the warm functions. Darker is farther.
fn colour(place: Place) -> color::Color {
    let (r, g, b) = match place {
        Place::L1 | Place::Lfb | Place::L2 | Place::L3 => (170, 225, 180),
        Place::Peer => (120, 210, 210),
        Place::Dram | Place::L3Miss => (130, 175, 245),
        Place::Remote | Place::Cxl | Place::Io => (175, 135, 235),
        Place::Other => (200, 200, 200),
    };
    color::Color { r, g, b }
}
