//! Latency buckets: four to each power of two, so a bucket's middle is within 12.5% of any
//! latency in it.

use core::ops::Range;

/// A range of latencies in cycles. The first holds only 0, which means that there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(pub(crate) u8);

impl Bucket {
    /// How many buckets there are. The last takes everything from 1.8 million cycles up.
    pub const COUNT: u8 = 80;
    /// Where samples without a latency go.
    pub const NONE: Self = Self(0);

    /// The bucket that holds `cycles`.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it is below `COUNT`")]
    pub fn of(cycles: u32) -> Self {
        // BPF cannot count leading zeros. This holds the bit length of 0 to 15, four bits each.
        const BIT_LENGTHS: u64 = 0x4444_4444_3333_2210;
        let cycles = u64::from(cycles);
        let coarse = match cycles {
            0 => return Self::NONE,
            1..0x80 => 0,
            0x80..0x800 => 4,
            0x800..0x8000 => 8,
            0x8000..0x8_0000 => 12,
            0x8_0000..0x20_0000 => 16,
            _ => return Self(Self::COUNT - 1),
        };
        // What leaves the top three bits.
        let shift = coarse + (BIT_LENGTHS >> (4 * (cycles >> 3 >> coarse)) & 0xf);
        Self((4 * shift + (cycles >> shift)) as u8)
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
