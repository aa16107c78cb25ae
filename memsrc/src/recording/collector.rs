//! Adds accesses up by owner. Small caches keep most of them from any hash table.

use std::rc::Rc;

use indexmap::IndexSet;
use memsrc_common::{
    Level, Op,
    data_src::DataSrc,
    latency::Bucket,
    sample::{Amounts, Counters, Sample},
    tables::Tag,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Request, cache::Cache, order::Consumer, parser::Access, roles::Role, sample::Fields};
use crate::{
    lines::Touch,
    profile::{ByOwner, Interest, Key, Owner, Profile, Sink, Site, Tally},
    sites::Sites,
    symbols::{Location, Whereabouts},
    tasks::{Change, TaskId},
};

const CACHED_ROWS: usize = 1 << 14;
const CACHED_SITES: usize = 1 << 15;
const CACHED_WORDS: usize = 1 << 10;
/// As many as fit a table of 32 MiB.
const MOST_CELLS: usize = 450_000;
const MOST_PENDING: usize = 256;
const MOST_LOCATIONS: usize = 450_000;

#[derive(Default)]
struct Row {
    tally: Tally,
    not_memory: u64,
    /// Whether its accesses count for cache lines.
    in_scope: bool,
}

/// All that an access's owner depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    task: (u32, u32),
    cpu: u32,
    cgroup: u64,
    tasks_version: u64,
}

/// All that the row for an access's site depends on, unless that has a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    row: usize,
    pid: u32,
    is_own: bool,
    ip: u64,
    address: u64,
    mappings_version: u64,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct Parts {
    process: bool,
    tid: bool,
    thread_name: bool,
    cpu: bool,
    cgroup: bool,
    /// No format with stacks shows them, and they would be most of its memory.
    histograms: bool,
}

pub struct Collector {
    pub request: Request,
    pub sites: Sites,
    parts: Parts,
    named: IndexSet<Rc<Site>, FxBuildHasher>,
    /// Its index in those. Few sites have many locations.
    site_of: FxHashMap<Location, usize>,
    /// The row for a row without a site, and a site.
    located: FxHashMap<(usize, usize), usize>,
    rows: ByOwner<Row>,
    cached_rows: Cache<Identity, usize, CACHED_ROWS>,
    cached_sites: Option<Cache<SiteKey, usize, CACHED_SITES>>,
    code_mask: u64,
    data_mask: u64,
    /// A few dozen words make up a recording, and which comes next defeats branch prediction.
    cached_words: Cache<(u64, Role), Option<Sample>, CACHED_WORDS>,
    /// By their [`Tag`]. One lookup here is much cheaper than the two searches in a tally.
    cells: FxHashMap<u64, Counters>,
    /// Samples on their way there. In a loop of their own, their cache misses overlap.
    pending: Vec<(Tag, Amounts)>,
}

impl Collector {
    pub fn new(request: Request, sites: Sites) -> Self {
        let keys = &request.keys;
        let interest = Interest { keys: keys.clone(), ..Interest::default() };
        let (code_mask, data_mask) = interest.masks();
        let caches_sites = !interest.is_empty() && !keys.contains(&Key::Stack);
        Self {
            sites,
            cached_sites: caches_sites.then(Cache::new),
            code_mask,
            data_mask,
            located: FxHashMap::default(),
            named: IndexSet::default(),
            site_of: FxHashMap::default(),
            parts: Parts {
                process: keys.iter().any(|key| key.needs_pids()) || request.line_size.is_some(),
                tid: keys.contains(&Key::Tid),
                thread_name: Key::names_threads(keys),
                cpu: keys.contains(&Key::Cpu) || keys.contains(&Key::Node),
                cgroup: keys.iter().any(|key| key.needs_cgroups()),
                histograms: !keys.contains(&Key::Stack),
            },
            rows: ByOwner::default(),
            cached_rows: Cache::new(),
            cached_words: Cache::new(),
            cells: FxHashMap::default(),
            pending: Vec::with_capacity(MOST_PENDING),
            request,
        }
    }

