//! Finds a sample's row and cell, and adds the sample to it.
//!
//! Both tables are open-addressed arrays. A kernel hash map would take a lock to insert, and
//! every system call that reads it would make that CPU's samples skip the program.

use core::mem::offset_of;

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array, programs::PerfEventContext};
use aya_log_ebpf::debug;
use memsrc_common::{
    sample::{Counters, Sample},
    tables::{CELLS, CLAIMS, Cell, Claim, GENERATIONS, HASHED_CELLS, ROWS, Row, RowKey, Tag},
};

use crate::{atomic, opaque::opaque};

/// How many slots are tried before a sample goes to the `other` row.
const PROBES: usize = 16;
/// 2⁶⁴ over the golden ratio: the product's high bits depend on every bit of the input.
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

#[map]
static ROW_TABLE: Array<Row> = table(ROWS);
#[map]
static CELL_TABLE: Array<Cell> = table(CELLS);
#[map]
static CLAIM_TABLE: Array<Claim> = table(CLAIMS);

/// The generation being filled. Only the loader writes it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.filling")]
static mut FILLING: u32 = 0;

#[expect(clippy::cast_possible_truncation, reason = "the tables are far smaller")]
const fn table<T>(slots: usize) -> Array<T> {
    Array::with_max_entries((GENERATIONS * slots) as u32, BPF_F_MMAPABLE)
}

/// What one sample adds, and to which class.
pub struct Increment {
    class: usize,
    amounts: Counters,
}

impl Increment {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the index was a `usize`")]
    pub fn new(sample: &Sample) -> Self {
        let (opaque, amounts) = (opaque(), sample.counters());
        Self {
            class: opaque(sample.class().index() as u64) as usize,
            amounts: Counters {
                samples: amounts.samples,
                accesses: opaque(amounts.accesses),
                scaled_squares: opaque(amounts.scaled_squares),
                latency: opaque(amounts.latency),
                wait: opaque(amounts.wait),
                tlb_miss: opaque(amounts.tlb_miss),
                locked: opaque(amounts.locked),
            },
        }
    }

    /// Adds it to the row of `key`.
    #[inline(always)]
    pub fn add(&self, context: &PerfEventContext, key: &RowKey) {
        // SAFETY: an aligned word in a map.
        let generation = Generation(unsafe { (&raw const FILLING).read_volatile() } as usize);
        let cell = generation
            .row(key)
            .and_then(|row| generation.hashed_cell(Tag::new(row, self.class)))
            .or_else(|| generation.overflow_cell(context, self.class));
        if let Some(cell) = cell {
            // SAFETY: a map value.
            unsafe { add_counters(&raw mut (*cell).counters, &self.amounts) };
        }
    }
}

/// # Safety
/// `sums` points into a map value.
#[inline(always)]
unsafe fn add_counters(sums: *mut Counters, amounts: &Counters) {
    macro_rules! add {
        ($($field:ident),+) => {
            let Counters { $($field),+ } = *amounts;
            $(if $field != 0 {
                // SAFETY: the offset is within `sums`.
                unsafe { atomic::add::<{ offset_of!(Counters, $field) }>(sums.cast(), $field) };
            })+
        };
    }
    add!(samples, accesses, scaled_squares, latency, wait, tlb_miss, locked);
}

/// Breaks up the lattice that multiplying alone leaves, in which probe sequences would coincide.
#[inline(always)]
fn scramble(product: u64) -> u64 {
    (product ^ product >> 32).wrapping_mul(MIX)
}

/// The slots to try for `hash` in a table of `SLOTS`. The step is odd, so none comes twice.
#[inline(always)]
fn probes<const SLOTS: usize>(hash: u64) -> impl Iterator<Item = usize> {
    let step = hash << SLOTS.ilog2() | 1 << (u64::BITS - SLOTS.ilog2());
    (0..PROBES as u64).map(move |attempt| {
        let position = hash.wrapping_add(step.wrapping_mul(attempt));
        (position >> (u64::BITS - SLOTS.ilog2())) as usize
    })
}

#[derive(Clone, Copy)]
struct Generation(usize);

impl Generation {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the tables are far smaller")]
    fn slot<T>(self, table: &Array<T>, slots: usize, index: usize) -> Option<*mut T> {
        table.get_ptr_mut((self.0 * slots + index) as u32)
    }

    #[inline(always)]
    fn try_claim(self, index: usize) -> bool {
        // SAFETY: a map value.
        self.slot(&CLAIM_TABLE, CLAIMS, index)
            .is_some_and(|claim| unsafe { atomic::try_claim(claim) })
    }

    /// The slot of `key`, which is inserted if need be. A row that another CPU is still writing
    /// does not match, so the key merely gets a second slot.
    #[inline(always)]
    fn row(self, key: &RowKey) -> Option<usize> {
        let words = key.words();
        let folded = words.iter().fold(0_u64, |sum, word| sum.wrapping_mul(MIX) ^ word);
        let hash = scramble(folded) | 1;
        for index in probes::<ROWS>(hash) {
            let row = self.slot(&ROW_TABLE, ROWS, index)?;
            // SAFETY: a map value, which only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*row).hash).read_volatile();
                if found == hash && (*row).key.words().iter().zip(words).all(|(a, b)| *a == b) {
                    return Some(index);
                }
                if found == 0 && self.try_claim(index) {
                    (*row).key = *key;
                    (&raw mut (*row).hash).write_volatile(hash);
                    return Some(index);
                }
            }
        }
        None
    }

    #[inline(always)]
    fn hashed_cell(self, tag: Tag) -> Option<*mut Cell> {
        for index in probes::<HASHED_CELLS>(scramble(tag.0.wrapping_mul(MIX))) {
            let cell = self.slot(&CELL_TABLE, CELLS, index)?;
            // SAFETY: a map value, whose tag only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*cell).tag).read_volatile();
                if found == tag {
                    return Some(cell);
                }
                if found == Tag::FREE && self.try_claim(ROWS + index) {
                    (&raw mut (*cell).tag).write_volatile(tag);
                    return Some(cell);
                }
            }
        }
        None
    }

    /// The cell that is kept for `class`, so that a full table costs the owner and nothing else.
    #[inline(always)]
    fn overflow_cell(self, context: &PerfEventContext, class: usize) -> Option<*mut Cell> {
        let index = HASHED_CELLS + class;
        let cell = self.slot(&CELL_TABLE, CELLS, index)?;
        // SAFETY: a map value. CPUs that race here write the same tag.
        unsafe { (&raw mut (*cell).tag).write_volatile(Tag::new(Tag::NO_ROW, class)) };
        if self.try_claim(ROWS + index) {
            debug!(context, "the tables are full: class {} now counts as other", class);
        }
        Some(cell)
    }
}
