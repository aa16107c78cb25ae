//! Adds accesses up by owner. Two small caches keep most of them from any hash table.

use std::{hash::BuildHasher, rc::Rc};

use memsrc_common::{
    data_src::DataSrc,
    sample::{Counters, Sample},
    tables::Tag,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Request, order::Consumer, parser::Access, roles::Role};
use crate::{
    profile::{ByOwner, Key, Mode, Owner, Profile, Tally},
    tasks::{Change, TaskId, Tasks},
};

const CACHED_ROWS: usize = 1 << 14;
const CACHED_WORDS: usize = 1 << 10;
/// As many as fit a table of 32 MiB.
const MOST_CELLS: usize = 450_000;
/// The PID of a task that was sampled after the kernel had let go of its PID.
const GONE: u32 = u32::MAX;

#[derive(Default)]
struct Row {
    tally: Tally,
    not_memory: u64,
}

/// All that an access's owner depends on.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Identity {
    task: (u32, u32),
    cpu: u32,
    cgroup: u64,
}

#[derive(Clone, Copy, Default)]
struct CachedRow {
    identity: Identity,
    /// One more than the version of the tasks at the time.
    version: u64,
    row: usize,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct Parts {
    process: bool,
    tid: bool,
    thread_name: bool,
    cpu: bool,
    cgroup: bool,
}

pub struct Collector {
    tasks: Tasks,
    parts: Parts,
    mode: Mode,
    rows: ByOwner<Row>,
    cached_rows: Box<[CachedRow]>,
    /// A few dozen words make up a recording, and which comes next defeats branch prediction.
    cached_words: Box<[(Role, u64, Option<Sample>)]>,
    /// By their [`Tag`]. One lookup here is much cheaper than the two searches in a tally.
    cells: FxHashMap<u64, Counters>,
}

impl Collector {
    pub fn new(request: &Request) -> Self {
        let keys = &request.keys;
        Self {
            tasks: Tasks::default(),
            parts: Parts {
                process: keys.iter().any(|key| key.needs_pids()),
                tid: keys.contains(&Key::Tid),
                thread_name: Key::names_threads(keys),
                cpu: keys.contains(&Key::Cpu) || keys.contains(&Key::Node),
                cgroup: keys.iter().any(|key| key.needs_cgroups()),
            },
            mode: request.mode,
            rows: ByOwner::default(),
            cached_rows: vec![CachedRow::default(); CACHED_ROWS].into(),
            cached_words: vec![(Role::Mixed, 0, None); CACHED_WORDS].into(),
            cells: FxHashMap::default(),
        }
    }

    #[inline]
    fn row(&mut self, access: &Access) -> usize {
        let TaskId { pid, tid } = access.fields.task;
        let identity = Identity {
            task: (pid, tid),
            cpu: if self.parts.cpu { access.fields.cpu } else { 0 },
            cgroup: access.fields.cgroup,
        };
        let (slot, version) = (slot::<CACHED_ROWS>(identity), self.tasks.version + 1);
        let cached = self.cached_rows[slot];
        if cached.version == version && cached.identity == identity {
            return cached.row;
        }
        let entry = self.rows.entry(self.owner(identity));
        let row = entry.index();
        entry.or_default();
        self.cached_rows[slot] = CachedRow { identity, version, row };
        row
    }

    fn owner(&self, Identity { task: (pid, tid), cpu, cgroup }: Identity) -> Owner {
        let parts = &self.parts;
        Owner {
            process: parts.process.then(|| self.tasks.process(pid)),
            tid: parts.tid.then_some(tid),
            thread_name: parts.thread_name.then(|| self.tasks.thread_name(TaskId { pid, tid })),
            cgroup: parts.cgroup.then(|| self.tasks.cgroup(cgroup)),
            cpu: parts.cpu.then_some(cpu),
            ..Owner::default()
        }
    }

    #[inline]
    fn decode(&mut self, &Access { role, fields, .. }: &Access) -> Option<Sample> {
        let cached = &mut self.cached_words[slot::<CACHED_WORDS>(fields.data_src ^ role as u64)];
        if (cached.0, cached.1) != (role, fields.data_src) {
            *cached = (role, fields.data_src, role.decode(DataSrc(fields.data_src)));
        }
        cached.2.map(|sample| Sample { period: fields.period, latency: fields.latency, ..sample })
    }

    #[inline]
    fn add(&mut self, row: usize, sample: &Sample) {
        let (class, counters) = (sample.class(), sample.amounts().counters());
        let cell = self.cells.entry(Tag::new(row, class.index()).0).or_default();
        match cell.checked_add(&counters) {
            Some(sum) => *cell = sum,
            None => self.rows[row].tally.add(class, &counters),
        }
        if self.cells.len() == MOST_CELLS {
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

    /// The profile, and for each of its owners the samples that touched no memory.
    pub fn finish(mut self) -> (Profile, ByOwner<u64>) {
        self.settle();
        drop(self.cells);
        let (mut profile, mut not_memory) = (Profile::default(), ByOwner::default());
        for (mut owner, row) in self.rows {
            // `--tail-synthesize` names the tasks that were there before only at the end.
            if let Some(process) =
                owner.process.as_mut().filter(|process| process.name.known().is_none())
            {
                *process = Some(self.tasks.process(process.pid))
                    .filter(|now| now.started == 0)
                    .unwrap_or(*process);
            }
            if row.not_memory > 0 {
                *not_memory.entry(owner.clone()).or_default() += row.not_memory;
            }
            if owner.process.is_some_and(|process| process.pid == GONE) {
                profile.unlisted += row.tally.samples();
                profile.other.merge(&row.tally);
            } else if !row.tally.is_empty() {
                profile.add(owner, &Rc::new(row.tally));
            }
        }
        (profile, not_memory)
    }
}

impl Consumer for Collector {
    fn change(&mut self, time: u64, change: Change) {
        self.tasks.apply(time, change);
    }

    fn accesses(&mut self, accesses: &[Access]) {
        let mode = self.mode;
        for access in accesses.iter().filter(|access| mode.includes(access.in_kernel)) {
            let row = self.row(access);
            match self.decode(access) {
                Some(sample) => self.add(row, &sample),
                None => self.rows[row].not_memory += 1,
            }
        }
    }
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "it is below `SLOTS`")]
fn slot<const SLOTS: usize>(key: impl std::hash::Hash) -> usize {
    FxBuildHasher.hash_one(key) as usize % SLOTS
}
