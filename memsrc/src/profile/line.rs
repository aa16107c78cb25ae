//! Cache lines that cores take from each other.

use std::{collections::BTreeSet, rc::Rc};

use super::{Frame, Latency, Process, Region, Report, Symbol};

/// Samples of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uses {
    pub loads: u64,
    pub stores: u64,
    /// The stores that are known to have hit L1, and to have missed it.
    pub store_hits: u64,
    pub store_misses: u64,
    pub locked: u64,
    /// Stores, and the loads of atomic instructions.
    pub writes: u64,
    pub hitm: u64,
    pub peer: u64,
}

impl Uses {
    pub const fn contended(&self) -> u64 {
        self.hitm + self.peer
    }
}

impl std::ops::AddAssign for Uses {
    fn add_assign(&mut self, other: Self) {
        self.loads += other.loads;
        self.stores += other.stores;
        self.store_hits += other.store_hits;
        self.store_misses += other.store_misses;
        self.locked += other.locked;
        self.writes += other.writes;
        self.hitm += other.hitm;
        self.peer += other.peer;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    FalseSharing,
    TrueSharing,
    Unknown,
}

/// A global variable, and a place in it.
#[derive(Clone, Debug)]
pub struct Variable {
    pub symbol: Symbol,
    pub offset: u64,
    /// The way there from the variable, such as `[3].count`.
    pub field: Option<String>,
}

/// A place in the code, with its samples at one offset.
#[derive(Clone, Debug)]
pub struct Code {
    pub symbol: Symbol,
    pub line: Frame,
    pub samples: u64,
}

/// One byte of a line, at which accesses start.
#[derive(Clone, Debug)]
pub struct Offset {
    pub byte: u8,
    pub variable: Option<Variable>,
    pub uses: Uses,
    pub threads: BTreeSet<u32>,
    pub nodes: BTreeSet<u32>,
    /// The most sampled first.
    pub code: Vec<Code>,
}

#[derive(Clone, Debug)]
pub struct CacheLine {
    /// Of its first byte, in the first process that had to wait for it.
    pub address: u64,
    pub region: Region,
    /// Where in its file or segment a line of shared memory is.
    pub shared_offset: Option<u64>,
    pub processes: Vec<Process>,
    pub uses: Uses,
    /// Of the contended loads.
    pub latency: Latency,
    pub verdict: Verdict,
    pub evidence: Rc<str>,
    pub offsets: Vec<Offset>,
}

/// The contended lines of a run.
pub struct Contention {
    /// All samples, in one row.
    pub report: Report,
    pub line_size: u8,
    /// The worst first.
    pub lines: Vec<CacheLine>,
    /// How many more the limit left out.
    pub cut: usize,
}
