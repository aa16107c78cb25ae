//! The fields that JSON and CSV share.

use std::borrow::Cow;

use memsrc_common::{Level, Op, sample::waits};
use serde::Serialize;

use crate::profile::{Counts, Key, Latency, Owner, Reported};

/// A field that says who a row is, in JSON and CSV.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OwnerField(Key);

#[derive(Serialize)]
#[serde(untagged)]
pub enum OwnerValue<'a> {
    Number(u32),
    Text(Cow<'a, str>),
}

impl OwnerField {
    /// One for each key, and the name that goes with a PID or TID.
    pub fn of(by: &[Key]) -> Vec<Self> {
        let mut keys = by.to_vec();
        let last_id = by.iter().rposition(|key| matches!(key, Key::Pid | Key::Tid));
        if let Some(index) = last_id.filter(|_| !by.contains(&Key::Comm)) {
            keys.insert(index + 1, Key::Comm);
        }
        keys.into_iter().map(Self).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Key::Pid => "pid",
            Key::Tid => "tid",
            Key::Comm => "comm",
            Key::Cpu => "cpu",
            Key::Node => "node",
        }
    }

    pub fn value(self, owner: &Owner) -> Option<OwnerValue<'_>> {
        match self.0 {
            Key::Pid => owner.process.map(|process| OwnerValue::Number(process.pid)),
            Key::Tid => owner.tid.map(OwnerValue::Number),
            Key::Comm => owner.name().map(|name| OwnerValue::Text(name.text())),
            Key::Cpu => owner.cpu.map(OwnerValue::Number),
            Key::Node => owner.node.map(OwnerValue::Number),
        }
    }
}

/// Samples with each property; `None` where the hardware cannot report it.
#[derive(Serialize)]
pub struct Flags {
    pub hitm: Option<u64>,
    pub hitm_accesses: Option<u64>,
    pub peer: Option<u64>,
    pub tlb_miss: Option<u64>,
    pub locked: Option<u64>,
}

impl Flags {
    pub fn new(counts: &Counts, reported: Reported) -> Self {
        let known = |reported: bool, count: u64| (reported || count > 0).then_some(count);
        Self {
            hitm: known(reported.hitm, counts.hitm),
            hitm_accesses: known(reported.hitm, counts.hitm_accesses),
            peer: known(reported.peer, counts.peer),
            tlb_miss: known(reported.tlb, counts.tlb_miss),
            locked: known(reported.locked, counts.locked),
        }
    }
}

#[derive(Serialize)]
pub struct LevelFields {
    pub op: &'static str,
    pub level: &'static str,
    pub samples: u64,
    pub accesses: u64,
    period_squares: f64,
    pub wait: Option<u128>,
    pub latency: Option<LatencyFields>,
}

impl LevelFields {
    pub fn new(op: Op, level: Level, counts: &Counts) -> Self {
        let latency = LatencyFields::new(&counts.latency);
        let unmeasured = op == Op::Fault || waits(op, level) && latency.is_none();
        Self {
            op: op.name(),
            level: level.name(),
            samples: counts.samples,
            accesses: counts.accesses,
            period_squares: counts.period_squares,
            wait: (!unmeasured).then_some(counts.wait),
            latency,
        }
    }
}

#[derive(Serialize)]
pub struct LatencyFields {
    pub samples: u64,
    pub sum: u64,
    pub p50: u64,
    pub p99: Option<u64>,
    buckets: Vec<[u64; 3]>,
}

impl LatencyFields {
    fn new(latency: &Latency) -> Option<Self> {
        let buckets = latency.buckets().iter();
        Some(Self {
            samples: latency.samples(),
            sum: latency.sum,
            p50: latency.p50()?,
            p99: latency.p99(),
            buckets: buckets
                .map(|&(bucket, samples)| [bucket.cycles().start, bucket.cycles().end, samples])
                .collect(),
        })
    }
}
