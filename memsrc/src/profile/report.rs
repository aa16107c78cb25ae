//! A profile made ready to show: grouped, ranked and cut to length.

use std::{cmp::Reverse, rc::Rc};

use memsrc_common::{Level, Op};

use super::{Key, Owner, Place, Profile, Run, Sampling, Tally};
use crate::error::{Kind, Result};

/// What ranks the rows, largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// Time spent waiting for loads; accesses where there is no latency
    Wait,
    /// Estimated number of loads; of stores with -t store
    Accesses,
    /// Number of samples
    Samples,
    /// Mean latency of the loads that missed L1
    Latency,
    /// Their 99th percentile
    P99,
    /// Samples that found their line modified in another cache
    Hitm,
    /// Accesses to memory on the same node
    Dram,
    /// Accesses to memory on another node
    Remote,
}

impl Sort {
    /// Refuses a figure that the samples do not have.
    pub fn check(self, sampling: &Sampling) -> Result<()> {
        let missing = match self {
            Self::Latency | Self::P99 if !sampling.has_latency() => "load latency",
            Self::Dram | Self::Remote if sampling.main_op() == Op::Event => "levels",
            Self::Hitm if !sampling.reported.hitm => "HITM",
            _ => return Ok(()),
        };
        Err(Kind::Unsupported
            .because(format!("these samples have no {missing} to sort by"))
            .remedy("Leave out --sort."))
    }

    /// The figure to rank by, then those that break ties.
    fn rank(self, tally: &Tally, op: Op) -> [f64; 3] {
        let figure = match self {
            Self::Wait | Self::Accesses if op == Op::Event => {
                tally.accesses_at(op, |index| index == Level::ALL[0]) as f64
            }
            Self::Wait => tally.wait() as f64,
            Self::Accesses => tally.accesses(op) as f64,
            Self::Samples => tally.samples() as f64,
            Self::Latency => tally.waiting_latency().mean().unwrap_or_default(),
            Self::P99 => tally.waiting_latency().p99().unwrap_or_default() as f64,
            Self::Hitm => tally.sum(|counts| counts.hitm) as f64,
            Self::Dram => tally.accesses_at(op, Place::Dram.holds()) as f64,
            Self::Remote => tally.accesses_at(op, Place::Remote.holds()) as f64,
        };
        [figure, tally.wait() as f64, tally.accesses(op) as f64]
    }
}

#[derive(Debug)]
pub struct Row {
    /// `None` for the last row, which holds what did not fit the kernel's tables or the limit.
    pub owner: Option<Owner>,
    pub tally: Rc<Tally>,
}

#[derive(Debug)]
pub struct Report {
    pub run: Run,
    pub by: Vec<Key>,
    pub sort: Sort,
    pub rows: Vec<Row>,
    /// The sum of the rows.
    pub total: Tally,
    /// How many rows the limit moved into the last one.
    pub cut: usize,
    /// How many samples are in the last row because the kernel's tables were full.
    pub overflowed: u64,
}

impl Report {
    pub fn new(run: Run, profile: &Profile, by: &[Key], sort: Sort, limit: Option<usize>) -> Self {
        let (mut regrouped, mut groups) = (Profile::default(), profile);
        if by.contains(&Key::Mapping)
            || profile.owners.keys().any(|owner| owner.under(by) != *owner)
        {
            for (owner, tally) in &profile.owners {
                regrouped.add(owner.under(by), tally);
            }
            if by.contains(&Key::Mapping) {
                regrouped.join_growing_mappings();
            }
            groups = &regrouped;
        }
        let report = Self::of_groups(run, groups.owners.iter(), &profile.other, by, sort, limit);
        Self { overflowed: report.overflowed - profile.unlisted, ..report }
    }

    /// From owners that have only the parts that `by` names.
    pub fn of_groups<'a>(
        run: Run,
        groups: impl Iterator<Item = (&'a Owner, &'a Rc<Tally>)>,
        overflow: &Tally,
        by: &[Key],
        sort: Sort,
        limit: Option<usize>,
    ) -> Self {
        let op = run.sampling.main_op();
        let mut total = overflow.clone();
        let rank = |(owner, tally): (&'a Owner, &'a Rc<Tally>)| {
            total.merge(tally);
            (
                Reverse(sort.rank(tally, op).map(f64::to_bits)),
                owner.process.map(|process| process.pid),
                owner,
                tally,
            )
        };
        let mut ranked: Vec<_> = groups.map(rank).collect();
        // Stacks are many, and shown in an order of their own.
        if limit.is_some() || !by.contains(&Key::Stack) {
            // The bits of figures that are not negative order as the figures do.
            ranked.sort_unstable_by(|a, b| {
                a.0.cmp(&b.0).then(a.1.cmp(&b.1)).then_with(|| a.2.cmp(b.2))
            });
        }
        let cut = ranked.split_off(limit.unwrap_or(usize::MAX).min(ranked.len()));
        let overflowed = overflow.samples();
        let mut other = overflow.clone();
        for (.., tally) in &cut {
            other.merge(tally);
        }
        let rows = ranked
            .into_iter()
            .map(|(.., owner, tally)| Row { owner: Some(owner.clone()), tally: tally.clone() });
        let other = (!other.is_empty()).then_some(Row { owner: None, tally: other.into() });
        let rows = rows.chain(other).collect();
        Self { run, by: by.into(), sort, rows, total, cut: cut.len(), overflowed }
    }
}
