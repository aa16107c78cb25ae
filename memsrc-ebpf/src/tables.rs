//! Finds a sample's row and cell, and adds the sample to it.
//!
//! The tables are open-addressed arrays. A kernel hash map would take a lock to insert, and
//! every system call that reads it would make that CPU's samples skip the program.

use core::mem::offset_of;

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array, programs::PerfEventContext};
use aya_log_ebpf::debug;
use memsrc_common::{
    sample::{Counters, Sample},
    tables::{
        CELL_BITS, CELLS, Cell, Claims, GENERATIONS, ROW_BITS, ROWS, Row, RowKey, SPARE_CELLS, Tag,
    },
};

use crate::{atomic, kernel::Task, key::HashedKey, opaque::opaque};

/// How many slots are tried before a sample goes to the `other` row.
const PROBES: usize = 32;
/// 2⁶⁴ over the golden ratio: the product's high bits depend on every bit of the input.
pub const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

#[map]
static ROW_TABLE: Array<Row> = table(ROWS);
#[map]
static CELL_TABLE: Array<Cell> = table(CELLS);
#[map]
static ROW_CLAIMS: Array<Claims> = table(ROWS / Claims::SLOTS);
#[map]
static CELL_CLAIMS: Array<Claims> = table(CELLS / Claims::SLOTS);
#[map]
static SPARE_TABLE: Array<Cell> = table(SPARE_CELLS);
#[map]
static SPARE_CLAIMS: Array<Claims> = table(SPARE_CELLS / Claims::SLOTS);

/// The generation being filled. Only the loader writes it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.filling")]
static mut FILLING: u32 = 0;

#[expect(clippy::cast_possible_truncation, reason = "the tables are far smaller")]
const fn table<T>(slots: usize) -> Array<T> {
    Array::with_max_entries((GENERATIONS * slots) as u32, BPF_F_MMAPABLE)
}

/// # Safety
/// `sums` points into a map value.
#[inline(always)]
unsafe fn add_counters(sums: *mut Counters, amounts: &Counters) {
    macro_rules! add {
        ($field:ident) => {
            // SAFETY: the offset is within `sums`.
            unsafe { atomic::add::<{ offset_of!(Counters, $field) }>(sums.cast(), $field) }
        };
    }
    let Counters { samples, accesses, scaled_squares, latency, weighted_latency, tlb_miss, locked } =
        *amounts;
    add!(samples);
    add!(accesses);
    add!(scaled_squares);
    if latency != 0 {
        add!(latency);
        add!(weighted_latency);
    }
    if tlb_miss != 0 {
        add!(tlb_miss);
    }
    if locked != 0 {
        add!(locked);
    }
}

/// The slots to try for `hash` in a table whose slot numbers have that many `bits`.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the tables are far smaller")]
pub fn probes(hash: u64, bits: u8) -> impl Iterator<Item = usize> {
    // Multiplying alone would leave a lattice, in which sequences that meet once meet again.
    let hashes = (0..PROBES).scan(hash, |next, _| {
        let hash = *next;
        *next = (hash ^ hash >> 32).wrapping_mul(MIX);
        Some(hash)
    });
    hashes.map(move |hash| (hash >> (u64::BITS - u32::from(bits))) as usize)
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "it is 4")]
pub fn try_claim(claims: &Array<Claims>, index: u32) -> bool {
    let claims = claims.get_ptr_mut(index / Claims::SLOTS as u32);
    // SAFETY: a map value.
    claims.is_some_and(|claims| unsafe { atomic::try_claim(claims, index as usize) })
}

/// One copy of the tables.
#[derive(Clone, Copy)]
pub struct Generation(usize);

impl Generation {
    #[inline(always)]
    pub fn filling() -> Self {
        // SAFETY: an aligned word in a map.
        Self(unsafe { (&raw const FILLING).read_volatile() } as usize)
    }

    /// Counts `sample` for the current task.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the index was a `usize`")]
    pub fn add<const SPOTS: bool>(
        self,
        context: &PerfEventContext,
        sample: &Sample,
        address: impl FnOnce() -> u64,
    ) {
        let opaque = opaque();
        let class = opaque(sample.class().index() as u64) as usize;
        let amounts = sample.amounts().map(opaque);
        let task = Task::current();
        let row = if config!(keys.detailed).on() {
            self.row::<{ RowKey::WORDS }>(&HashedKey::common(task).detailed(task))
        } else {
            self.row::<{ RowKey::COMMON_WORDS }>(&HashedKey::common(task))
        };
        let tag = row.map(|row| Tag::new(row, class));
        let spot = tag.filter(|_| SPOTS).and_then(|tag| self.spot(context, tag, task, address));
        let counters = spot.or_else(|| {
            let cell =
                tag.and_then(|tag| self.cell(tag)).or_else(|| self.spare_cell(context, class))?;
            // SAFETY: a map value.
            Some(unsafe { &raw mut (*cell).counters })
        });
        if let Some(counters) = counters {
            // SAFETY: a map value.
            unsafe { add_counters(counters, &amounts.counters()) };
        }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the tables are far smaller")]
    pub const fn index(self, slot: usize, bits: u8) -> u32 {
        ((self.0 << bits) + slot) as u32
    }

    /// The slot of `key`, of which `WORDS` are in use. It is inserted if need be.
    /// A row that another CPU is still writing
    /// does not match, so the key merely gets a second slot.
    #[inline(always)]
    fn row<const WORDS: usize>(self, HashedKey { key, hash }: &HashedKey) -> Option<usize> {
        let (words, hash) = (key.words(), hash | 1);
        for slot in probes(hash, ROW_BITS) {
            let index = self.index(slot, ROW_BITS);
            let row = ROW_TABLE.get_ptr_mut(index)?;
            // SAFETY: a map value, which only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*row).hash).read_volatile();
                if found == hash && (0..WORDS).all(|word| (*row).key.words()[word] == words[word]) {
                    return Some(slot);
                }
                if found == 0 && try_claim(&ROW_CLAIMS, index) {
                    (*row).key = *key;
                    (&raw mut (*row).hash).write_volatile(hash);
                    return Some(slot);
                }
            }
        }
        None
    }

    #[inline(always)]
    fn cell(self, tag: Tag) -> Option<*mut Cell> {
        for slot in probes(tag.0.wrapping_mul(MIX), CELL_BITS) {
            let index = self.index(slot, CELL_BITS);
            let cell = CELL_TABLE.get_ptr_mut(index)?;
            // SAFETY: a map value, whose tag only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*cell).tag).read_volatile();
                if found == tag {
                    return Some(cell);
                }
                if found == Tag::FREE && try_claim(&CELL_CLAIMS, index) {
                    (&raw mut (*cell).tag).write_volatile(tag);
                    return Some(cell);
                }
            }
        }
        None
    }

    /// The cell that is kept for `class`, so that a full table costs the owner and nothing else.
    #[inline(always)]
    fn spare_cell(self, context: &PerfEventContext, class: usize) -> Option<*mut Cell> {
        let index = u32::try_from(self.0 * SPARE_CELLS + class).ok()?;
        let cell = SPARE_TABLE.get_ptr_mut(index)?;
        // SAFETY: a map value. CPUs that race here write the same tag.
        unsafe { (&raw mut (*cell).tag).write_volatile(Tag::new(Tag::NO_ROW, class)) };
        if try_claim(&SPARE_CLAIMS, index) {
            debug!(context, "the tables are full: class {} now counts as other", class);
        }
        Some(cell)
    }
}
