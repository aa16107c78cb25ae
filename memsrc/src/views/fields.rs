//! The fields that JSON and CSV share.

use std::borrow::Cow;

use memsrc_common::{Level, Op, sample::waits};
use serde::Serialize;

use crate::profile::{Counts, Key, Latency, Owner, Reported, Sampling};

/// A field that says who a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnerField {
    Pid,
    Tid,
    Comm,
    Cgroup,
    Container,
    ContainerId,
    Pod,
    Namespace,
    Cpu,
    Node,
    Symbol,
    Binary,
    Line,
    Function,
    Mapping,
    MappingKind,
    MappingStart,
    MappingSize,
    Object,
    ObjectBinary,
    /// The name of a thread's process.
    Process,
    Started,
    CgroupId,
    PodUid,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum OwnerValue<'a> {
    Number(u64),
    Text(Cow<'a, str>),
}

impl OwnerField {
    /// One for each key, with those that go with it.
    pub fn of(by: &[Key]) -> Vec<Self> {
        let fields = by.iter().map(|key| match key {
            Key::Pid => &[Self::Pid, Self::Comm][..],
            Key::Tid => &[Self::Tid, Self::Comm],
            Key::Comm => &[Self::Comm],
            Key::Cgroup => &[Self::Cgroup],
            Key::Container => &[Self::Container, Self::ContainerId, Self::Pod, Self::Namespace],
            Key::Pod => &[Self::Pod, Self::Namespace],
            Key::Cpu => &[Self::Cpu],
            Key::Node => &[Self::Node],
            Key::Symbol => &[Self::Symbol, Self::Binary],
            Key::Line => &[Self::Line, Self::Function, Self::Symbol, Self::Binary],
            Key::Mapping => {
                &[Self::Mapping, Self::MappingKind, Self::MappingStart, Self::MappingSize]
            }
            Key::Object => &[Self::Object, Self::ObjectBinary],
            Key::Stack => &[],
        });
        let fields: Vec<_> = fields.flatten().copied().collect();
        let lasts =
            fields.iter().enumerate().filter(|(index, field)| !fields[index + 1..].contains(field));
        lasts.map(|(_, field)| *field).collect()
    }

    /// Those, and what else it takes to tell saved rows apart and to group them more coarsely.
    pub fn saved(by: &[Key]) -> Vec<Self> {
        use OwnerField::{
            CgroupId, Container, ContainerId, Namespace, Pid, Pod, PodUid, Process, Started,
        };
        let more = by.iter().flat_map(|key| match key {
            Key::Pid if Key::names_threads(by) => &[Process, Started][..],
            Key::Pid => &[Started],
            Key::Tid => &[Pid, Process, Started],
            Key::Cgroup => &[CgroupId, Container, ContainerId, Pod, Namespace, PodUid],
            Key::Container | Key::Pod => &[PodUid],
            _ => &[],
        });
        let mut fields = Self::of(by);
        for field in more {
            if !fields.contains(field) {
                fields.push(*field);
            }
        }
        fields
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pid => "pid",
            Self::Tid => "tid",
            Self::Comm => "comm",
            Self::Cgroup => "cgroup",
            Self::Container => "container",
            Self::ContainerId => "container_id",
            Self::Pod => "pod",
            Self::Namespace => "namespace",
            Self::Cpu => "cpu",
            Self::Node => "node",
            Self::Symbol => "symbol",
            Self::Binary => "binary",
            Self::Line => "line",
            Self::Function => "function",
            Self::Mapping => "mapping",
            Self::MappingKind => "mapping_kind",
            Self::MappingStart => "mapping_start",
            Self::MappingSize => "mapping_size",
            Self::Object => "object",
            Self::ObjectBinary => "object_binary",
            Self::Process => "process",
            Self::Started => "started_ns",
            Self::CgroupId => "cgroup_id",
            Self::PodUid => "pod_uid",
        }
    }

    pub fn value(self, owner: &Owner) -> Option<OwnerValue<'_>> {
        use OwnerValue::{Number, Text};
        let site = owner.site.as_deref();
        Some(match self {
            Self::Symbol => Text((*site?.symbol.as_ref()?.name).into()),
            Self::Binary => Text(site?.symbol.as_ref()?.binary.as_deref()?.into()),
            Self::Line => Text(site?.line.as_ref()?.line()?.into()),
            Self::Function => Text((*site?.line.as_ref()?.function.name).into()),
            Self::Mapping => Text((*site?.region.as_ref()?.name).into()),
            Self::MappingKind => Text(site?.region.as_ref()?.kind.to_string().into()),
            Self::MappingStart => Text(format!("{:#x}", site?.region.as_ref()?.extent?.0).into()),
            Self::MappingSize => Number(site?.region.as_ref()?.extent?.1),
            Self::Object => Text((*site?.object.as_ref()?.name).into()),
            Self::ObjectBinary => Text(site?.object.as_ref()?.binary.as_deref()?.into()),
            Self::Pid => Number(owner.process?.pid.into()),
            Self::Tid => Number(owner.tid?.into()),
            Self::Comm => Text(owner.name()?.known()?.text()),
            Self::Cgroup => Text(owner.cgroup.as_ref()?.path.as_ref()?.into()),
            Self::Container => Text(owner.container.as_ref()?.name().into()),
            Self::ContainerId => Text(owner.container.as_ref()?.id.as_ref()?.into()),
            Self::Pod => Text(owner.pod.as_ref()?.name().into()),
            Self::Namespace => Text(owner.pod.as_ref()?.namespace.as_ref()?.into()),
            Self::Cpu => Number(owner.cpu?.into()),
            Self::Node => Number(owner.node?.into()),
            Self::Process => Text(owner.process.as_ref()?.name.known()?.text()),
            Self::Started => Number(Some(owner.process?.started).filter(|&time| time > 0)?),
            Self::CgroupId => {
                Number(owner.cgroup.as_ref().filter(|cgroup| cgroup.path.is_none())?.id)
            }
            Self::PodUid => {
                Text(Some(&owner.pod.as_ref()?.uid).filter(|uid| !uid.is_empty())?.into())
            }
        })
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    pub samples: u64,
    pub accesses: u64,
    period_squares: f64,
    pub wait: Option<u128>,
    #[serde(flatten)]
    pub flags: Flags,
    pub latency: Option<LatencyFields>,
}

impl LevelFields {
    pub fn new(op: Op, level: Level, counts: &Counts, sampling: &Sampling) -> Self {
        let latency = LatencyFields::new(&counts.latency);
        let unmeasured = matches!(op, Op::Fault | Op::Event)
            || waits(op, level) && latency.is_none() && counts.wait == 0;
        Self {
            op: op.name(),
            level: if op == Op::Event { Level::Unknown } else { level }.name(),
            event: sampling.event(op, level).map(Into::into),
            samples: counts.samples,
            accesses: counts.accesses,
            period_squares: counts.period_squares,
            wait: (!unmeasured).then_some(counts.wait),
            flags: Flags::new(counts, sampling.reported_of(op)),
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
