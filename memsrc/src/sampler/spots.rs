//! Gives the kernel's spots their meaning, by what their processes had mapped at the time.

use std::rc::Rc;

use indexmap::IndexSet;
use memsrc_common::spots::{Focus, Spot};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{sideband::Sideband, tables::Drained};
use crate::{
    error::Result,
    host::Host,
    lines::Touch,
    names::Cgroups,
    number::count_of,
    pmu::TaskRecords,
    profile::{Interest, Key, Owner, Sink, Site, Tally},
    sites::Sites,
    symbols::{Location, Origin, Whereabouts},
};

/// With more locations than this, names are looked up without waiting for the end.
const MOST_UNNAMED: usize = 1 << 17;

pub fn focus(interest: &Interest) -> Focus {
    let (code_mask, data_mask) = interest.masks();
    Focus::new(interest.pid, code_mask, data_mask)
}

pub struct Spots {
    pub interest: Interest,
    pub sites: Sites,
    sideband: Sideband,
    owners: IndexSet<Owner, FxBuildHasher>,
    /// By the index of the owner.
    unnamed: FxHashMap<(usize, Location), Tally>,
    named: FxHashMap<Location, Rc<Site>>,
    pub without_room: u64,
    without_stack: u64,
}

impl Spots {
    /// `pids` are as for [`Sideband::start`].
    pub fn start(host: &Host, interest: Interest, pids: Option<&[u32]>) -> Result<Self> {
        let mut sites = Sites::new(host, Origin::Live, &interest.keys, interest.line_size);
        let sideband = Sideband::start(
            &mut sites.locator.names.finder,
            pids,
            TaskRecords { mappings: true, switches: false, monotonic: true },
            None,
        )?;
        Ok(Self {
            interest,
            sites,
            sideband,
            owners: <_>::default(),
            unnamed: <_>::default(),
            named: <_>::default(),
            without_room: 0,
            without_stack: 0,
        })
    }

    pub fn follow_mappings(&mut self) {
        self.sideband.read(&mut self.sites.locator.names.finder);
    }

    pub fn follow_cpus(&mut self) -> Result<()> {
        self.sideband.open(&mut self.sites.locator.names.finder)
    }

    /// `drained` was filled until `end`.
    pub fn add(
        &mut self,
        drained: &mut Drained,
        cgroups: Option<&Cgroups>,
        end: u64,
        sink: &mut dyn Sink,
    ) {
        self.follow_mappings();
        let end = drained.spots().iter().map(|spot| spot.time).fold(end, u64::max);
        let changes = self.sideband.take(|time, _| time <= end);
        // Spots between the same two changes need no order, and most drains have few changes.
        let changes_before = |spot: &Spot| changes.partition_point(|&(time, _)| time <= spot.time);
        let mut spots: Vec<_> =
            drained.spots().iter().map(|spot| (changes_before(spot), spot)).collect();
        spots.sort_unstable_by_key(|&(before, _)| before);
        let mut changes = changes.into_iter().peekable();
        let mut indices = FxHashMap::default();
        let Sites { tasks, locator, lines } = &mut self.sites;
        let mut chain = Vec::new();
        for (_, spot) in spots {
            let Some((row, class)) = drained.row_and_class(spot.key.tag) else { continue };
            while let Some((time, change)) = changes.next_if(|&(time, _)| time <= spot.time) {
                tasks.apply(time, change);
            }
            let index = *indices.entry(row).or_insert_with(|| {
                self.owners.insert_full(drained.owner(row, cgroups).unwrap_or_default()).0
            });
            let owner = &self.owners[index];
            let process = owner.process.unwrap_or_default();
            chain.clear();
            match drained.stack(spot) {
                Some(frames) => chain.extend(frames),
                None if locator.keys.contains(&Key::Stack) => {
                    self.without_stack += spot.counters.samples;
                }
                None => {}
            }
            let at = Whereabouts {
                pid: process.pid,
                is_own: true,
                ip: spot.key.ip,
                address: spot.key.address,
                chain: &chain,
            };
            if let Some(lines) = lines {
                lines.add(
                    tasks,
                    locator,
                    &Touch {
                        at,
                        process,
                        tid: owner.tid.unwrap_or(process.pid),
                        node: owner.node,
                        class,
                        counters: &spot.counters,
                    },
                );
            }
            if locator.keys.is_empty() {
                continue;
            }
            let tally = self.unnamed.entry((index, locator.locate(tasks, at))).or_default();
            tally.add(class, &spot.counters);
            tally.add_pages(u64::from(spot.key.page_kib) << 10, spot.counters.samples);
        }
        changes.for_each(|(time, change)| tasks.apply(time, change));
        self.without_room +=
            drained.samples_in_cells(|pid| self.interest.pid.is_none_or(|wanted| wanted == pid));
        if locator.keys.is_empty() {
            drained.merge_spots_into_cells();
        }
        if self.unnamed.len() > MOST_UNNAMED {
            self.name(sink);
        }
    }

    /// Moves all that has been added into `sink`.
    pub fn name(&mut self, sink: &mut dyn Sink) {
        let Sites { tasks, locator, .. } = &mut self.sites;
        if self.named.len() > MOST_UNNAMED {
            self.named.clear();
        }
        for ((index, location), tally) in self.unnamed.drain() {
            let site =
                self.named.entry(location).or_insert_with(|| locator.site(tasks, location).into());
            let owner = Some(Owner { site: Some(site.clone()), ..self.owners[index].clone() });
            sink.tally_mut(owner).merge(&tally);
        }
        self.owners.clear();
    }

    pub fn notes(&self) -> Vec<String> {
        let short = |samples, what| {
            (samples > 0).then(|| format!("The kernel's tables had no room for the {what} of {}; lower the rate with -F or -c.", count_of(samples, "sample")))
        };
        let own = [short(self.without_room, "addresses"), short(self.without_stack, "callers")];
        own.into_iter().flatten().chain(self.sideband.notes()).chain(self.sites.notes()).collect()
    }
}
