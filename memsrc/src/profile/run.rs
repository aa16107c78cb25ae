//! How a profile was taken, and what was lost on the way.

use std::{fmt, time::Duration};

use memsrc_common::Op;
use serde::Serialize;

use crate::{error::Error, host::CpuList};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Pebs,
    Ibs,
    Power,
    Spe,
    Counters,
    Faults,
}

impl Source {
    pub const fn title(self) -> &'static str {
        match self {
            Self::Pebs => "Intel PEBS",
            Self::Ibs => "AMD IBS",
            Self::Power => "POWER marked events",
            Self::Spe => "Arm SPE",
            Self::Counters => "cache counters",
            Self::Faults => "page faults",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second, for each event on each CPU. The kernel adapts the period.
    Frequency(u64),
    /// Events for each sample.
    Period(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operations {
    Load,
    Store,
    #[default]
    All,
}

impl Operations {
    /// What is reported of the main operation.
    pub fn choose(self, of_loads: Reported, of_stores: Reported) -> Reported {
        if self == Self::Store { of_stores } else { of_loads }
    }

    pub fn include(self, op: Op) -> bool {
        match self {
            Self::Load => op == Op::Load,
            Self::Store => op == Op::Store,
            Self::All => true,
        }
    }
}

/// The processor modes whose accesses count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Both,
    User,
    Kernel,
}

/// What the hardware can report. A zero in anything else means "unknown".
#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Reported {
    pub hitm: bool,
    pub peer: bool,
    pub tlb: bool,
    pub locked: bool,
    pub cxl: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub source: Source,
    pub rate: Rate,
    /// Loads of at most this many cycles are not sampled.
    pub ldlat: Option<u16>,
    pub operations: Operations,
    /// Of the main operation.
    pub reported: Reported,
    pub of_stores: Reported,
}

impl Sampling {
    /// The lowest threshold that PEBS has, which lets every load through.
    pub const MIN_LDLAT: u16 = 3;

    pub fn reported_of(&self, op: Op) -> Reported {
        if op == Op::Store { self.of_stores } else { self.reported }
    }

    /// Whether every event is counted, so that nothing is an estimate.
    pub fn is_exact(&self) -> bool {
        self.rate == Rate::Period(1)
    }

    /// The operation whose levels are a row's headline.
    pub fn main_op(&self) -> Op {
        match (self.source, self.operations) {
            (Source::Faults, _) => Op::Fault,
            (_, Operations::Store) => Op::Store,
            _ => Op::Load,
        }
    }
}

/// A cgroup with its descendants, as the user named it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Cgroup(String),
    Container(String),
    Pod(String),
}

/// Whose samples count. Every part that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub pids: Vec<u32>,
    /// The program that memsrc starts, which counts with its descendants.
    pub command: Option<String>,
    /// Being under any one of them is enough.
    pub cgroups: Vec<Selector>,
    pub cpus: Option<CpuList>,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lost {
    /// Samples that the kernel took but did not pass to the program. It counts none of them, so
    /// this is estimated from the events' counts, which works only at a fixed period.
    pub skipped: Option<u64>,
    /// How often the kernel paused an event for sampling too fast.
    pub throttled: u64,
    /// The share of time in which an event had to yield the PMU.
    pub multiplexed: f64,
    /// Samples that the hardware reported as unusable.
    pub dropped: u64,
    /// What `multiplexed` is a share of, added up over the events.
    #[serde(skip)]
    pub time_enabled: Duration,
    #[serde(skip)]
    pub time_off: Duration,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub sampling: Sampling,
    pub scope: Scope,
    pub duration: Duration,
    /// Sampled operations that did not touch memory.
    pub not_memory: u64,
    pub lost: Lost,
    /// Why page faults were counted when memory sampling was wanted.
    pub fallback: Option<Error>,
    /// What else a reader must know, in sentences.
    pub notes: Vec<String>,
}
