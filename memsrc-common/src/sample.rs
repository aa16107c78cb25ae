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
    /// Period times latency. Read it through [`Class::wait`].
    pub weighted_latency: u64,
    /// How many missed every TLB.
    pub tlb_miss: u64,
    /// How many were locked.
    pub locked: u64,
}

impl Counters {
    /// The sum of both, unless it is too large.
    #[inline(always)]
    pub fn checked_add(&self, other: &Self) -> Option<Self> {
        Some(Self {
            samples: self.samples + other.samples,
            accesses: self.accesses.checked_add(other.accesses)?,
            scaled_squares: self.scaled_squares.checked_add(other.scaled_squares)?,
            latency: self.latency.checked_add(other.latency)?,
            weighted_latency: self.weighted_latency.checked_add(other.weighted_latency)?,
            tlb_miss: self.tlb_miss + other.tlb_miss,
            locked: self.locked + other.locked,
        })
    }
}

/// With a longer period, a sample's products would not fit 64 bits.
pub const LONGEST_PERIOD: u64 = 1 << 32;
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
    pub const fn amounts(&self) -> Amounts {
        let flags =
            (self.tlb_miss as u64 * Amounts::TLB_MISS) | (self.locked as u64 * Amounts::LOCKED);
        Amounts { period: self.period, latency: self.latency as u64, flags }
    }
}

/// What a sample adds to [`Counters`], in few enough words to wait in BPF's registers.
#[derive(Clone, Copy, Debug)]
pub struct Amounts {
    period: u64,
    latency: u64,
    flags: u64,
}

impl Amounts {
    // The bits that they have in `data_src`, which spares the program any shifting.
    const LOCKED: u64 = 1 << 25;
    const TLB_MISS: u64 = 1 << 28;

    /// Passes each word through `identity`.
    #[inline(always)]
    pub fn map(self, identity: impl Fn(u64) -> u64) -> Self {
        Self {
            period: identity(self.period),
            latency: identity(self.latency),
            flags: identity(self.flags),
        }
    }

    /// The counters of this one sample.
    #[inline(always)]
    pub const fn counters(self) -> Counters {
        let Self { period, latency, flags } = self;
        let scaled = if period < LONG_PERIOD { period } else { period >> LONG_PERIOD_SHIFT };
        Counters {
            samples: 1,
            accesses: period,
            scaled_squares: scaled.wrapping_mul(scaled),
            latency,
            weighted_latency: period.wrapping_mul(latency),
            tlb_miss: (flags & Self::TLB_MISS != 0) as u64,
            locked: (flags & Self::LOCKED != 0) as u64,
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

    /// The waiting in this class's `counters`, in cycles.
    pub const fn wait(self, counters: &Counters) -> u64 {
        if waits(self.op, self.level) { counters.weighted_latency } else { 0 }
    }

    /// The sum of squared periods in this class's `counters`, within 0.2%.
    pub fn period_squares(self, counters: &Counters) -> f64 {
        let scale = if self.long_period { 1_u32 << (2 * LONG_PERIOD_SHIFT) } else { 1 };
        counters.scaled_squares as f64 * f64::from(scale)
    }
}
