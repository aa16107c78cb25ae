//! Drains the kernel's tables: switch generations, wait out the running programs, then read and
//! clear the generation that nobody writes any more.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, AsRawFd},
    rc::Rc,
};

use aya::{
    Ebpf,
    maps::{Array, Map, MapData, MapError},
};
use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};
use memsrc_common::{
    Level, Op,
    config::{Config, Keys, Switch},
    sample::{Class, Counters},
    spots::{Spot, Stack},
    tables::{CELLS, Cell, Claims, GENERATIONS, ROWS, Row, RowKey, SPARE_CELLS, Tag},
};
use rustc_hash::FxHashMap;

use super::grace::Grace;
use crate::{
    names::Cgroups,
    profile::{Cgroup, Name, Operations, Owner, Process, Sink},
};

pub struct Tables {
    rows: Table<Row>,
    cells: Table<Cell>,
    spares: Table<Cell>,
    spots: Table<Spot>,
    stacks: Table<Stack>,
    filling: Array<MapData, u32>,
    generation: usize,
    grace: Grace,
    keys: Keys,
    /// IBS cannot be told to take only loads or stores, so the rest is left out here.
    operations: Operations,
}

impl Tables {
    pub fn take(
        ebpf: &mut Ebpf,
        config: &Config,
        operations: Operations,
    ) -> Result<Self, MapError> {
        let slots = |bits: u8| if bits == 0 { 0 } else { 1_usize << bits };
        let mut take = |name| take_map(ebpf, name);
        Ok(Self {
            rows: Table::new(take("ROW_TABLE")?, take("ROW_CLAIMS")?, ROWS),
            cells: Table::new(take("CELL_TABLE")?, take("CELL_CLAIMS")?, CELLS),
            spares: Table::new(take("SPARE_TABLE")?, take("SPARE_CLAIMS")?, SPARE_CELLS),
            spots: Table::new(
                take("SPOT_TABLE")?,
                take("SPOT_CLAIMS")?,
                slots(config.spots.spot_bits),
            ),
            stacks: Table::new(
                take("STACK_TABLE")?,
                take("STACK_CLAIMS")?,
                slots(config.spots.stack_bits),
            ),
            filling: take(".data.filling")?.try_into()?,
            generation: 0,
            grace: Grace::new()?,
            keys: config.keys,
            operations,
        })
    }

    /// The tables of spots are not even mapped until a drain is `with_spots`.
    pub fn drain(&mut self, with_spots: bool) -> Result<Drained, MapError> {
        let idle = self.generation;
        self.generation = (idle + 1) % GENERATIONS;
        self.filling.set(0, u32::from(self.generation == 1), 0)?;
        self.grace.wait()?;

        let rows = self.rows.empty(idle, |slot, row| (slot, row))?;
        let mut cells = self.cells.empty(idle, |_, cell| cell)?;
        cells.extend(self.spares.empty(idle, |_, cell| cell)?);
        let spots = if with_spots { self.spots.empty(idle, |_, spot| spot)? } else { Vec::new() };
        let stacks = self.stacks.empty(idle, |slot, stack| (slot, stack))?;
        Ok(Drained { rows, cells, spots, stacks, keys: self.keys, operations: self.operations })
    }
}

pub fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map, MapError> {
    ebpf.take_map(name).ok_or_else(|| MapError::InvalidName { name: name.into() })
}

/// The contents of one generation, each row and stack with its slot.
pub struct Drained {
    rows: Vec<(usize, Row)>,
    cells: Vec<Cell>,
    spots: Vec<Spot>,
    stacks: Vec<(usize, Stack)>,
    keys: Keys,
    operations: Operations,
}

impl Drained {
    /// How full the fuller table was, from 0 to 1.
    pub fn fill(&self) -> f64 {
        f64::max(self.rows.len() as f64 / ROWS as f64, self.cells.len() as f64 / CELLS as f64)
    }

