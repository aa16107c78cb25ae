//! A bar that shows where a row's accesses were served.

use memsrc_common::Op;

use crate::profile::{Place, Tally};

/// The place of each of a bar's `width` cells, nearest first. Empty without accesses of `op`.
pub fn cells(tally: &Tally, op: Op, width: usize) -> impl Iterator<Item = Place> {
    let all = u128::from(tally.accesses(op));
    let (mut so_far, mut drawn) = (0, 0);
    let cells = Place::ALL.map(|place| {
        so_far += u128::from(tally.accesses_at(op, place.holds()));
        let end = (so_far * width as u128 + all / 2).checked_div(all).unwrap_or(0);
        let end = usize::try_from(end).unwrap_or(width);
        std::iter::repeat_n(place, end - std::mem::replace(&mut drawn, end))
    });
    cells.into_iter().flatten()
}

/// Denser is farther, so that a bar reads without colour.
pub const fn glyph(place: Place) -> char {
    match place {
        Place::L1 => '·',
        Place::Lfb => '~',
        Place::L2 | Place::L3 | Place::Peer => '░',
        Place::Dram | Place::L3Miss => '▓',
        Place::Remote | Place::Cxl | Place::Io => '█',
        Place::Other => '?',
    }
}

pub const fn place_name(place: Place) -> &'static str {
    match place {
        Place::L1 => "L1",
        Place::Lfb => "LFB",
        Place::L2 => "L2",
        Place::L3 => "L3",
        Place::Peer => "peer",
        Place::Dram => "DRAM",
        Place::Remote => "remote",
        Place::Cxl => "CXL",
        Place::Io => "I/O",
        Place::L3Miss => "past L3",
        Place::Other => "other",
    }
}
