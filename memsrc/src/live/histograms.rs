//! The latency of one row's loads: a histogram for each level, on one logarithmic axis.

use memsrc_common::{Level, Op};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{Theme, header::spread, theme::sparkline};
use crate::{
    number,
    profile::{Counts, Latency, Place, Tally},
};

/// The axis runs from 4 cycles to 4,096, and its ends take what lies beyond.
const LOWEST_OCTAVE: u32 = 2;
const OCTAVES: usize = 10;
const FIGURES_WIDTH: usize = 34;
/// A blank line and the title above the levels, and the axis below them.
const FRAME: usize = 4;

fn loads(tally: &Tally) -> impl Iterator<Item = (Level, &Counts)> {
    tally.levels().filter(|(op, ..)| *op == Op::Load).map(|(_, level, counts)| (level, counts))
}

pub fn height(tally: &Tally) -> usize {
    FRAME + loads(tally).count()
}

pub fn lines(
    tally: &Tally,
    name: &str,
    theme: Theme,
    width: usize,
    height: usize,
) -> Vec<Line<'static>> {
    if height <= FRAME {
        return Vec::new();
    }
    // Four buckets to an octave, each at least one column wide.
    let stretch = (width.saturating_sub(FIGURES_WIDTH) / (4 * OCTAVES)).clamp(1, 3);
    // Where not all levels fit, those that are waited for least go.
    let mut levels: Vec<_> = loads(tally).collect();
    levels.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.wait));
    let hidden = levels.split_off(levels.len().min(height - FRAME)).len();
    levels.sort_by_key(|(level, _)| *level);

    let level = |(level, counts): (Level, &Counts)| {
        let latency = &counts.latency;
        let figures = format!(
            " {:<12} {:>6} {:>5} {:>5}  ",
            level.name(),
            number::percent(tally.share_at(Op::Load, |found| found == level)),
            number::cycles(latency.mean()),
            number::cycles(latency.p99().map(|p99| p99 as f64)),
        );
        let shape = match latency.samples() {
            0 => "no latency is reported".dim(),
            _ => Span::styled(histogram(latency, stretch), theme.place(Place::of(level))),
        };
        Line::from(vec![figures.into(), shape])
    };
    let ticks = (0..OCTAVES)
        .step_by(if stretch == 1 { 2 } else { 1 })
        .map(|octave| 1_u32 << LOWEST_OCTAVE << octave);
    let spacing = 4 * stretch.max(2);
    let axis: String = ticks
        .flat_map(|cycles| format!("╵{cycles:<0$}", spacing - 1).chars().collect::<Vec<_>>())
        .collect();
    let hidden = if hidden > 0 {
        format!("{} not shown", number::count_of(hidden as u64, "minor level"))
    } else {
        String::new()
    };
    let top = [
        Line::default(),
        spread(&format!("Loads of {name}"), theme.accent().bold(), vec![hidden.dim()], width),
        format!(" {:<12} {:>6} {:>5} {:>5}  LATENCY IN CYCLES", "LEVEL", "LOADS%", "AVG", "P99")
            .bold()
            .into(),
    ];
    let axis = format!("{:FIGURES_WIDTH$}{axis}", "").dim().into();
    top.into_iter().chain(levels.into_iter().map(level)).chain([axis]).collect()
}

fn histogram(latency: &Latency, stretch: usize) -> String {
    let mut samples = [0.0; 4 * OCTAVES];
    for &(bucket, count) in latency.buckets() {
        let start = bucket.cycles().start.max(1 << LOWEST_OCTAVE);
        let (octave, quarter) = (start.ilog2() - LOWEST_OCTAVE, start >> (start.ilog2() - 2) & 3);
        samples
            [(4 * octave as usize + usize::from(quarter.to_le_bytes()[0])).min(4 * OCTAVES - 1)] +=
            count as f32;
    }
    let most = samples.iter().copied().fold(0.0, f32::max) * 8.0 / 6.9;
    sparkline(&samples, most).chars().flat_map(|bar| std::iter::repeat_n(bar, stretch)).collect()
}
