//! The model that every view shows: who made which accesses, and how they were sampled.

mod owner;
mod report;
mod run;
mod tally;

pub use owner::{Key, Name, Owner, Process};
pub use report::{Report, Row, Sort};
pub use run::{Lost, Mode, Operations, Rate, Reported, Run, Sampling, Scope, Source};
use rustc_hash::FxHashMap;
pub use tally::{Counts, Latency, Place, Tally};

/// Samples, added up by owner.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub owners: FxHashMap<Owner, Tally>,
    /// Samples whose owner found no room in the kernel's tables.
    pub overflow: Tally,
}
