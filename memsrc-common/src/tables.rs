//! The layout of the tables that the kernel program counts in and the loader drains.
//!
//! A [`Row`] says who, and a [`Cell`] holds the counters of one row and one [`Class`]. Each table
//! exists twice: the program fills one generation while the loader empties the other.

use bytemuck::{Pod, Zeroable};

use crate::{
    Level,
    sample::{Class, Counters},
};

/// How often each table exists.
pub const GENERATIONS: usize = 2;
/// The bits of a row's slot.
pub const ROW_BITS: u8 = 15;
/// The bits of a cell's slot.
pub const CELL_BITS: u8 = 17;
/// Rows in one generation.
pub const ROWS: usize = 1 << ROW_BITS;
/// Cells in one generation.
pub const CELLS: usize = 1 << CELL_BITS;
/// Every class has a spare cell for the samples that found no room, so none is ever dropped.
pub const SPARE_CELLS: usize = Class::COUNT.next_multiple_of(Claims::SLOTS);

/// The counters of a few neighbouring slots, each of which is not zero once its slot is taken.
/// A CPU adds to one at most once, so none carries into the next.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Claims(pub u64);

impl Claims {
    /// How many counters there are.
    pub const SLOTS: usize = 4;

    /// What adds 1 to the counter of `slot`.
    #[inline(always)]
    pub const fn unit(slot: usize) -> u64 {
        1 << (16 * (slot % Self::SLOTS))
    }

    /// The counter of `slot`, in its units.
    #[inline(always)]
    pub const fn of(self, slot: usize) -> u64 {
        self.0 & (0xffff * Self::unit(slot))
    }
}

/// A task's name as the kernel stores it, in words that compare quickly.
pub type RawName = [u64; 2];

/// Who a sample belongs to. What was not asked for stays zero.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RowKey {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// When the process started, which tells it from a later one with the same PID.
    pub started: u64,
    /// The process's name at the time of the sample, which tells the programs of an exec apart.
    pub process_name: RawName,
    /// The id of its cgroup in the unified hierarchy.
    pub cgroup: u64,
    /// The thread's name.
    pub thread_name: RawName,
    /// The CPU that ran it.
    pub cpu: u32,
    /// That CPU's NUMA node.
    pub node: u32,
}

impl RowKey {
    /// Its size in words.
    pub const WORDS: usize = size_of::<Self>() / 8;
    /// The first words, which are all that most runs fill and have to compare.
    pub const COMMON_WORDS: usize = core::mem::offset_of!(Self, thread_name) / 8;

    /// The key as words, to hash and compare.
    #[inline(always)]
    pub fn words(&self) -> [u64; Self::WORDS] {
        bytemuck::must_cast(*self)
    }
}

/// A slot of the row table. One key may sit in several; the loader merges them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    /// The key's hash, never zero in a slot that is in use.
    pub hash: u64,
    /// Whose row this is.
    pub key: RowKey,
}

/// A slot of the cell table: one cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cell {
    /// Whose counters these are.
    pub tag: Tag,
    /// The sums so far.
    pub counters: Counters,
}

/// The row and class of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub u64);

impl Tag {
    /// The tag of a cell that nobody counts in.
    pub const FREE: Self = Self(0);
    /// The row of the samples that found no room.
    pub const NO_ROW: usize = ROWS;
    const CLASS_BITS: u32 = 16;

    /// The tag for the class with index `class` in the row at slot `row`.
    #[inline(always)]
    pub const fn new(row: usize, class: usize) -> Self {
        Self((((row + 1) << Self::CLASS_BITS) | class) as u64)
    }

    /// The slot of the row and the class, unless the cell is free.
    pub fn parts(self) -> Option<(usize, Class)> {
        let bits = usize::try_from(self.0).ok()?;
        let row = (bits >> Self::CLASS_BITS).checked_sub(1)?;
        Some((row, Class::from_index(bits & ((1 << Self::CLASS_BITS) - 1))?))
    }
}

const _: () = assert!(Class::COUNT <= 1 << Tag::CLASS_BITS && size_of::<Cell>() == 64);

/// What each CPU counts outside the tables.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CpuCounts {
    /// Runs of the program, in scope or not. Counted only at a fixed period.
    pub runs: u64,
    /// Samples in scope that were no memory operation.
    pub not_memory: u64,
}

/// One bit for each of the PIDs that Linux can hand out, in this many words.
pub const PID_WORDS: u32 = (1 << 22) / u64::BITS;

/// The word and the mask of a PID's bit.
#[inline(always)]
pub const fn pid_bit(pid: u32) -> (u32, u64) {
    (pid / u64::BITS, 1 << (pid % u64::BITS))
}

/// The node of a block of memory. The kernel spaces the entries of an array by eight bytes.
pub type Node = u64;
/// For a block that is on no one node.
pub const NO_NODE: Node = Node::MAX;
/// Set in a node that has no CPUs, as CXL memory has none.
pub const EXPANDER: Node = 1 << 32;

/// Where a page fault found its page.
#[inline(always)]
pub fn level_of_fault(page: Node, cpu: impl FnOnce() -> Node) -> Level {
    match page {
        NO_NODE => Level::Unknown,
        _ if page == cpu() => Level::Dram,
        _ => Level::RemoteDram,
    }
}

/// Intel's driver reports CXL memory as DRAM, local or remote.
#[inline(always)]
pub fn level_with_cxl(reported: Level, page: impl FnOnce() -> Node) -> Level {
    let is_expander = |node| node != NO_NODE && node & EXPANDER != 0;
    if matches!(reported, Level::Dram | Level::RemoteDram) && is_expander(page()) {
        Level::Cxl
    } else {
        reported
    }
}

/// How many cgroups a scope can have, each with its descendants.
pub const SCOPE_CGROUPS: u32 = 32;

/// A cgroup was made or removed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupChange {
    /// Its id, which is also the inode of its folder.
    pub id: u64,
    /// The id of its parent, or [`Self::REMOVED`].
    pub parent: u64,
    /// The name of its folder, up to a NUL.
    pub name: [u8; 256],
}

impl CgroupChange {
    /// No cgroup has this id.
    pub const REMOVED: u64 = 0;
}
