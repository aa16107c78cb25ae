//! The rule that counts one sample: which [`Class`] it falls in and what it adds to that
//! class's [`Counters`].

use bytemuck::{Pod, Zeroable};

use crate::{
    Level, Op, Snoop, Tlb,
    data_src::{DataSrc, Producer},
    latency::Bucket,
};

/// One sampled memory operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// What it did.
    pub op: Op,
    /// What served it.
    pub level: Level,
    /// Whether another cache had to give the line up.
    pub sharing: Sharing,
    /// Whether it missed every TLB.
    pub tlb_miss: bool,
    /// Whether it was part of an atomic instruction.
    pub locked: bool,
    /// How many events it stands for.
    pub period: u64,
    /// In cycles; 0 when there is none.
    pub latency: u32,
}

/// The snoop results that are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Neither of the two below.
    Neither,
    /// Another cache held the line modified.
    Hitm,
    /// A peer cache sent the line.
    Peer,
}

/// What samples must have in common to be added up without losing anything that is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// What they did.
    pub op: Op,
    /// What served them.
    pub level: Level,
    /// Their latency.
    pub bucket: Bucket,
    /// Their snoop result.
    pub sharing: Sharing,
    /// Their periods are so long that the squares are scaled down to fit 64 bits.
    long_period: bool,
}

/// Sums over the samples of one class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// How many there are.
    pub samples: u64,
    /// Their periods.
    pub accesses: u64,
    /// Their squared periods. Read it through [`Class::period_squares`].
    pub scaled_squares: u64,
    /// Their latencies.
    pub latency: u64,
    /// Period times latency, for loads that missed L1.
    pub wait: u64,
    /// How many missed every TLB.
    pub tlb_miss: u64,
    /// How many were locked.
    pub locked: u64,
}

const LONG_PERIOD: u64 = 1 << 20;
const LONG_PERIOD_SHIFT: u32 = 10;

impl Sample {
    /// A sample as a PMU reports it. `op` is apart from `word` since the event may know better.
    #[inline(always)]
    pub fn decode(op: Op, word: DataSrc, producer: Producer, period: u64, latency: u32) -> Self {
        Self {
            op,
            level: word.level(producer),
            sharing: match word.snoop() {
                Snoop::Hitm => Sharing::Hitm,
                Snoop::Peer => Sharing::Peer,
                _ => Sharing::Neither,
            },
            tlb_miss: word.tlb() == Tlb::Miss,
            locked: word.locked(),
            period,
            latency,
        }
    }

    /// A page fault that `level` resolved.
    #[inline(always)]
    pub const fn fault(level: Level, period: u64) -> Self {
        Self {
            op: Op::Fault,
            level,
            sharing: Sharing::Neither,
            tlb_miss: false,
            locked: false,
            period,
            latency: 0,
        }
    }

    /// The class that it is counted in.
    #[inline(always)]
    pub fn class(&self) -> Class {
        Class {
            op: self.op,
            level: self.level,
            bucket: Bucket::of(self.latency),
            sharing: self.sharing,
            long_period: self.period >= LONG_PERIOD,
        }
    }

    /// What it adds to the counters of its class.
    #[inline(always)]
    pub fn counters(&self) -> Counters {
        let latency = u64::from(self.latency);
        let scaled = match self.period {
            ..LONG_PERIOD => self.period,
            _ => self.period >> LONG_PERIOD_SHIFT,
        };
        let waited = waits(self.op, self.level);
        Counters {
            samples: 1,
            accesses: self.period,
            scaled_squares: scaled.wrapping_mul(scaled),
            latency,
            wait: if waited { self.period.wrapping_mul(latency) } else { 0 },
            tlb_miss: self.tlb_miss.into(),
            locked: self.locked.into(),
        }
    }
}

/// Whether such accesses count as waiting: loads that missed L1 are the only ones whose latency
/// both Intel and AMD report.
#[inline(always)]
pub const fn waits(op: Op, level: Level) -> bool {
    matches!(op, Op::Load) && level.missed_l1()
}

impl Class {
    const SHARINGS: [Sharing; 3] = [Sharing::Neither, Sharing::Hitm, Sharing::Peer];
    const LEVELS: usize = Level::ALL.len();
    const BUCKETS: usize = Bucket::COUNT as usize;

    /// How many classes there are.
    pub const COUNT: usize =
        Op::ALL.len() * Self::LEVELS * Self::BUCKETS * Self::SHARINGS.len() * 2;

    /// A dense number below [`Self::COUNT`].
    #[inline(always)]
    pub const fn index(self) -> usize {
        let index = self.op as usize * Self::LEVELS + self.level as usize;
        let index = index * Self::BUCKETS + self.bucket.0 as usize;
        let index = index * Self::SHARINGS.len() + self.sharing as usize;
        index * 2 + self.long_period as usize
    }

    /// The inverse of [`Self::index`].
    pub fn from_index(mut index: usize) -> Option<Self> {
        let mut digit = |base| {
            let digit = index % base;
            index /= base;
            digit
        };
        Some(Self {
            long_period: digit(2) == 1,
            sharing: Self::SHARINGS[digit(Self::SHARINGS.len())],
            bucket: Bucket(digit(Self::BUCKETS).try_into().ok()?),
            level: Level::ALL[digit(Self::LEVELS)],
            op: *Op::ALL.get(index)?,
        })
    }

    /// The sum of squared periods in this class's `counters`, within 0.2%.
    pub fn period_squares(self, counters: &Counters) -> f64 {
        let scale = if self.long_period { 1_u32 << (2 * LONG_PERIOD_SHIFT) } else { 1 };
        counters.scaled_squares as f64 * f64::from(scale)
    }
}
