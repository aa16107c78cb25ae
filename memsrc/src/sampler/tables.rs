//! Drains the kernel's tables: switch generations, wait out the running programs, then read and
//! clear the generation that nobody writes any more.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, AsRawFd},
};

use aya::{
    Ebpf,
    maps::{Array, Map, MapData, MapError},
};
use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};
use memsrc_common::{
    config::{Keys, Switch},
    tables::{CELLS, Cell, Claim, GENERATIONS, HASHED_CELLS, ROWS, Row, RowKey},
};

use super::grace::Grace;
use crate::{
    names::Cgroups,
    profile::{Name, Operations, Owner, Process, Profile},
};

pub struct Tables {
    rows: Table<Row, ROWS>,
    cells: Table<Cell, CELLS>,
    filling: Array<MapData, u32>,
    generation: usize,
    grace: Grace,
    keys: Keys,
    /// IBS cannot be told to take only loads or stores, so the rest is left out here.
    operations: Operations,
}

impl Tables {
    pub fn take(ebpf: &mut Ebpf, keys: Keys, operations: Operations) -> Result<Self, MapError> {
        let mut take = |name: &str| {
            ebpf.take_map(name).ok_or_else(|| MapError::InvalidName { name: name.into() })
        };
        Ok(Self {
            rows: Table::new(take("ROW_TABLE")?, take("ROW_CLAIMS")?),
            cells: Table::new(take("CELL_TABLE")?, take("CELL_CLAIMS")?),
            filling: take(".data.filling")?.try_into()?,
            generation: 0,
            grace: Grace::new()?,
            keys,
            operations,
        })
    }

    pub fn drain(&mut self) -> Result<Drained, MapError> {
        let idle = self.generation;
        self.generation = (idle + 1) % GENERATIONS;
        self.filling.set(0, u32::from(self.generation == 1), 0)?;
        self.grace.wait()?;

        let (rows, cells) = (self.rows.empty(idle)?, self.cells.empty(idle)?);
        Ok(Drained { rows, cells, keys: self.keys, operations: self.operations })
    }
}

/// The contents of one generation, each row and cell with its slot.
pub struct Drained {
    rows: Vec<(usize, Row)>,
    cells: Vec<(usize, Cell)>,
    keys: Keys,
    operations: Operations,
}

impl Drained {
    /// How full the fuller table was, from 0 to 1.
    pub fn fill(&self) -> f64 {
        f64::max(
            self.rows.len() as f64 / ROWS as f64,
            self.cells.len() as f64 / HASHED_CELLS as f64,
        )
    }

    pub fn add_to(self, profile: &mut Profile, cgroups: Option<&Cgroups>) {
        // In the order of their rows, so that each owner is looked up once.
        let mut order: Vec<_> =
            self.cells.iter().map(|(_, cell)| (cell.tag, &cell.counters)).collect();
        order.sort_unstable_by_key(|(tag, _)| tag.0);
        let mut wanted = (order.into_iter())
            .filter_map(|(tag, counters)| Some((tag.parts()?, counters)))
            .filter(|((_, class), _)| self.operations.include(class.op))
            .peekable();
        let mut rows = self.rows.iter();
        profile.owners.reserve(self.rows.len().saturating_sub(profile.owners.len()));
        while let Some(&((slot, _), _)) = wanted.peek() {
            let tally = match rows.find(|(row, _)| *row == slot) {
                Some((_, row)) => profile.tally_mut(owner(&row.key, self.keys, cgroups)),
                None => &mut profile.overflow,
            };
            while let Some(((_, class), counters)) = wanted.next_if(|((row, _), _)| *row == slot) {
                tally.add(class, counters);
            }
        }
    }
}

/// All generations of a table of `SLOTS`, and their claims.
struct Table<T, const SLOTS: usize> {
    slots: Map,
    claims: Map,
    entry: PhantomData<T>,
}

impl<T: Pod, const SLOTS: usize> Table<T, SLOTS> {
    fn new(slots: Map, claims: Map) -> Self {
        Self { slots, claims, entry: PhantomData }
    }

    /// Frees the claimed slots of an idle generation, and returns their numbers and contents.
    fn empty(&self, generation: usize) -> Result<Vec<(usize, T)>, MapError> {
        // Mapped only for now, since all of a mapped map counts as this process's memory.
        let mut claims = Window::<Claim>::map(&self.claims, generation * SLOTS, SLOTS)?;
        let Some(first) = claims.iter().position(|claim| *claim != 0) else {
            return Ok(Vec::new());
        };
        let mut slots = Window::<T>::map(&self.slots, generation * SLOTS, SLOTS)?;
        let claimed = claims.iter_mut().enumerate().skip(first).filter(|(_, claim)| **claim != 0);
        let release = |(slot, claim): (usize, &mut Claim)| {
            *claim = 0;
            (slot, std::mem::replace(&mut slots[slot], T::zeroed()))
        };
        Ok(claimed.map(release).collect())
    }
}

fn owner(key: &RowKey, keys: Keys, cgroups: Option<&Cgroups>) -> Owner {
    let when = |switch: Switch, value| switch.on().then_some(value);
    // Each CPU has an idle task of its own, all with PID 0 and named after the CPU.
    let process = match key.pid {
        0 => Process { pid: 0, started: 0, name: Name::from(&b"swapper"[..]) },
        pid => Process { pid, started: key.started, name: key.process_name.into() },
    };
    Owner {
        process: keys.process.on().then_some(process),
        tid: when(keys.tid, key.tid),
        thread_name: keys.thread_name.on().then(|| key.thread_name.into()),
        cpu: when(keys.cpu, key.cpu),
        node: when(keys.node, key.node),
        cgroup: cgroups.filter(|_| keys.cgroup.on()).map(|cgroups| cgroups.get(key.cgroup)),
        ..Owner::default()
    }
}

/// Entries of an array map, mapped into this process while the kernel program leaves them alone.
pub struct Window<T> {
    bytes: MmapMut,
    entry: PhantomData<T>,
}

impl<T: Pod> Window<T> {
    pub fn map(map: &Map, first: usize, count: usize) -> Result<Self, MapError> {
        let Map::Array(map) = map else { return Err(MapError::ElementNotFound) };
        let mut options = MmapOptions::new();
        // Populated, or memsrc would show up in its own count of page faults.
        options.populate().offset((first * size_of::<T>()) as u64).len(count * size_of::<T>());
        // SAFETY: the map cannot shrink, and the caller keeps the program away from these entries.
        let bytes = unsafe { options.map_mut(map.fd().as_fd().as_raw_fd())? };
        Ok(Self { bytes, entry: PhantomData })
    }
}

impl<T: Pod> Deref for Window<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes)
    }
}

impl<T: Pod> DerefMut for Window<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes)
    }
}
