//! What the live screen remembers: the last interval, the whole run, and recent history.

use std::{rc::Rc, time::Duration};

use crate::profile::{ByOwner, Owner, Run, Sink, Tally};

/// The intervals that a history holds.
pub const HISTORY: usize = 120;
/// Past this many threads, the longest idle are folded into their cgroups. That bounds memory
/// however long the screen stays open.
const MOST_OWNERS: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    Last,
    Whole,
}

/// A figure for each of the last intervals, by the interval's number. Each is the top half of an
/// `f32`, which is exact enough for eight heights.
#[derive(Clone)]
pub struct History {
    figures: [u16; HISTORY],
    /// The interval after the last one that was set. From there on, all figures are 0.
    end: usize,
}

impl Default for History {
    fn default() -> Self {
        Self { figures: [0; HISTORY], end: 0 }
    }
}

impl History {
    fn get(&self, interval: usize) -> f32 {
        let is_kept = (self.end.saturating_sub(HISTORY)..self.end).contains(&interval);
        if is_kept {
            f32::from_bits(u32::from(self.figures[interval % HISTORY]) << 16)
        } else {
            0.0
        }
    }

    /// Whether all figures are 0 once there have been `intervals`.
    pub fn is_over(&self, intervals: usize) -> bool {
        self.end + HISTORY <= intervals
    }

    fn set(&mut self, interval: usize, figure: f32) {
        for skipped in (self.end..interval).take(HISTORY) {
            self.figures[skipped % HISTORY] = 0;
        }
        self.figures[interval % HISTORY] = (figure.to_bits() >> 16) as u16;
        self.end = self.end.max(interval + 1);
    }

    fn merge(&mut self, other: &Self) {
        let end = self.end.max(other.end);
        for interval in end.saturating_sub(HISTORY)..end {
            self.set(interval, self.get(interval) + other.get(interval));
        }
    }

    /// Adds the figures up to `sums`, oldest first, once there have been `intervals`.
    pub fn add_to(&self, sums: &mut Vec<f32>, intervals: usize) {
        let kept = intervals.saturating_sub(HISTORY)..intervals;
        sums.resize(kept.len(), 0.0);
        sums.iter_mut().zip(kept).for_each(|(sum, interval)| *sum += self.get(interval));
    }
}

#[derive(Clone, Default)]
pub struct Record {
    /// The interval under way. It trades places with `last`, which spares an allocation.
    next: Tally,
    last: Rc<Tally>,
    whole: Rc<Tally>,
    /// Boxed, since a list that doubles would hold twice what it needs.
    pub history: Box<History>,
}

impl Record {
    pub fn tally(&self, span: Span) -> &Rc<Tally> {
        if span == Span::Last { &self.last } else { &self.whole }
    }

    /// Ends an interval.
    fn advance(&mut self) {
        std::mem::swap(Rc::make_mut(&mut self.last), &mut self.next);
        self.next.clear();
        if !self.last.is_empty() {
            Rc::make_mut(&mut self.whole).merge(&self.last);
        }
    }
}

#[derive(Clone)]
pub struct Timeline {
    pub run: Run,
    pub intervals: usize,
    /// The length of the last interval.
    pub interval: Duration,
    /// memsrc's share of one CPU in it.
    pub own_cpu: f64,
    pub folds: usize,
    records: ByOwner<Record>,
    /// The record after the one that last got samples.
    expected: usize,
    /// The samples without an owner.
    overflow: Record,
    total: Record,
}

impl Timeline {
    pub fn new(run: Run) -> Self {
        let (interval, records, overflow, total) = Default::default();
        Self {
            run,
            intervals: 0,
            folds: 0,
            expected: 0,
            interval,
            own_cpu: 0.0,
            records,
            overflow,
            total,
        }
    }

    pub fn advance(&mut self, run: Run, own_cpu: Duration) {
        self.interval =
            run.duration.saturating_sub(self.run.duration).max(Duration::from_millis(1));
        self.own_cpu = own_cpu.div_duration_f64(self.interval);
        self.run = run;
        let op = self.run.sampling.main_op();
        let total = &mut self.total.next;
        for record in self.records.values_mut().chain([&mut self.overflow]) {
            record.advance();
            let tally = &record.last;
            if tally.is_empty() {
                continue;
            }
            total.merge(tally);
            let figure = if self.run.sampling.has_latency() {
                tally.wait() as f32
            } else {
                tally.accesses(op) as f32
            };
            record.history.set(self.intervals, figure / self.interval.as_secs_f32());
        }
        self.total.advance();
        if self.records.len() > MOST_OWNERS {
            self.fold_idle();
            self.folds += 1;
        }
        self.intervals += 1;
    }

    /// Folds the half that has been idle for longest: into cgroups while those are few, and the
    /// oldest of all into the `other` row.
    fn fold_idle(&mut self) {
        let mut ages: Vec<_> = self.records.values().map(|record| record.history.end).collect();
        let median = *ages.select_nth_unstable(self.records.len() / 2).1;
        let is_idle =
            |_: &Owner, record: &mut Record| record.history.end <= median && record.last.is_empty();
        let mut idle: Vec<_> = self.records.extract_if(.., is_idle).collect();
        idle.sort_unstable_by_key(|(_, record)| std::cmp::Reverse(record.history.end));
        let room = self.records.len() + MOST_OWNERS / 4;
        for (owner, record) in idle {
            let heir = Owner { process: None, tid: None, thread_name: None, ..owner };
            if self.records.len() >= room && !self.records.contains_key(&heir) {
                Rc::make_mut(&mut self.overflow.whole).merge(&record.whole);
                continue;
            }
            let heir = self.records.entry(heir).or_default();
            Rc::make_mut(&mut heir.whole).merge(&record.whole);
            heir.history.merge(&record.history);
        }
    }

    /// New ones come last, and the order changes only with `folds`.
    pub fn records(&self) -> impl Iterator<Item = (&Owner, &Record)> {
        self.records.iter()
    }

    pub fn overflow(&self, span: Span) -> &Tally {
        self.overflow.tally(span)
    }

    pub fn total(&self, span: Span) -> &Tally {
        self.total.tally(span)
    }
}

impl Sink for Timeline {
    fn tally_mut(&mut self, owner: Option<Owner>) -> &mut Tally {
        let Some(owner) = owner else { return &mut self.overflow.next };
        // Owners come in the same order each time, so the lookup can mostly be guessed.
        let index =
            if self.records.get_index(self.expected).is_some_and(|(known, _)| *known == owner) {
                self.expected
            } else {
                let entry = self.records.entry(owner);
                let index = entry.index();
                entry.or_default();
                index
            };
        self.expected = index + 1;
        &mut self.records[index].next
    }
}
