//! Colours. They are mid-tones that show on light and dark alike, and no background is assumed.
//! Without colour, the cells of a bar differ in shape.

use memsrc_common::Op;
use ratatui::{
    style::{Color, Style},
    text::Span,
};

use crate::{
    profile::{Place, Tally},
    views::bar::{self, glyph},
};

#[derive(Clone, Copy)]
pub struct Theme {
    pub colour: bool,
}

impl Theme {
    pub fn from_environment() -> Self {
        Self { colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn tint(self, index: u8) -> Style {
        if self.colour { Style::new().fg(Color::Indexed(index)) } else { Style::new() }
    }

    /// Cool for the caches, warm for memory.
    pub fn place(self, place: Place) -> Style {
        self.tint(match place {
            Place::L1 => 67,
            Place::Lfb => 140,
            Place::L2 => 37,
            Place::L3 => 70,
            Place::Peer => 142,
            Place::Dram => 172,
            Place::Remote => 160,
            Place::Cxl => 163,
            Place::Io => 131,
            Place::L3Miss => 178,
            Place::Other => 244,
        })
    }

    pub fn accent(self) -> Style {
        self.tint(32)
    }

    pub fn warning(self) -> Style {
        self.tint(166).bold()
    }

    pub fn cells(self, place: Place, count: usize) -> Span<'static> {
        Span::styled(
            if self.colour { '▆' } else { glyph(place) }.to_string().repeat(count),
            self.place(place),
        )
    }

    /// Where the accesses of `op` were served, in exactly `width` cells.
    pub fn bar(self, tally: &Tally, op: Op, width: usize) -> Vec<Span<'static>> {
        let places: Vec<_> = bar::cells(tally, op, width).collect();
        let runs = places.chunk_by(PartialEq::eq).map(|run| self.cells(run[0], run.len()));
        runs.chain([" ".repeat(width - places.len()).into()]).collect()
    }
}

/// One character for each figure, as high as its share of `most`. Only 0 is blank.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 0 to 8")]
pub fn sparkline(figures: &[f32], most: f32) -> String {
    const HEIGHTS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    figures.iter().map(|figure| HEIGHTS[((figure / most * 8.0).ceil() as usize).min(8)]).collect()
}