    #[inline]
    fn row(&mut self, access: &Access) -> usize {
        let TaskId { pid, tid } = access.fields.task;
        let identity = Identity {
            task: (pid, tid),
            cpu: if self.parts.cpu { access.fields.cpu } else { 0 },
            cgroup: access.fields.cgroup,
            tasks_version: self.sites.tasks.version,
        };
        self.cached_rows.get(identity).unwrap_or_else(|| {
            let row = self.row_of(self.owner(identity));
            self.cached_rows.set(identity, row)
        })
    }

    fn row_of(&mut self, owner: Owner) -> usize {
        let entry = self.rows.entry(owner);
        let row = entry.index();
        entry.or_insert_with_key(|owner| Row {
            in_scope: self.request.line_size.is_some() && self.request.selection.may_admit(owner),
            ..Row::default()
        });
        row
    }

    /// Counts `sample` for its cache line, and returns the row for its site.
    fn locate(&mut self, row: usize, access: &Access, sample: &Sample, frames: &[u64]) -> usize {
        let Sites { tasks, locator, lines } = &mut self.sites;
        let Access { fields, chain: [start, end], .. } = *access;
        let chain = frames.get(start as usize..end as usize).unwrap_or_default();
        let at = Whereabouts {
            pid: fields.task.pid,
            is_own: !access.in_guest,
            ip: fields.ip,
            address: fields.address,
            chain,
        };
        let Some((owner, Row { in_scope, .. })) = self.rows.get_index(row) else { return row };
        if let Some(lines) = lines
            .as_mut()
            .filter(|_| *in_scope && self.request.selection.operations.include(sample.op))
        {
            let (process, node) = (owner.process.unwrap_or_default(), access.node.map(Into::into));
            lines.add(
                tasks,
                locator,
                &Touch {
                    at,
                    process,
                    tid: fields.task.tid,
                    node,
                    class: sample.class(),
                    counters: &sample.amounts().counters(),
                },
            );
        }
        if locator.keys.is_empty() {
            return row;
        }
        let key = SiteKey {
            row,
            pid: at.pid,
            is_own: at.is_own,
            ip: at.ip & self.code_mask,
            address: at.address & self.data_mask,
            mappings_version: tasks.mappings_version,
        };
        self.cached_sites.as_ref().and_then(|cache| cache.get(key)).unwrap_or_else(|| {
            let row = self.row_of_site(row, at);
            self.cached_sites.as_mut().map_or(row, |cache| cache.set(key, row))
        })
    }

    fn row_of_site(&mut self, row: usize, at: Whereabouts<'_>) -> usize {
        let Sites { tasks, locator, .. } = &mut self.sites;
        let location = locator.locate(tasks, at);
        if self.site_of.len() == MOST_LOCATIONS {
            self.site_of.clear();
        }
        let site = *self
            .site_of
            .entry(location)
            .or_insert_with(|| self.named.insert_full(locator.site(tasks, location).into()).0);
        if let Some(&located) = self.located.get(&(row, site)) {
            return located;
        }
        let Some((owner, _)) = self.rows.get_index(row) else { return row };
        let owner = Owner { site: Some(self.named[site].clone()), ..owner.clone() };
        let located = self.row_of(owner);
        self.located.insert((row, site), located);
        located
    }

    fn owner(&self, Identity { task: (pid, tid), cpu, cgroup, .. }: Identity) -> Owner {
        let parts = &self.parts;
        Owner {
            process: parts.process.then(|| self.sites.tasks.process(pid)),
            tid: parts.tid.then_some(tid),
            thread_name: parts
                .thread_name
                .then(|| self.sites.tasks.thread_name(TaskId { pid, tid })),
            cgroup: parts.cgroup.then(|| self.sites.tasks.cgroup(cgroup, tid)),
            cpu: parts.cpu.then_some(cpu),
            ..Owner::default()
        }
    }

    #[inline]
    fn decode(&mut self, &Access { role, fields, memory, .. }: &Access) -> Option<Sample> {
        let (cache, key) = (&mut self.cached_words, (fields.data_src, role));
        let sample =
            cache.get(key).unwrap_or_else(|| cache.set(key, role.decode(DataSrc(key.0))))?;
        let level = match (memory, sample.op, sample.level) {
            (Some(level), Op::Fault, _)
            | (Some(level @ Level::Cxl), _, Level::Dram | Level::RemoteDram)
            | (.., level) => level,
        };
        Some(Sample { level, period: fields.period, latency: fields.latency, ..sample })
    }

