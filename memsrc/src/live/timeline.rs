//! What the live screen remembers: the last interval, the whole run, and recent history.

use std::{rc::Rc, time::Duration};

use memsrc_common::Op;
use rustc_hash::FxHashMap;

use crate::profile::{Owner, Profile, Run, Tally};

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

/// A figure for each of the last intervals, by the interval's number.
#[derive(Clone)]
pub struct History(Box<[f32; HISTORY]>);

impl Default for History {
    fn default() -> Self {
        Self(Box::new([0.0; HISTORY]))
    }
}

impl History {
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(sum, figure)| *sum += figure);
    }

    /// The figures once there have been `intervals`, oldest first.
    pub fn figures(&self, intervals: usize) -> Vec<f32> {
        (intervals.saturating_sub(HISTORY)..intervals)
            .map(|interval| self.0[interval % HISTORY])
            .collect()
    }
}

#[derive(Clone, Default)]
struct Record {
    last: Option<Rc<Tally>>,
    whole: Rc<Tally>,
    history: History,
    /// The last interval in which it had samples.
    active: usize,
}

#[derive(Clone)]
pub struct Timeline {
    pub run: Run,
    pub intervals: usize,
    /// The length of the last interval.
    pub interval: Duration,
    /// memsrc's share of one CPU in it.
    pub own_cpu: f64,
    records: FxHashMap<Owner, Record>,
    /// For each [`Span`].
    overflow: [Tally; 2],
    totals: [Tally; 2],
}

impl Timeline {
    pub fn new(run: Run) -> Self {
        let (interval, records, overflow, totals) = Default::default();
        Self { run, intervals: 0, interval, own_cpu: 0.0, records, overflow, totals }
    }

    pub fn advance(&mut self, samples: Profile, run: Run, own_cpu: Duration) {
        self.interval =
            run.duration.saturating_sub(self.run.duration).max(Duration::from_millis(1));
        self.own_cpu = own_cpu.div_duration_f64(self.interval);
        self.run = run;
        let slot = self.intervals % HISTORY;
        for record in self.records.values_mut() {
            record.last = None;
            record.history.0[slot] = 0.0;
        }
        let mut total = samples.overflow.clone();
        let op = self.run.sampling.main_op();
        for (owner, tally) in samples.owners {
            total.merge(&tally);
            let record = self.records.entry(owner).or_default();
            Rc::make_mut(&mut record.whole).merge(&tally);
            let figure =
                if op == Op::Load { tally.wait() as f32 } else { tally.accesses(op) as f32 };
            record.history.0[slot] = figure / self.interval.as_secs_f32();
            (record.last, record.active) = (Some(tally), self.intervals);
        }
        for ([last, whole], new) in
            [(&mut self.overflow, samples.overflow), (&mut self.totals, total)]
        {
            whole.merge(&new);
            *last = new;
        }
        if self.records.len() > MOST_OWNERS {
            self.fold_idle();
        }
        self.intervals += 1;
    }

    /// Folds the half that has been idle for longest: into cgroups while those are few, and the
    /// oldest of all into the `other` row.
    fn fold_idle(&mut self) {
        let mut ages: Vec<_> = self.records.values().map(|record| record.active).collect();
        let median = *ages.select_nth_unstable(self.records.len() / 2).1;
        let is_idle =
            |_: &Owner, record: &mut Record| record.active <= median && record.last.is_none();
        let mut idle: Vec<_> = self.records.extract_if(is_idle).collect();
        idle.sort_unstable_by_key(|(_, record)| std::cmp::Reverse(record.active));
        let room = self.records.len() + MOST_OWNERS / 4;
        for (owner, record) in idle {
            let heir = Owner { process: None, tid: None, thread_name: None, ..owner };
            if self.records.len() >= room && !self.records.contains_key(&heir) {
                self.overflow[Span::Whole as usize].merge(&record.whole);
                continue;
            }
            let heir = self.records.entry(heir).or_default();
            Rc::make_mut(&mut heir.whole).merge(&record.whole);
            heir.history.add(&record.history);
            heir.active = heir.active.max(record.active);
        }
    }

    pub fn tallies(&self, span: Span) -> impl Iterator<Item = (&Owner, &Rc<Tally>)> {
        self.records.iter().filter_map(move |(owner, record)| match span {
            Span::Last => Some((owner, record.last.as_ref()?)),
            Span::Whole => Some((owner, &record.whole)),
        })
    }

    pub fn histories(&self) -> impl Iterator<Item = (&Owner, &History)> {
        self.records.iter().map(|(owner, record)| (owner, &record.history))
    }

    pub fn overflow(&self, span: Span) -> &Tally {
        &self.overflow[span as usize]
    }

    pub fn total(&self, span: Span) -> &Tally {
        &self.totals[span as usize]
    }
}