    /// Makes each sample stand for `factor` times as many events.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub fn scale(&mut self, factor: impl Fn(Op, Level) -> f64) {
        let mut factors = FxHashMap::default();
        let cells = self.cells.iter_mut().map(|cell| (cell.tag, &mut cell.counters));
        for (tag, counters) in
            cells.chain(self.spots.iter_mut().map(|spot| (spot.key.tag, &mut spot.counters)))
        {
            let Some((_, Class { op, level, .. })) = tag.parts() else { continue };
            let factor = *factors.entry((op, level)).or_insert_with(|| factor(op, level));
            for sum in [&mut counters.accesses, &mut counters.weighted_latency] {
                *sum = (*sum as f64 * factor).round() as u64;
            }
            counters.scaled_squares = (counters.scaled_squares as f64 * factor * factor) as u64;
        }
    }

    pub fn spots(&self) -> &[Spot] {
        &self.spots
    }

    /// The row is a slot. Operations that were not asked for have neither.
    #[inline]
    pub fn row_and_class(&self, tag: Tag) -> Option<(usize, Class)> {
        tag.parts().filter(|(_, class)| self.operations.include(class.op))
    }

    /// Moves the spots' samples into cells, where they have no addresses.
    pub fn merge_spots_into_cells(&mut self) {
        let mut sums = FxHashMap::<_, Counters>::default();
        for Spot { key, counters, .. } in &self.spots {
            let sum = sums.entry(key.tag.0).or_default();
            match sum.checked_add(counters) {
                Some(both) => *sum = both,
                None => self.cells.push(Cell { tag: key.tag, counters: *counters }),
            }
        }
        self.cells.extend(sums.into_iter().map(|(tag, counters)| Cell { tag: Tag(tag), counters }));
        self.spots.clear();
    }

    /// From the innermost frame outwards.
    pub fn stack(&self, spot: &Spot) -> Option<impl Iterator<Item = u64>> {
        let stack = in_slot(&self.stacks, (spot.key.stack as usize).checked_sub(1)?)?;
        Some(
            [&stack.kernel[..], &stack.user]
                .into_iter()
                .flat_map(|frames| frames.iter().copied().take_while(|&frame| frame != 0)),
        )
    }

    pub fn owner(&self, row: usize, cgroups: Option<&Cgroups>) -> Option<Owner> {
        let key = &in_slot(&self.rows, row)?.key;
        Some(owner(
            key,
            self.keys,
            cgroups.filter(|_| self.keys.cgroup.on()).map(|all| all.get(key.cgroup)),
        ))
    }

    /// The samples of the processes that `wanted` picks which got no spot.
    pub fn samples_in_cells(&self, wanted: impl Fn(u32) -> bool) -> u64 {
        let row = |cell: &Cell| in_slot(&self.rows, self.row_and_class(cell.tag)?.0);
        let cells =
            self.cells.iter().filter(|cell| row(cell).is_some_and(|row| wanted(row.key.pid)));
        cells.map(|cell| cell.counters.samples).sum()
    }

    pub fn add_to(mut self, sink: &mut dyn Sink, cgroups: Option<&Cgroups>) {
        // In the order of their rows, so that each owner is looked up once.
        self.cells.sort_by_cached_key(|cell| cell.tag.0);
        let mut wanted = self
            .cells
            .iter()
            .filter_map(|cell| Some((self.row_and_class(cell.tag)?, &cell.counters)))
            .peekable();
        let cgroups = cgroups.filter(|_| self.keys.cgroup.on());
        // A loop of its own, in which the cache misses overlap.
        let cgroups: Vec<_> =
            self.rows.iter().map(|(_, row)| cgroups.map(|all| all.get(row.key.cgroup))).collect();
        let mut rows = self.rows.iter().zip(cgroups);
        while let Some(&((slot, _), _)) = wanted.peek() {
            let row = rows.find(|((row, _), _)| *row == slot);
            let tally =
                sink.tally_mut(row.map(|((_, row), cgroup)| owner(&row.key, self.keys, cgroup)));
            while let Some(((_, class), counters)) = wanted.next_if(|((row, _), _)| *row == slot) {
                tally.add(class, counters);
            }
        }
    }
}

fn in_slot<T>(table: &[(usize, T)], slot: usize) -> Option<&T> {
    Some(&table[table.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?].1)
}

/// A table's slots, and their claims.
struct Table<T> {
    slots: Generations<T>,
    claims: Generations<Claims>,
}

impl<T: Pod> Table<T> {
    fn new(slots: Map, claims: Map, size: usize) -> Self {
        Self {
            slots: Generations::new(slots, size),
            claims: Generations::new(claims, size / Claims::SLOTS),
        }
    }

    /// Frees the claimed slots of an idle generation, and returns what `keep` makes of each one's
    /// number and contents.
    fn empty<U>(
        &mut self,
        generation: usize,
        keep: impl Fn(usize, T) -> U,
    ) -> Result<Vec<U>, MapError> {
        let mut claimed = Vec::new();
        for (index, claims) in self.claims.get(generation)?.iter_mut().enumerate() {
            if claims.0 != 0 {
                let (claims, slots) = (std::mem::take(claims), index * Claims::SLOTS..);
                claimed.extend(slots.take(Claims::SLOTS).filter(|&slot| claims.of(slot) != 0));
            }
        }
        if claimed.is_empty() {
            return Ok(Vec::new());
        }
        // A loop of its own, in which the processor can wait for many cache misses at once.
        let slots = self.slots.get(generation)?;
        Ok(claimed
            .into_iter()
            .map(|slot| keep(slot, std::mem::replace(&mut slots[slot], T::zeroed())))
            .collect())
    }
}

/// An array map. Each generation is mapped when it is first needed, since all that is mapped
/// counts as this process's memory.
struct Generations<T> {
    map: Map,
    /// Of one generation.
    size: usize,
    windows: [Option<Window<T>>; GENERATIONS],
}

impl<T: Pod> Generations<T> {
    fn new(map: Map, size: usize) -> Self {
        Self { map, size, windows: Default::default() }
    }

    fn get(&mut self, generation: usize) -> Result<&mut [T], MapError> {
        Ok(match &mut self.windows[generation] {
            Some(window) => window,
            None if self.size == 0 => &mut [],
            unmapped => unmapped.insert(Window::map(&self.map, generation * self.size, self.size)?),
        })
    }
}

fn owner(key: &RowKey, keys: Keys, cgroup: Option<Rc<Cgroup>>) -> Owner {
    let when = |switch: Switch, value| switch.on().then_some(value);
    // Each CPU has an idle task of its own, all with PID 0 and named after the CPU.
    let process = match key.pid {
        0 => Process { pid: 0, started: 0, name: Name::IDLE },
        pid => Process { pid, started: key.started, name: key.process_name.into() },
    };
    Owner {
        process: keys.process.on().then_some(process),
        tid: when(keys.tid, key.tid),
        thread_name: keys.thread_name.on().then(|| key.thread_name.into()),
        cpu: when(keys.cpu, key.cpu),
        node: when(keys.node, key.node),
        cgroup,
        ..Owner::default()
    }
}

/// Entries of an array map, to be used only while the kernel program leaves them alone.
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
        // SAFETY: the map cannot shrink, and any bytes are a valid `T`.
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
