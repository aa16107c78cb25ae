//! The cells that hold a row's figures.

use memsrc_common::Op;

use super::Column;
use crate::{
    number::{self, NOT_AVAILABLE},
    profile::{Place, Report, Sampling, Source, Tally},
    views::bar::{self, glyph},
};

/// With fewer samples than this, a share is off by more than ten points one time in twenty.
pub const TRUSTED_SAMPLES: u64 = 100;
const BAR_WIDTH: usize = 10;

impl Column {
    pub(super) fn figure(self, report: &Report, tally: &Tally) -> Option<String> {
        let sampling = &report.run.sampling;
        let op = sampling.main_op();
        let of_total = |figure: &dyn Fn(&Tally) -> f64| {
            number::percent(number::share(figure(tally), figure(&report.total)))
        };
        Some(match self {
            Self::Pid
            | Self::Tid
            | Self::Name
            | Self::Cgroup
            | Self::Container { .. }
            | Self::Pod
            | Self::Cpu
            | Self::Node
            | Self::Symbol
            | Self::Binary
            | Self::Line
            | Self::Function
            | Self::Mapping
            | Self::Object => return None,
            Self::TlbMisses if sampling.reported.tlb => {
                let counts = tally.counts(|done, _| done == op);
                number::percent(number::share(counts.tlb_miss as f64, counts.samples as f64))
            }
            Self::PageSize => page_size(tally),
            Self::Event(event) => number::count(tally.accesses_at(op, |index| index == event)),
            Self::WaitShare => of_total(&|tally| tally.wait() as f64),
            Self::AccessShare => of_total(&|tally| tally.accesses(op) as f64),
            Self::Accesses => number::count(tally.accesses(op)),
            Self::Bar => bar::cells(tally, op, BAR_WIDTH).map(glyph).collect(),
            Self::Share(place) => number::percent(tally.share_at(op, place.holds())),
            // Where the kernel does not give a page's node, no minor fault is known to be local.
            Self::Faults(Place::Dram) if nodes_are_unknown(report) => NOT_AVAILABLE.into(),
            Self::Faults(place) => number::count(tally.accesses_at(op, place.holds())),
            Self::Mean => number::cycles(tally.waiting_latency().mean()),
            Self::P99 => number::cycles(tally.waiting_latency().p99().map(|p99| p99 as f64)),
            Self::Hitm if sampling.reported.hitm => number::count(tally.sum(|counts| counts.hitm)),
            Self::Hitm | Self::TlbMisses => NOT_AVAILABLE.into(),
            Self::Samples if is_rough(tally, sampling) => format!("~{}", tally.samples()),
            Self::Samples => number::count(tally.samples()),
        })
    }
}

fn page_size(tally: &Tally) -> String {
    let all: u64 = tally.pages().iter().map(|(_, samples)| samples).sum();
    match tally.pages().iter().max_by_key(|(_, samples)| samples) {
        None => NOT_AVAILABLE.into(),
        Some(&(size, samples)) if samples == all => number::bytes(size),
        Some(&(size, samples)) => format!(
            "{}% {}",
            number::percent(number::share(samples as f64, all as f64)),
            number::bytes(size)
        ),
    }
}

/// Whether there are too few samples to trust.
pub fn is_rough(tally: &Tally, sampling: &Sampling) -> bool {
    tally.samples() < TRUSTED_SAMPLES && !sampling.is_exact()
}

fn nodes_are_unknown(report: &Report) -> bool {
    let faults = |place: Place| report.total.accesses_at(Op::Fault, place.holds());
    report.run.sampling.source == Source::Faults
        && faults(Place::Other) > 0
        && faults(Place::Dram) + faults(Place::Remote) == 0
}
