//! Arm's Statistical Profiling Extension. Its records go to a buffer of their own and never reach
//! BPF, so they are decoded here.

mod packets;
mod sources;

pub use packets::{Packets, Record};
pub use sources::Core;

/// Turns the counter in a record into perf's time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub shift: u32,
    pub multiplier: u64,
    pub zero: u64,
    /// For a counter of fewer than 64 bits: a recent value, and its mask.
    pub short: Option<(u64, u64)>,
}

impl Clock {
    #[expect(clippy::cast_possible_truncation, reason = "perf's time wraps")]
    pub fn time(self, ticks: u64) -> Option<u64> {
        let ticks = self
            .short
            .map_or(ticks, |(recent, mask)| recent.wrapping_add(ticks.wrapping_sub(recent) & mask));
        let scaled = (u128::from(ticks) * u128::from(self.multiplier)).checked_shr(self.shift)?;
        (self.multiplier != 0).then_some(self.zero.wrapping_add(scaled as u64))
    }
}
