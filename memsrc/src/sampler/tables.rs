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
use bytemuck::{Pod, Zeroable};
use memmap2::{MmapMut, MmapOptions};
use memsrc_common::{
    config::{Keys, Switch},
    tables::{CELLS, CLAIMS, Cell, Claim, GENERATIONS, HASHED_CELLS, ROWS, Row, RowKey},
};

use super::grace::Grace;
use crate::profile::{Name, Operations, Owner, Process, Profile};

pub struct Tables {
    rows: Map,
    cells: Map,
    claims: Map,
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
            rows: take("ROW_TABLE")?,
            cells: take("CELL_TABLE")?,
            claims: take("CLAIM_TABLE")?,
            filling: take(".data.filling")?.try_into()?,
            generation: 0,
            grace: Grace::new()?,
            keys,
            operations,
        })
    }

    /// Returns how full the fuller table was, from 0 to 1.
    pub fn drain(&mut self, profile: &mut Profile) -> Result<f64, MapError> {
        let idle = self.generation;
        self.generation = (idle + 1) % GENERATIONS;
        self.filling.set(0, u32::from(self.generation == 1), 0)?;
        self.grace.wait()?;

        // Mapped only for now, since all of a mapped map counts as this process's memory.
        let mut rows = Window::<Row>::map(array(&self.rows)?, idle * ROWS, ROWS)?;
        let mut cells = Window::<Cell>::map(array(&self.cells)?, idle * CELLS, CELLS)?;
        let mut claims = Window::<Claim>::map(array(&self.claims)?, idle * CLAIMS, CLAIMS)?;
        let (row_claims, cell_claims) = claims.split_at_mut(ROWS);

        let mut taken: Vec<_> = release(cell_claims, &mut cells).collect();
        // In order of their rows, so that each owner is looked up once.
        taken.sort_unstable_by_key(|cell| cell.tag.0);
        let tagged: Vec<_> = (taken.iter())
            .filter_map(|cell| Some((cell.tag.parts()?, &cell.counters)))
            .filter(|((_, class), _)| self.operations.include(class.op))
            .collect();
        for cells in tagged.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let ((slot, _), _) = cells[0];
            let tally = match rows.get(slot) {
                Some(row) => profile.owners.entry(owner(&row.key, self.keys)).or_default(),
                None => &mut profile.overflow,
            };
            for ((_, class), counters) in cells {
                tally.add(*class, counters);
            }
        }
        let row_fill = release(row_claims, &mut rows).count() as f64 / ROWS as f64;
        Ok(row_fill.max(taken.len() as f64 / HASHED_CELLS as f64))
    }
}

/// Frees the claimed slots, and yields what they held.
fn release<T: Zeroable>(claims: &mut [Claim], slots: &mut [T]) -> impl Iterator<Item = T> {
    claims.iter_mut().zip(slots).filter(|(claim, _)| **claim != 0).map(|(claim, slot)| {
        *claim = 0;
        std::mem::replace(slot, T::zeroed())
    })
}

fn owner(key: &RowKey, keys: Keys) -> Owner {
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
    }
}

pub fn array(map: &Map) -> Result<&MapData, MapError> {
    match map {
        Map::Array(data) => Ok(data),
        _ => Err(MapError::ElementNotFound),
    }
}

/// Entries of an array map, mapped into this process while the kernel program leaves them alone.
pub struct Window<T> {
    bytes: MmapMut,
    entry: PhantomData<T>,
}

impl<T: Pod> Window<T> {
    pub fn map(map: &MapData, first: usize, count: usize) -> Result<Self, MapError> {
        let mut options = MmapOptions::new();
        options.offset((first * size_of::<T>()) as u64).len(count * size_of::<T>());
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
