//! The model that every view shows: who made which accesses, and how they were sampled.

mod cgroup;
mod line;
mod owner;
mod place;
mod report;
mod run;
mod sampling;
mod scope;
mod site;
mod tally;

use std::rc::Rc;

pub use cgroup::{Cgroup, Container, Names, Pod, short_id};
pub use line::{CacheLine, Code, Contention, Offset, Uses, Variable, Verdict};
pub use owner::{Key, Name, Owner, Process};
pub use place::Place;
pub use report::{Report, Row, Sort};
pub use run::{Lost, Machine, Run};
pub use sampling::{Operations, Rate, Reported, Sampling, Source};
pub use scope::{Mode, Scope, Selector};
pub use site::{Frame, Frames, Interest, PAGE_MASK, Region, RegionKind, Site, Symbol, file_name};
pub use tally::{Counts, Latency, Tally, entry};

/// In the order of insertion. Owners leave the kernel's tables in the same order each time, so
/// every pass over tens of thousands of them walks memory from front to back.
pub type ByOwner<V> = indexmap::IndexMap<Owner, V, rustc_hash::FxBuildHasher>;

/// Samples, added up by owner.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Shared, so that a report copies only what it has to add up.
    pub owners: ByOwner<Rc<Tally>>,
    /// Samples without an owner.
    pub other: Tally,
    /// How many of those their source gave no owner. The rest found no room in the kernel's tables.
    pub unlisted: u64,
}

/// Where the sampler puts what it drains.
pub trait Sink {
    /// The tally to add an owner's samples to. Those that found no room in the kernel have none.
    fn tally_mut(&mut self, owner: Option<Owner>) -> &mut Tally;

    /// Adds samples whose owner is unknown for another reason.
    fn add_unlisted(&mut self, tally: &Tally) {
        self.tally_mut(None).merge(tally);
    }
}

impl Sink for Profile {
    fn add_unlisted(&mut self, tally: &Tally) {
        self.unlisted += tally.samples();
        self.other.merge(tally);
    }

    fn tally_mut(&mut self, owner: Option<Owner>) -> &mut Tally {
        owner.map_or(&mut self.other, |owner| Rc::make_mut(self.owners.entry(owner).or_default()))
    }
}

impl Profile {
    /// Gives the owners that have a CPU its node.
    pub fn add_nodes(&mut self, machine: &Machine) {
        for (owner, tally) in std::mem::take(&mut self.owners) {
            let node = owner.node.or_else(|| machine.node_of(owner.cpu?));
            self.add(Owner { node, ..owner }, &tally);
        }
    }

    /// Gives the owners that have code a stack of that one frame.
    pub fn use_code_as_stacks(&mut self) {
        for (owner, tally) in std::mem::take(&mut self.owners) {
            let site = owner.site.as_deref().map(|site| {
                let symbol = site.symbol.clone().map(|function| Frame { function, source: None });
                Site {
                    stack: Some([
                        Rc::default(),
                        Rc::new(site.line.clone().or(symbol).into_iter().collect()),
                    ]),
                    ..site.clone()
                }
                .into()
            });
            self.add(Owner { site, ..owner }, &tally);
        }
    }

    /// Gives anonymous mappings with one start the largest size among them.
    fn join_growing_mappings(&mut self) {
        let extent = |owner: &Owner| owner.site.as_ref()?.region.as_ref()?.extent;
        let mut largest = rustc_hash::FxHashMap::<_, u64>::default();
        for (start, size) in self.owners.keys().filter_map(extent) {
            largest.entry(start).and_modify(|known| *known = size.max(*known)).or_insert(size);
        }
        for (mut owner, tally) in std::mem::take(&mut self.owners) {
            let region = owner.site.as_mut().and_then(|site| Rc::make_mut(site).region.as_mut());
            if let Some((start, size)) = region.and_then(|region| region.extent.as_mut()) {
                *size = largest[start];
            }
            self.add(owner, &tally);
        }
    }

    pub fn add(&mut self, owner: Owner, tally: &Rc<Tally>) {
        self.owners
            .entry(owner)
            .and_modify(|sum| Rc::make_mut(sum).merge(tally))
            .or_insert_with(|| tally.clone());
    }
}
