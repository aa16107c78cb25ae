//! The sums of one row, by operation and level.

use memsrc_common::{
    Level, Op,
    latency::Bucket,
    sample::{Class, Counters, Sharing, waits},
};

/// Below this many samples the 99th percentile would be the maximum.
const SAMPLES_FOR_P99: u64 = 100;

/// The latencies of the samples that carry one, in cycles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub sum: u64,
    /// Samples in each bucket that has any, in order.
    buckets: Vec<(Bucket, u64)>,
}

impl Latency {
    pub fn new(sum: u64, buckets: impl IntoIterator<Item = (Bucket, u64)>) -> Self {
        let mut latency = Self { sum, buckets: Vec::new() };
        for (bucket, samples) in buckets.into_iter().filter(|&(_, samples)| samples > 0) {
            *entry(&mut latency.buckets, bucket) += samples;
        }
        latency
    }

    pub fn add(&mut self, bucket: Bucket, counters: &Counters) {
        if bucket != Bucket::NONE {
            self.sum += counters.latency;
            *entry(&mut self.buckets, bucket) += counters.samples;
        }
    }

    pub fn buckets(&self) -> &[(Bucket, u64)] {
        &self.buckets
    }

    pub fn samples(&self) -> u64 {
        self.buckets.iter().map(|(_, samples)| samples).sum()
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.buckets.is_empty()).then(|| self.sum as f64 / self.samples() as f64)
    }

    pub fn p50(&self) -> Option<u64> {
        self.percentile(50)
    }

    pub fn p99(&self) -> Option<u64> {
        self.percentile(99).filter(|_| self.samples() >= SAMPLES_FOR_P99)
    }

    fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.samples() * percent).div_ceil(100);
        let mut seen = 0;
        let (bucket, _) = self.buckets.iter().find(|(_, samples)| {
            seen += samples;
            seen >= rank
        })?;
        Some(bucket.typical())
    }

    fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        for &(bucket, samples) in &other.buckets {
            *entry(&mut self.buckets, bucket) += samples;
        }
    }
}

/// Sums over some samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub samples: u64,
    /// The sum of their periods.
    pub accesses: u64,
    pub period_squares: f64,
    /// Period times latency over the loads that missed L1. A large machine fills 64 bits in days.
    pub wait: u128,
    pub latency: Latency,
    pub hitm: u64,
    pub hitm_accesses: u64,
    pub peer: u64,
    pub tlb_miss: u64,
    pub locked: u64,
}

impl Counts {
    fn add(&mut self, class: Class, counters: &Counters) {
        self.samples += counters.samples;
        self.accesses += counters.accesses;
        self.period_squares += class.period_squares(counters);
        self.wait += u128::from(class.wait(counters));
        self.tlb_miss += counters.tlb_miss;
        self.locked += counters.locked;
        self.latency.add(class.bucket, counters);
        match class.sharing {
            Sharing::Hitm => {
                self.hitm += counters.samples;
                self.hitm_accesses += counters.accesses;
            }
            Sharing::Peer => self.peer += counters.samples,
            Sharing::Neither => {}
        }
    }

    fn merge(&mut self, other: &Self) {
        self.samples += other.samples;
        self.accesses += other.accesses;
        self.period_squares += other.period_squares;
        self.wait += other.wait;
        self.latency.merge(&other.latency);
        self.hitm += other.hitm;
        self.hitm_accesses += other.hitm_accesses;
        self.peer += other.peer;
        self.tlb_miss += other.tlb_miss;
        self.locked += other.locked;
    }
}

/// [`Counts`] for each operation and level that has samples, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    levels: Vec<((Op, Level), Counts)>,
    /// Samples by the size of their page, where that was asked for and known.
    #[expect(clippy::box_collection, reason = "few of the many tallies have any")]
    pages: Option<Box<Vec<(u64, u64)>>>,
}

impl Tally {
    pub fn add(&mut self, class: Class, counters: &Counters) {
        entry(&mut self.levels, (class.op, class.level)).add(class, counters);
    }

    pub fn add_counts(&mut self, op: Op, level: Level, counts: &Counts) {
        entry(&mut self.levels, (op, level)).merge(counts);
    }