    #[inline]
    fn add(&mut self, row: usize, sample: &Sample) {
        let mut class = sample.class();
        if !self.parts.histograms {
            class.bucket = Bucket::NONE;
        }
        self.pending.push((Tag::new(row, class.index()), sample.amounts()));
        if self.pending.len() == MOST_PENDING {
            self.add_pending();
        }
    }

    fn add_pending(&mut self) {
        for (tag, amounts) in self.pending.drain(..) {
            let (cell, counters) = (self.cells.entry(tag.0).or_default(), amounts.counters());
            if let Some(sum) = cell.checked_add(&counters) {
                *cell = sum;
            } else if let Some((row, class)) = tag.parts() {
                self.rows[row].tally.add(class, &counters);
            }
        }
        if self.cells.len() >= MOST_CELLS {
            self.settle();
        }
    }

    /// Moves the cells into their rows, a row at a time.
    fn settle(&mut self) {
        let mut cells: Vec<_> = self.cells.iter().map(|(&tag, counters)| (tag, counters)).collect();
        cells.sort_unstable_by_key(|&(tag, _)| tag);
        for ((row, class), counters) in
            cells.into_iter().filter_map(|(tag, counters)| Some((Tag(tag).parts()?, counters)))
        {
            self.rows[row].tally.add(class, counters);
        }
        self.cells.clear();
    }

    /// Takes out the profile, and for each of its owners the samples that touched no memory.
    pub fn take(&mut self) -> (Profile, ByOwner<u64>) {
        self.add_pending();
        self.settle();
        (self.cells, self.located) = <_>::default();
        self.sites.tasks.version += 1;
        self.sites.tasks.mappings_version += 1;
        let (mut profile, mut not_memory) = (Profile::default(), ByOwner::default());
        for (mut owner, row) in std::mem::take(&mut self.rows) {
            // `--tail-synthesize` names the tasks that were there before only at the end.
            if let Some(process) =
                owner.process.as_mut().filter(|process| process.name.known().is_none())
            {
                *process = Some(self.sites.tasks.process(process.pid))
                    .filter(|now| now.started == 0)
                    .unwrap_or(*process);
            }
            if row.not_memory > 0 {
                *not_memory.entry(owner.clone()).or_default() += row.not_memory;
            }
            if owner.process.is_some_and(|process| process.pid == TaskId::GONE.pid) {
                profile.add_unlisted(&row.tally);
            } else if !row.tally.is_empty() {
                profile.add(owner, &Rc::new(row.tally));
            }
        }
        (profile, not_memory)
    }
}

impl Consumer for Collector {
    fn change(&mut self, time: u64, change: Change) {
        self.sites.tasks.apply(time, change);
    }

    fn accesses(&mut self, accesses: &[Access], frames: &[u64]) {
        let (mode, needs_sites) = (self.request.selection.scope.mode, self.request.needs_sites());
        let wants_pages = self.request.keys.iter().any(|key| key.needs_data());
        for access in accesses.iter().filter(|access| mode.includes(access.in_kernel)) {
            let resolved;
            let access = if access.fields.task.pid < TaskId::ON_CPU {
                access
            } else {
                let task = self.sites.tasks.resolve(access.fields.task, access.fields.cpu);
                resolved = Access { fields: Fields { task, ..access.fields }, ..*access };
                &resolved
            };
            if !self.sites.tasks.is_followed(access.fields.task) {
                continue;
            }
            let row = self.row(access);
            let Some(sample) = self.decode(access) else {
                self.rows[row].not_memory += 1;
                continue;
            };
            let row = if needs_sites { self.locate(row, access, &sample, frames) } else { row };
            self.add(row, &sample);
            if wants_pages && access.page_shift > 0 {
                self.rows[row].tally.add_pages(1 << access.page_shift, 1);
            }
        }
    }
}
