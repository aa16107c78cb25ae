//! The ways to show a report. Views know only the model.

pub mod bar;
pub mod columns;
mod csv;
pub mod decode;
pub mod diff;
pub mod fields;
pub mod grid;
mod json;
pub mod lines;
mod pprof;
mod stacks;
pub mod summary;
mod table;
#[cfg(test)]
pub mod tests;

use std::io::{self, Write};

pub use json::write_line as write_json_line;
pub use table::legend;

use crate::profile::Report;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Table,
    /// One document
    Json,
    /// A line for each row, operation and level
    Csv,
    /// Call stacks, one a line
    Folded,
    /// Those as a flame graph
    Svg,
    /// Those for pprof
    Pprof,
}

impl Format {
    pub fn has_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Svg | Self::Pprof)
    }

    /// `width` is the number of columns that a table may take.
    pub fn write(self, report: &Report, width: usize, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Table => table::write(report, width, out),
            Self::Json => json::write(report, out),
            Self::Csv => csv::write(report, out),
            Self::Folded => stacks::write_folded(report, out),
            Self::Svg => stacks::write_svg(report, out),
            Self::Pprof => pprof::write(report, out),
        }
    }
}
