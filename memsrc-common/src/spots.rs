//! The tables that say where in a process samples were taken. They exist only when asked for.
//!
//! A [`Spot`] stands in for a [`Cell`](crate::tables::Cell) and adds raw addresses, to which the
//! loader gives their meaning.

use bytemuck::{Pod, Zeroable};

use crate::{sample::Counters, tables::Tag};

/// Which samples get a spot, and how exact it is. The loader changes this while the program runs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Focus {
    /// The bits of the instruction's address to keep.
    pub code_mask: u64,
    /// The bits of the data's address to keep.
    pub data_mask: u64,
    /// The bits of a PID that must match.
    pub pid_mask: u32,
    /// One more than the PID, so that nothing matches the default.
    pub next_pid: u32,
}

impl Focus {
    /// On one process, or on all.
    pub const fn new(pid: Option<u32>, code_mask: u64, data_mask: u64) -> Self {
        match pid {
            Some(pid) => Self { code_mask, data_mask, pid_mask: u32::MAX, next_pid: pid + 1 },
            None => Self { code_mask, data_mask, pid_mask: 0, next_pid: 1 },
        }
    }

    /// Whether that process's samples get spots.
    #[inline(always)]
    pub const fn is_on(&self, pid: u32) -> bool {
        (pid & self.pid_mask).wrapping_add(1) == self.next_pid
    }
}

/// What tells spots apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SpotKey {
    /// The row and class.
    pub tag: Tag,
    /// The instruction.
    pub ip: u64,
    /// The data.
    pub address: u64,
    /// The size of the data's page in KiB, or 0.
    pub page_kib: u32,
    /// One more than the slot of its [`Stack`], or 0.
    pub stack: u32,
}

/// A slot of the spot table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Spot {
    /// Of the key and the process's epoch. Never zero in a slot that is in use.
    pub hash: u64,
    /// Whose counters these are.
    pub key: SpotKey,
    /// When its first sample was taken, which says what was mapped at its addresses.
    pub time: u64,
    /// The sums so far.
    pub counters: Counters,
}

/// Each process shares one of this many counters, which goes up whenever it maps something. So an
/// address that is used again gets a new spot.
pub const EPOCHS: u32 = 1 << 12;

/// A slot of the stack table. Each list has the innermost frame first and ends at a zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    /// Of all frames but the very first, which the spot has more exactly.
    pub hash: u64,
    /// Empty for a sample in user space.
    pub kernel: [u64; 32],
    /// Empty for a kernel thread.
    pub user: [u64; 96],
}
