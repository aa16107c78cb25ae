//! Where and when a profile was taken, and what was lost on the way.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Sampling, Scope};
use crate::{error::Error, host::CpuList};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lost {
    /// Samples that the kernel took but did not pass to the program. It counts none of them, so
    /// this is estimated from the events' counts, which works only at a fixed period.
    pub skipped: Option<u64>,
    /// How often the kernel paused an event for sampling too fast.
    pub throttled: u64,
    /// The share of time in which an event had to yield the PMU. A recording does not say.
    pub multiplexed: Option<f64>,
    /// Samples that the hardware reported as unusable.
    pub dropped: u64,
    /// Records that found a ring buffer full.
    pub overrun: u64,
    /// How often SPE stopped because its buffer was full.
    pub truncated: u64,
    /// In how many stretches SPE skipped operations because it was still following another.
    pub collisions: u64,
    /// The share of time in which SPE was stopped to be read.
    pub paused: f64,
    /// What `multiplexed` or `paused` is a share of, added up over the events.
    #[serde(skip)]
    pub time_enabled: Duration,
    #[serde(skip)]
    pub time_off: Duration,
}

impl Lost {
    pub fn share_off(&self) -> f64 {
        self.time_off.div_duration_f64(self.time_enabled.max(Duration::from_nanos(1))).min(1.0)
    }
}

/// Where the samples were taken.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub host: Option<String>,
    pub cpu: Option<String>,
    pub arch: Option<String>,
    pub kernel: Option<String>,
    /// The CPUs of each NUMA node.
    pub nodes: BTreeMap<u32, CpuList>,
}

impl Machine {
    pub fn node_of(&self, cpu: u32) -> Option<u32> {
        self.nodes.iter().find(|(_, cpus)| cpus.contains(cpu)).map(|(&node, _)| node)
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub machine: Rc<Machine>,
    /// The file that the samples were read from.
    pub file: Option<String>,
    /// Whether perf took them.
    pub recorded: bool,
    pub sampling: Sampling,
    pub scope: Scope,
    /// Of a recording: from its first sample to its last, and zero where that is unknown.
    pub duration: Duration,
    /// Sampled operations that did not touch memory.
    pub not_memory: u64,
    pub lost: Lost,
    /// Why counters or page faults were taken when memory sampling was wanted.
    pub fallback: Option<Error>,
    /// What else a reader must know, in sentences.
    pub notes: Vec<String>,
}

impl Run {
    pub fn seconds(&self) -> Option<f64> {
        (!self.duration.is_zero()).then_some(self.duration.as_secs_f64())
    }
}