    pub fn retain(&mut self, keep: impl Fn(Op) -> bool) {
        self.levels.retain(|((op, _), _)| keep(*op));
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, counts) in &other.levels {
            entry(&mut self.levels, *key).merge(counts);
        }
        for &(size, samples) in other.pages() {
            self.add_pages(size, samples);
        }
    }

    /// A `size` of 0 is unknown.
    pub fn add_pages(&mut self, size: u64, samples: u64) {
        if size > 0 && samples > 0 {
            *entry(self.pages.get_or_insert_default(), size) += samples;
        }
    }

    /// Each size with its samples, smallest first.
    pub fn pages(&self) -> &[(u64, u64)] {
        self.pages.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn clear(&mut self) {
        self.levels.clear();
        self.pages = None;
    }

    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    pub fn levels(&self) -> impl Iterator<Item = (Op, Level, &Counts)> + Clone {
        self.levels.iter().map(|((op, level), counts)| (*op, *level, counts))
    }

    /// One figure, added up over all operations and levels.
    pub fn sum<T: std::iter::Sum>(&self, figure: impl Fn(&Counts) -> T) -> T {
        self.levels().map(|(_, _, counts)| figure(counts)).sum()
    }

    pub fn samples(&self) -> u64 {
        self.sum(|counts| counts.samples)
    }

    /// Of one operation: Intel counts all stores but only some loads, so the two do not add up.
    pub fn accesses(&self, op: Op) -> u64 {
        self.accesses_at(op, |_| true)
    }

    pub fn wait(&self) -> u128 {
        self.sum(|counts| counts.wait)
    }

    /// Everything about the operations and levels that `keep` picks.
    pub fn counts(&self, keep: impl Fn(Op, Level) -> bool) -> Counts {
        let mut sum = Counts::default();
        self.levels().filter(|&(op, level, _)| keep(op, level)).for_each(|(.., c)| sum.merge(c));
        sum
    }

    /// The latency of the loads that make up [`Self::wait`].
    pub fn waiting_latency(&self) -> Latency {
        self.counts(waits).latency
    }

    /// The accesses of `op` at the levels that `keep` picks.
    pub fn accesses_at(&self, op: Op, keep: impl Fn(Level) -> bool) -> u64 {
        let kept = self.levels().filter(|&(done, level, _)| done == op && keep(level));
        kept.map(|(.., counts)| counts.accesses).sum()
    }

    /// Those accesses as a share of all of `op`, if there are any.
    pub fn share_at(&self, op: Op, keep: impl Fn(Level) -> bool) -> Option<f64> {
        let all = self.accesses(op);
        (all > 0).then(|| self.accesses_at(op, keep) as f64 / all as f64)
    }
}

/// The value for `key` in a sorted list, inserted if need be. The lists are short, and there are
/// tens of thousands of them.
pub fn entry<K: Ord + Copy, V: Default>(list: &mut Vec<(K, V)>, key: K) -> &mut V {
    let index = list.binary_search_by_key(&key, |(key, _)| *key).unwrap_or_else(|index| {
        if list.len() == list.capacity() {
            list.reserve_exact(1 + list.len() / 4);
        }
        list.insert(index, (key, V::default()));
        index
    });
    &mut list[index].1
}

#[cfg(test)]
mod tests {
    use memsrc_common::sample::Sample;
    use proptest::prelude::*;

    use super::*;

    fn tally(latencies: &[u32]) -> Tally {
        let mut tally = Tally::default();
        for &latency in latencies {
            let sample = Sample { op: Op::Load, latency, ..Sample::fault(Level::Dram, 16) };
            tally.add(sample.class(), &sample.amounts().counters());
        }
        tally
    }

    #[test]
    fn a_weight_of_zero_is_no_latency() {
        let tally = tally(&[0, 0, 300]);
        assert_eq!((tally.samples(), tally.waiting_latency().mean()), (3, Some(300.0)));
    }

    #[test]
    fn p99_needs_a_hundred_samples() {
        assert_eq!(tally(&[7; 99]).waiting_latency().p99(), None);
        assert_eq!(tally(&[7; 100]).waiting_latency().p99(), Some(7));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn percentiles_are_within_15_percent(mut all in prop::collection::vec(1..70_000_u32, 100..300)) {
            let latency = tally(&all).waiting_latency();
            all.sort_unstable();
            for (percent, found) in [(50, latency.p50()), (99, latency.p99())] {
                let exact = u64::from(all[(all.len() * percent).div_ceil(100) - 1]);
                prop_assert!(found.unwrap().abs_diff(exact) * 100 <= exact * 15);
            }
        }

        #[test]
        fn merging_equals_counting_together(first: Vec<u32>, second: Vec<u32>) {
            let mut merged = tally(&first);
            merged.merge(&tally(&second));
            prop_assert_eq!(merged, tally(&[first, second].concat()));
        }
    }
}
