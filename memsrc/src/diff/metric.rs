//! The figures that are compared.

use memsrc_common::{Level, Op};

use super::estimate::{Estimate, FEWEST_SAMPLES, Weights};
use crate::profile::{Run, Source, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Faults,
    FaultRate,
    WaitPerLoad,
    /// Of the loads that missed L1. It also rises when L2 hits become L1 hits.
    Latency,
    Hitm,
    /// Stands in for the wait where there is no latency.
    L1Misses,
    /// The share that no cache served.
    Memory,
    /// The share that came from beyond this node's DRAM.
    Far,
    Level(Level),
}

impl Metric {
    /// Those that both runs have.
    pub fn all(runs: [&Run; 2], totals: [&Tally; 2]) -> Vec<Self> {
        let op = runs[0].sampling.main_op();
        let both = |holds: &dyn Fn(&Run) -> bool| runs.into_iter().all(holds);
        let seen = |metric: &Self| {
            totals.iter().any(|total| total.accesses_at(op, |level| metric.covers(level)) > 0)
        };
        let waits = totals.iter().all(|total| total.wait() > 0);
        // A command does the same work each time; anything else is sampled for some time.
        let timed =
            both(&|run| run.seconds().is_some()) && !both(&|run| run.scope.command.is_some());
        let counted = op == Op::Fault && both(&|run| run.lost.overrun == 0);
        let headline = [
            (Self::Faults, counted && !timed),
            (Self::FaultRate, counted && timed),
            (Self::WaitPerLoad, waits),
            (Self::Latency, waits),
            (
                Self::L1Misses,
                op != Op::Fault && !waits && runs[0].sampling.source != Source::Counters,
            ),
            (Self::Hitm, both(&|run| run.sampling.reported.hitm)),
            (Self::Memory, op != Op::Fault && seen(&Self::Memory)),
            (Self::Far, seen(&Self::Far)),
        ];
        let levels = Level::ALL.iter().copied().map(Self::Level).filter(seen);
        headline
            .into_iter()
            .filter_map(|(metric, has)| has.then_some(metric))
            .chain(levels)
            .collect()
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Faults => "faults",
            Self::FaultRate => "faults_per_s",
            Self::WaitPerLoad => "wait_per_load",
            Self::Latency => "latency",
            Self::Hitm => "hitm",
            Self::L1Misses => "past_l1",
            Self::Memory => "past_caches",
            Self::Far => "far",
            Self::Level(level) => level.name(),
        }
    }

    pub const fn is_share(self) -> bool {
        matches!(self, Self::Hitm | Self::L1Misses | Self::Memory | Self::Far | Self::Level(_))
    }

    /// Whether more of it is always worse. One level's share also grows when a worse one shrinks.
    pub const fn is_cost(self) -> bool {
        !matches!(self, Self::Latency | Self::Level(_))
    }

    fn covers(self, level: Level) -> bool {
        use Level::{Cxl, Dram, Io, L3Miss, Pmem, RemoteCache, RemoteDram, Uncached};
        match self {
            Self::L1Misses => level.missed_l1(),
            Self::Memory => {
                matches!(level, Dram | RemoteDram | Pmem | Cxl | Io | Uncached | L3Miss)
            }
            Self::Far => matches!(level, RemoteCache | RemoteDram | Pmem | Cxl | Io),
            _ => self == Self::Level(level),
        }
    }

    /// `None` where there are too few samples.
    pub fn estimate(self, tally: &Tally, run: &Run) -> Option<Estimate> {
        let op = run.sampling.main_op();
        let levels = tally.levels().filter(|&(done, ..)| done == op);
        let weights = |keep: &dyn Fn(Level) -> bool| {
            let kept = levels.clone().filter(|&(_, level, _)| keep(level));
            kept.fold(Weights { sum: 0.0, squares: 0.0 }, |sum, (.., counts)| Weights {
                sum: sum.sum + counts.accesses as f64,
                squares: sum.squares + counts.period_squares,
            })
        };
        let (levels, whole) = (levels.clone().map(|(.., counts)| counts), weights(&|_| true));
        let samples = levels.clone().map(|counts| counts.samples).sum::<u64>();
        // A low count is as telling as a high one.
        let fewest =
            if matches!(self, Self::Faults | Self::FaultRate) { 1 } else { FEWEST_SAMPLES };
        if samples < fewest || whole.sum == 0.0 {
            return None;
        }
        match self {
            Self::Faults => Some(Estimate::Count { weights: whole, per: 1.0 }),
            Self::FaultRate => Some(Estimate::Count { weights: whole, per: run.seconds()? }),
            Self::WaitPerLoad => Estimate::wait_per_access(&levels),
            Self::Latency => Some(tally.waiting_latency())
                .filter(|latency| latency.samples() >= FEWEST_SAMPLES)
                .and_then(|latency| Estimate::latency(&latency)),
            Self::Hitm => {
                let levels = levels.filter(|counts| counts.hitm > 0 && counts.accesses > 0);
                let sum = levels.clone().map(|counts| counts.hitm_accesses as f64).sum();
                let squares = levels
                    .map(|counts| counts.hitm_accesses as f64 * Weights::of(counts).typical())
                    .sum();
                Some(Estimate::Share { part: Weights { sum, squares }, whole })
            }
            Self::L1Misses | Self::Memory | Self::Far | Self::Level(_) => {
                Some(Estimate::Share { part: weights(&|level| self.covers(level)), whole })
            }
        }
    }
}
