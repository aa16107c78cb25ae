//! Counters by cgroup that only ever grow, for a bounded number of cgroups.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use memsrc_common::{Level, Op};

use crate::{
    profile::{Cgroup, Counts, Profile, Tally},
    text::harmless,
};

/// The highest latency of each bucket but the last: two to each power of two.
pub const BOUNDS: [u64; 23] = {
    let mut bounds = [0; 23];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = ((8 + 4 * (index as u64 % 2)) << (index / 2)) - 1;
        index += 1;
    }
    bounds
};

/// At the cap, dead cgroups make way for live ones once every scraper has had its turn.
const GRACE_WHEN_FULL: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub most_cgroups: usize,
    /// How long a series outlives its cgroup.
    pub grace: Duration,
    pub histograms_by_cgroup: bool,
}

/// A cgroup's labels as they are exported. Those that do not apply are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(pub Vec<(&'static str, String)>);

impl Labels {
    /// A cgroup without a path has none.
    pub fn of(cgroup: &Cgroup) -> Option<Self> {
        let names = cgroup.names.borrow();
        let pod = names.pod.as_deref();
        let labels = [
            ("cgroup", Some(cgroup.path.as_deref()?)),
            ("container", names.container.as_ref().map(|container| container.name())),
            ("pod", pod.map(crate::profile::Pod::name)),
            ("namespace", pod.and_then(|pod| pod.namespace.as_deref())),
        ];
        Some(Self(
            labels
                .into_iter()
                .filter_map(|(name, value)| Some((name, harmless(value?).into_owned())))
                .collect(),
        ))
    }

    /// No path can be mistaken for it, since those start with `/`.
    fn other() -> Self {
        Self(vec![("cgroup", "other".into())])
    }
}

/// Wide enough for centuries: a large machine's accesses fill 64 bits in three months.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub samples: u128,
    pub accesses: u128,
    pub wait: u128,
    pub hitm: u128,
    pub peer: u128,
    pub tlb_miss: u128,
    pub locked: u128,
}

impl Sums {
    fn add(&mut self, counts: &Counts) {
        self.samples += u128::from(counts.samples);
        self.accesses += u128::from(counts.accesses);
        self.wait += counts.wait;
        self.hitm += u128::from(counts.hitm);
        self.peer += u128::from(counts.peer);
        self.tlb_miss += u128::from(counts.tlb_miss);
        self.locked += u128::from(counts.locked);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub sum: u128,
    /// The samples up to each of [`BOUNDS`] and above the one before, then the rest.
    pub buckets: [u64; BOUNDS.len() + 1],
}

/// The latency of loads, by level.
#[derive(Debug, Default)]
pub struct Histograms(pub BTreeMap<Level, Box<Histogram>>);

impl Histograms {
    fn add(&mut self, tally: &Tally) {
        for (_, level, counts) in
            tally.levels().filter(|(op, _, counts)| *op == Op::Load && counts.latency.sum > 0)
        {
            let histogram = self.0.entry(level).or_default();
            histogram.sum += u128::from(counts.latency.sum);
            for (bucket, samples) in counts.latency.buckets() {
                histogram.buckets
                    [BOUNDS.partition_point(|&bound| bound < bucket.cycles().start)] += samples;
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Series {
    pub levels: Vec<((Op, Level), Sums)>,
    pub histograms: Histograms,
    /// The id of the cgroup that last had these labels, and when it was last known to.
    last_seen: Option<(u64, Instant)>,
    /// A scrape has had its latest values.
    scraped: bool,
}

#[derive(Debug)]
pub struct Store {
    pub retention: Retention,
    /// `other` is always among them.
    pub cgroups: BTreeMap<Labels, Series>,
    /// Of the whole machine, unless each cgroup has its own.
    pub histograms: Histograms,
    /// Samples that went to `other` because the kernel's tables were full.
    pub overflowed: u128,
    /// And because their cgroup was over the cap or had no path.
    pub folded: u128,
}

impl Store {
    pub fn new(retention: Retention) -> Self {
        let cgroups = [(Labels::other(), Series::default())].into();
        Self { retention, cgroups, histograms: Histograms::default(), overflowed: 0, folded: 0 }
    }

    pub fn add(&mut self, samples: &Profile, now: Instant) {
        for (owner, tally) in &samples.owners {
            let own =
                owner.cgroup.as_ref().and_then(|cgroup| Some((Labels::of(cgroup)?, cgroup.id)));
            let has_room = |(labels, _): &_| {
                self.cgroups.len() <= self.retention.most_cgroups
                    || self.cgroups.contains_key(labels)
            };
            if let Some((labels, id)) = own.filter(has_room) {
                self.count(labels, tally).last_seen = Some((id, now));
            } else {
                self.folded += u128::from(tally.samples());
                self.count(Labels::other(), tally);
            }
        }
        self.overflowed += u128::from(samples.other.samples());
        self.count(Labels::other(), &samples.other);
    }

    fn count(&mut self, labels: Labels, tally: &Tally) -> &mut Series {
        let series = self.cgroups.entry(labels).or_default();
        series.scraped = false;
        for (op, level, counts) in tally.levels() {
            crate::profile::entry(&mut series.levels, (op, level)).add(counts);
        }
        if self.retention.histograms_by_cgroup {
            &mut series.histograms
        } else {
            &mut self.histograms
        }
        .add(tally);
        series
    }

    /// Notes which series still have their cgroup. `labels_now` gives the labels of one that
    /// exists, which change when its name comes late.
    pub fn see(&mut self, now: Instant, labels_now: impl Fn(u64) -> Option<Labels>) {
        for (labels, series) in &mut self.cgroups {
            if let Some((id, seen)) = &mut series.last_seen
                && *seen != now
                && labels_now(*id).as_ref() == Some(labels)
            {
                *seen = now;
            }
        }
    }

    /// Drops the series whose grace is over. Doing so only here means that each was scraped with
    /// its last value, and is missing from a scrape before it can start again from zero.
    pub fn begin_scrape(&mut self, now: Instant) {
        let Retention { most_cgroups, grace, .. } = self.retention;
        let grace =
            if self.cgroups.len() > most_cgroups { grace.min(GRACE_WHEN_FULL) } else { grace };
        self.cgroups.retain(|_, series| {
            let is_over = series.last_seen.is_some_and(|(_, seen)| now - seen > grace);
            !(std::mem::replace(&mut series.scraped, true) && is_over)
        });
    }
}
