//! The list of rows: a report's columns, with a bar in colour, CPU throttling and history.

use memsrc_common::Op;
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};

use super::{Extras, Theme, theme::sparkline, timeline::HISTORY};
use crate::{
    number,
    profile::{Report, Row},
    views::{
        columns::{Column, is_rough},
        grid::{self, Content, Filled, Need, Shape},
    },
};

/// Figures get this much even when they are shorter, so that columns stand still.
const FIGURE_WIDTH: usize = 4;
const NARROWEST_GRAPHIC: usize = 10;
const WIDEST_BAR: usize = 30;
const WIDEST_HISTORY: usize = 60;
/// A limit that bites this often explains slowness by itself.
const NOTABLE_THROTTLING: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Report(Column),
    Throttled,
    History,
}

pub struct Table<'a> {
    pub report: &'a Report,
    /// Those in view.
    pub rows: &'a [Row],
    pub cursor: usize,
    pub extras: Vec<Extras>,
    /// The highest figure of their histories.
    pub peak: f32,
    pub intervals: usize,
    pub throttling: bool,
    pub theme: Theme,
}

impl Table<'_> {
    /// The titles, then the rows.
    pub fn lines(&self, width: usize) -> Vec<Line<'static>> {
        let mut columns = Column::of(self.report);
        if self.report.run.sampling.main_op() == Op::Fault {
            columns.insert(Column::naming(&self.report.by).len() + 1, Column::Bar);
        }
        let extra = self.throttling.then_some(Part::Throttled).into_iter().chain([Part::History]);
        let parts: Vec<_> = columns.into_iter().map(Part::Report).chain(extra).collect();
        let filled: Vec<_> = parts.iter().map(|&part| self.fill(part)).collect();
        let shapes = parts.iter().zip(&filled).map(|(&part, filled)| self.shape(part, filled));
        // One column goes to the cursor's mark.
        let (mut kept, gap) = grid::fit(shapes, width - 1);
        let mut spare =
            (width - 1 + gap).saturating_sub(kept.iter().map(|(_, shape)| shape.width + gap).sum());
        for (index, shape) in &mut kept {
            let growth = match parts[*index] {
                Part::Report(Column::Bar) => (spare / 3).min(WIDEST_BAR - shape.width),
                Part::History => spare.min(WIDEST_HISTORY - shape.width),
                _ => 0,
            };
            (shape.width, spare) = (shape.width + growth, spare - growth);
        }

        let gap = " ".repeat(gap);
        let titles = kept.iter().map(|(index, shape)| match parts[*index] {
            Part::History => shape.pad(&format!("LAST {} S", shape.width * self.step(shape.width))),
            _ => shape.pad(&filled[*index].cells[0]),
        });
        let titles = Line::from(format!(" {}", titles.collect::<Vec<_>>().join(&gap)).bold());
        let rows = self.rows.iter().enumerate().map(|(number, row)| {
            let selected = number == self.cursor;
            let mut line = Line::from(Span::styled(
                if selected { "›" } else { " " },
                self.theme.accent().bold(),
            ));
            for (index, shape) in &kept {
                let text = shape.pad(&filled[*index].cells[number + 1]);
                line.extend(self.cell(parts[*index], number, text, shape.width));
                line.push_span(gap.clone());
            }
            if is_rough(&row.tally, &self.report.run.sampling) { line.dim() } else { line }
        });
        std::iter::once(titles).chain(rows).collect()
    }

    fn fill(&self, part: Part) -> Filled {
        match part {
            Part::Report(column) => {
                let mut filled = column.fill(self.report, self.rows);
                // Dimming does not show everywhere, and there may be no room for the samples.
                if matches!(column, Column::WaitShare | Column::AccessShare) {
                    let rough = filled.cells[1..]
                        .iter_mut()
                        .zip(self.rows)
                        .filter(|(_, row)| is_rough(&row.tally, &self.report.run.sampling));
                    rough.for_each(|(cell, _)| cell.insert(0, '~'));
                }
                filled
            }
            Part::Throttled => {
                let cells = self.extras.iter().map(|extras| number::percent(extras.throttled));
                Filled::new("THR%", Content::Figure, Need::Essential, cells)
            }
            Part::History => Filled::new(
                "",
                Content::Figure,
                Need::Essential,
                self.rows.iter().map(|_| String::new()),
            ),
        }
    }

    /// Here the bar is the main thing, and the shares that repeat it go first.
    fn shape(&self, part: Part, filled: &Filled) -> Shape {
        let shape = filled.shape();
        let least = if shape.content == Content::Figure { FIGURE_WIDTH } else { 0 };
        let shape = Shape { width: shape.width.max(least), ..shape };
        match part {
            Part::Report(Column::Bar) | Part::History => {
                Shape { need: Need::Detail, width: NARROWEST_GRAPHIC, ..shape }
            }
            Part::Report(Column::Share(_)) => Shape { need: Need::Redundant, ..shape },
            Part::Report(Column::Samples | Column::Faults(_)) => {
                Shape { need: Need::Decoration, ..shape }
            }
            Part::Report(Column::P99) if self.report.run.sampling.main_op() == Op::Load => {
                Shape { need: Need::Detail, ..shape }
            }
            _ => shape,
        }
    }

    fn cell(&self, part: Part, number: usize, text: String, width: usize) -> Vec<Span<'static>> {
        let (row, extras, selected) =
            (&self.rows[number], &self.extras[number], number == self.cursor);
        let (text, style) = match part {
            Part::Report(Column::Bar) => {
                return self.theme.bar(&row.tally, self.report.run.sampling.main_op(), width);
            }
            Part::Report(column)
                if selected && Column::naming(&self.report.by).contains(&column) =>
            {
                (text, Style::new().reversed())
            }
            Part::Throttled if extras.throttled >= Some(NOTABLE_THROTTLING) => {
                (text, self.theme.warning())
            }
            Part::History => (self.history(&extras.history, width), self.theme.accent()),
            _ => (text, Style::new()),
        };
        vec![Span::styled(text, style)]
    }

    /// The intervals in each character: one at first, then more until all history fits.
    fn step(&self, width: usize) -> usize {
        self.intervals.div_ceil(width).clamp(1, HISTORY / width)
    }

    /// One scale for all rows in view shows who matters. Heights grow with the square root, so
    /// that a small row's changes show too.
    fn history(&self, figures: &[f32], width: usize) -> String {
        let chunks = figures.rchunks(self.step(width)).take(width).rev();
        let heights: Vec<_> =
            chunks.map(|chunk| (chunk.iter().sum::<f32>() / chunk.len() as f32).sqrt()).collect();
        // Short of the top, which keeps neighbouring rows apart.
        format!("{:>width$}", sparkline(&heights, self.peak.sqrt() * 8.0 / 6.9))
    }
}
