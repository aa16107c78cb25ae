//! The model that every view shows: who made which accesses, and how they were sampled.

mod cgroup;
mod owner;
mod report;
mod run;
mod tally;

use std::rc::Rc;

pub use cgroup::{Cgroup, Container, Names, Pod};
pub use owner::{Key, Name, Owner, Process};
pub use report::{Report, Row, Sort};
pub use run::{Lost, Mode, Operations, Rate, Reported, Run, Sampling, Scope, Selector, Source};
use rustc_hash::FxHashMap;
pub use tally::{Counts, Latency, Place, Tally};

/// Samples, added up by owner.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Shared, so that a report copies only what it has to add up.
    pub owners: FxHashMap<Owner, Rc<Tally>>,
    /// Samples whose owner found no room in the kernel's tables.
    pub overflow: Tally,
}

impl Profile {
    pub fn tally_mut(&mut self, owner: Owner) -> &mut Tally {
        Rc::make_mut(self.owners.entry(owner).or_default())
    }

    pub fn add(&mut self, owner: Owner, tally: &Rc<Tally>) {
        self.owners
            .entry(owner)
            .and_modify(|sum| Rc::make_mut(sum).merge(tally))
            .or_insert_with(|| tally.clone());
    }
}
