//! How samples are taken, and what they can therefore tell.

use std::{fmt, sync::Arc};

use memsrc_common::{Level, Op};
use serde::{Deserialize, Serialize};

use crate::number::count;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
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
            Self::Counters => "counters",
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

impl Rate {
    pub const fn period(self) -> Option<u64> {
        match self {
            Self::Period(period) => Some(period),
            Self::Frequency(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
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

/// What the hardware can report. A zero in anything else means "unknown".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Reported {
    pub hitm: bool,
    pub peer: bool,
    pub tlb: bool,
    pub locked: bool,
    pub cxl: bool,
}

impl Reported {
    /// What IBS reports of loads and of stores.
    pub fn by_ibs(knows_hitm: bool) -> [Self; 2] {
        let of_stores = Self { tlb: true, locked: true, ..Self::default() };
        [Self { hitm: knows_hitm, cxl: true, ..of_stores }, of_stores]
    }

    /// What PEBS or POWER reports of loads and of stores. `detailed` loads have TLB and lock.
    pub fn by_core(detailed: bool, stores_like_loads: bool) -> [Self; 2] {
        let of_loads = Self { hitm: true, tlb: detailed, locked: detailed, ..Self::default() };
        [of_loads, if stores_like_loads { of_loads } else { Self::default() }]
    }
}

#[derive(Clone, Debug)]
pub struct Sampling {
    pub source: Source,
    /// A saved report need not say.
    pub rate: Option<Rate>,
    /// Loads of at most this many cycles are not sampled.
    pub ldlat: Option<u16>,
    /// IBS drops the accesses that hit L3 or nearer.
    pub l3_miss_only: bool,
    /// The names of the events without a data source, if those are what is counted.
    pub events: Arc<[String]>,
    pub operations: Operations,
    /// Of the main operation.
    pub reported: Reported,
    pub of_stores: Reported,
}

impl Sampling {
    /// The lowest threshold that PEBS has, which lets every load through.
    pub const MIN_LDLAT: u16 = 3;

    /// Without a filter.
    pub fn new(
        source: Source,
        rate: Option<Rate>,
        operations: Operations,
        [of_loads, of_stores]: [Reported; 2],
    ) -> Self {
        let reported = operations.choose(of_loads, of_stores);
        Self {
            source,
            rate,
            ldlat: None,
            l3_miss_only: false,
            events: Arc::default(),
            operations,
            reported,
            of_stores,
        }
    }

    /// The name of the event that is counted under `op` and `level`, if it is one.
    pub fn event(&self, op: Op, level: Level) -> Option<&str> {
        self.events.get(level as usize).filter(|_| op == Op::Event).map(String::as_str)
    }

    /// Whether such samples make up a row's headline. Different events do not add up.
    pub fn is_main(&self, op: Op, level: Level) -> bool {
        op == self.main_op() && (op != Op::Event || level == Level::ALL[0])
    }

    pub fn has_latency(&self) -> bool {
        self.main_op() == Op::Load && self.source != Source::Counters
    }

    pub fn reported_of(&self, op: Op) -> Reported {
        if op == Op::Store { self.of_stores } else { self.reported }
    }

    /// The latency up to which loads are left out, if any are.
    pub fn threshold(&self) -> Option<u16> {
        self.ldlat.filter(|&ldlat| ldlat > Self::MIN_LDLAT)
    }

    pub fn reports_contention(&self) -> bool {
        self.reported.hitm || self.reported.peer
    }

    /// For samples that report neither HITM nor peer snoops: the cause and the remedy.
    pub fn why_no_contention(&self) -> (String, &'static str) {
        match self.source {
            Source::Ibs => (
                "IBS on Zen 3 cannot report HITM, and this is one or may be".into(),
                "`--by symbol,object` shows what waits for the levels l3 and remote_cache, which include those loads.",
            ),
            Source::Spe => (
                "this core's data sources are not known to memsrc".into(),
                "`--by symbol,object` shows what waits for the last-level cache.",
            ),
            source => (
                format!("{} do not report HITM", source.title()),
                "That takes memory sampling; `memsrc doctor` says what this machine has.",
            ),
        }
    }

    /// The period, if it is fixed.
    pub fn period(&self) -> Option<u64> {
        self.rate?.period()
    }

    /// Whether every event is counted, so that nothing is an estimate.
    pub fn is_exact(&self) -> bool {
        self.rate == Some(Rate::Period(1))
    }

    /// The operation whose levels are a row's headline.
    pub fn main_op(&self) -> Op {
        match (self.source, self.operations) {
            (Source::Faults, _) => Op::Fault,
            _ if !self.events.is_empty() => Op::Event,
            (_, Operations::Store) => Op::Store,
            _ => Op::Load,
        }
    }
}

/// The source, its rate and its threshold.
impl fmt::Display for Sampling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = match self.rate {
            Some(Rate::Frequency(hertz)) => format!("at {} Hz", count(hertz)),
            Some(Rate::Period(1)) => if self.source == Source::Counters {
                "at every event"
            } else {
                "counted one by one"
            }
            .into(),
            Some(Rate::Period(period)) => format!("at 1 in {}", count(period)),
            None => "at an unknown rate".into(),
        };
        let threshold = match (self.source, self.ldlat) {
            (Source::Faults | Source::Counters, _) => String::new(),
            (_, None) if self.l3_miss_only => ", only L3 misses".into(),
            (_, Some(ldlat)) if self.threshold().is_some() => {
                format!(", only loads over {ldlat} cycles")
            }
            (_, Some(ldlat)) => format!(", unfiltered (ldlat={ldlat})"),
            (_, None) => ", unfiltered".into(),
        };
        write!(f, "{} {rate}{threshold}", self.source.title())
    }
}
