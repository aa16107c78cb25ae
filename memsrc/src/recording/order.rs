//! Puts changes in their place among the accesses.
//!
//! perf copies one CPU's ring after another, so a sample can come before the fork that names it.
//! Accesses need no order among themselves, so nothing is sorted: batches wait until no earlier
//! change can come, and are then cut at the times of the changes.

use std::collections::BTreeMap;

use super::parser::{Access, Batch};
use crate::tasks::Change;

/// How much may wait in a file without rounds, which are perf's promise of order, and in one with.
const MOST_WITHOUT_ROUNDS: usize = 1 << 18;
const MOST_WITH_ROUNDS: usize = 1 << 23;

pub trait Consumer {
    fn change(&mut self, time: u64, change: Change);
    fn accesses(&mut self, accesses: &[Access], frames: &[u64]);
}

/// A time, and the order of arrival.
type Place = (u64, u64);

#[derive(Default)]
pub struct Order {
    /// Each with how many of its accesses are gone, by the time of the next.
    batches: BTreeMap<Place, (Batch, usize)>,
    changes: BTreeMap<Place, Change>,
    arrivals: u64,
    held: usize,
    latest: u64,
    /// The latest time when the last round ended. The next round has all up to there.
    round_end: Option<u64>,
    /// The latest access that has been handed on.
    released: u64,
    /// And the latest change.
    applied: u64,
    /// Changes and batches that came after what they should have preceded.
    pub late: u64,
}

impl Order {
    pub fn push(&mut self, mut batch: Batch, consumer: &mut impl Consumer) {
        self.held += batch.accesses.len() + batch.changes.len();
        let Batch { ends_round, awaits_trace, complete_until, .. } = batch;
        for (time, change) in std::mem::take(&mut batch.changes) {
            self.late += u64::from((1..self.released).contains(&time));
            let place = self.place(time, time);
            self.changes.insert(place, change);
        }
        if let (Some(first), Some(last)) = (batch.accesses.first(), batch.accesses.last()) {
            self.late += u64::from(first.fields.time < self.applied);
            let place = self.place(first.fields.time, last.fields.time);
            self.batches.insert(place, (batch, 0));
        }
        if ends_round && let Some(safe) = self.round_end.replace(self.latest) {
            self.release(safe, consumer);
        }
        if let Some(safe) = complete_until {
            self.release(safe, consumer);
        }
        let most = if self.round_end.is_some() || awaits_trace {
            MOST_WITH_ROUNDS
        } else {
            MOST_WITHOUT_ROUNDS
        };
        while self.held > most {
            let batch_end =
                self.batches.values().next().and_then(|(batch, _)| batch.accesses.last());
            let change = self.changes.keys().next().map(|&(time, _)| time);
            let earliest =
                batch_end.map(|access| access.fields.time).into_iter().chain(change).min();
            self.release(earliest.unwrap_or(u64::MAX), consumer);
        }
    }

    fn place(&mut self, first: u64, last: u64) -> Place {
        (self.latest, self.arrivals) = (self.latest.max(last), self.arrivals + 1);
        (first, self.arrivals)
    }

    /// Hands on everything up to and including the time `until`.
    pub fn release(&mut self, until: u64, consumer: &mut impl Consumer) {
        while let Some(next) = self.changes.first_entry().filter(|next| next.key().0 <= until) {
            let ((time, _), change) = next.remove_entry();
            self.release_accesses(|at| at < time, consumer);
            self.applied = self.applied.max(time);
            consumer.change(time, change);
            self.held -= 1;
        }
        self.release_accesses(|at| at <= until, consumer);
    }

    fn release_accesses(&mut self, is_due: impl Fn(u64) -> bool, consumer: &mut impl Consumer) {
        while let Some(next) = self.batches.first_entry().filter(|next| is_due(next.key().0)) {
            let ((_, arrival), (batch, gone)) = next.remove_entry();
            let accesses = &batch.accesses;
            let end = gone + accesses[gone..].partition_point(|access| is_due(access.fields.time));
            consumer.accesses(&accesses[gone..end], &batch.frames);
            self.held -= end - gone;
            self.released = self.released.max(accesses[end - 1].fields.time);
            if let Some(next) = accesses.get(end) {
                self.batches.insert((next.fields.time, arrival), (batch, end));
            }
        }
    }
}
