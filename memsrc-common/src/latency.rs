//! Latency buckets: four to each power of two, so a bucket's middle is within 12.5% of any
//! latency in it.

use core::ops::Range;

/// A range of latencies in cycles. The first holds only 0, which means that there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(pub(crate) u8);

/// BPF cannot count leading zeros, so the buckets of small latencies are looked up.
static SMALL: [u8; 1024] = {
    let mut table = [0; 1024];
    let (mut cycles, mut bucket) = (0, 0);
    while cycles < table.len() {
        if cycles as u64 == Bucket::start(bucket + 1) {
            bucket += 1;
        }
        table[cycles] = bucket;
        cycles += 1;
    }
    table
};

impl Bucket {
    /// How many buckets there are. The last takes everything from 1.8 million cycles up.
    pub const COUNT: u8 = 80;
    /// Where samples without a latency go.
    pub const NONE: Self = Self(0);

    /// The bucket that holds `cycles`.
    #[inline(always)]
    pub fn of(cycles: u32) -> Self {
        let shifted = |shift: u8| SMALL[(cycles >> shift) as usize % SMALL.len()] + 4 * shift;
        Self(match cycles {
            0..0x400 => shifted(0),
            0x400..0x2_0000 => shifted(7),
            0x2_0000..0x20_0000 => shifted(11),
            _ => Self::COUNT - 1,
        })
    }

    /// The latencies that this bucket holds.
    pub const fn cycles(self) -> Range<u64> {
        let end = if self.0 == Self::COUNT - 1 { 1 << u32::BITS } else { Self::start(self.0 + 1) };
        Self::start(self.0)..end
    }

    /// The latency that stands for the whole bucket in a percentile.
    pub const fn typical(self) -> u64 {
        u64::midpoint(Self::start(self.0), Self::start(self.0 + 1))
    }

    const fn start(bucket: u8) -> u64 {
        match bucket {
            0..4 => bucket as u64,
            _ => (4 + bucket as u64 % 4) << (bucket / 4 - 1),
        }
    }
}
