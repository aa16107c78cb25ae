//! What the user asked for, and the events that deliver it.

use memsrc_common::{Level, Op, config::CounterTag};
use perf_event_open_sys::bindings as sys;

use super::{Pmu, planners, spec::Spec, sysfs::ConfigWords};
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host},
    profile::{Mode, Operations, Rate, Sampling, Source},
};

#[derive(Clone, Debug)]
pub struct Request {
    pub rate: Option<Rate>,
    pub default_frequency: u64,
    pub ldlat: Option<u16>,
    pub default_ldlat: u16,
    pub l3_miss_only: bool,
    /// Those of `-e`.
    pub events: Vec<String>,
    pub needs_addresses: bool,
    pub operations: Operations,
    pub mode: Mode,
}

#[derive(Debug)]
pub struct Plan {
    pub sampling: Sampling,
    pub groups: Vec<Group>,
    /// What the source cannot sample here, in sentences.
    pub gaps: Vec<String>,
}

/// An event to open on each of some CPUs.
#[derive(Debug)]
pub struct Group {
    pub cpus: CpuList,
    /// An event that only counts, but must lead the group for the sampled one to work.
    pub leader: Option<Event>,
    pub event: Event,
    /// SPE's samples never reach one.
    pub program: Option<Program>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As perf would spell it.
    pub name: String,
    pub pmu: u32,
    pub config: ConfigWords,
    pub precise: u8,
    /// The `PERF_SAMPLE_*` fields that the driver is to fill.
    pub fields: u64,
    /// `None` for an event that only counts.
    pub rate: Option<Rate>,
    /// The modes in which the PMU itself is to count.
    pub mode: Mode,
    pub tag: CounterTag,
}

/// The entry point of the kernel program that understands an event's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Ibs,
    RawIbs,
    /// With what its samples count as.
    Counter(Op, Level),
    Mixed,
    Loads,
    Stores,
    MinorFaults,
    MajorFaults,
}

impl Program {
    /// Whether samples of that operation and level can be its own.
    pub fn counts(self, op: Op, level: Level) -> bool {
        match self {
            Self::Counter(..) => self == Self::Counter(op, level),
            Self::Loads => op == Op::Load,
            Self::Stores => op == Op::Store,
            _ => true,
        }
    }

    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Ibs => "memsrc_ibs",
            Self::RawIbs => "memsrc_raw_ibs",
            Self::Counter(..) => "memsrc_counter",
            Self::Mixed => "memsrc_mixed",
            Self::Loads => "memsrc_loads",
            Self::Stores => "memsrc_stores",
            Self::MinorFaults => "memsrc_minor",
            Self::MajorFaults => "memsrc_major",
        }
    }
}

impl Request {
    /// The source that the events of `-e` belong to. Those with a data source become the options
    /// that ask for them.
    pub fn settle_events(&mut self, host: &Host) -> Result<Option<Source>> {
        let specs =
            self.events.iter().map(|event| Spec::parse(host, event)).collect::<Result<Vec<_>>>()?;
        let source_of = |spec: &Spec| {
            let source = spec.pmu.as_ref().and_then(Pmu::source);
            let samples_memory =
                ["mem-loads", "mem-stores", "mem_access"].into_iter().any(|alias| spec.is(alias));
            source
                .filter(|source| samples_memory || matches!(source, Source::Ibs | Source::Spe))
                .unwrap_or(Source::Counters)
        };
        let Some(source) = specs.first().map(source_of) else { return Ok(None) };
        if specs.iter().any(|spec| source_of(spec) != source) {
            return Err(Kind::Usage
                .because("-e mixes events that have a data source with others")
                .remedy("Take a run for each kind."));
        }
        if source == Source::Counters {
            return Ok(Some(source));
        }
        let term = |name| {
            specs
                .iter()
                .filter_map(|spec| spec.pmu.as_ref()?.get(&spec.config, name))
                .max()
                .filter(|&value| value > 0)
        };
        let any = |alias| specs.iter().any(|spec| spec.is(alias));
        self.ldlat = self
            .ldlat
            .or(term("ldlat").or(term("min_latency")).and_then(|cycles| cycles.try_into().ok()));
        self.l3_miss_only |= term("l3missonly").is_some();
        self.operations = match (
            any("mem-loads") || term("load_filter").is_some(),
            any("mem-stores") || term("store_filter").is_some(),
        ) {
            (true, false) => Operations::Load,
            (false, true) => Operations::Store,
            _ => self.operations,
        };
        self.events.clear();
        Ok(Some(source))
    }
}

impl Plan {
    /// The events of `source` on `cpus`.
    pub fn new(host: &Host, source: Source, request: &Request, cpus: &CpuList) -> Result<Self> {
        let unsuited = [
            (
                "--ldlat is for PEBS, SPE and the IBS of Zen 5",
                request.ldlat.is_some()
                    && !matches!(source, Source::Pebs | Source::Ibs | Source::Spe),
            ),
            ("--l3missonly is for IBS", request.l3_miss_only && source != Source::Ibs),
        ];
        if let Some((option, _)) = unsuited.into_iter().find(|(_, holds)| *holds) {
            return Err(Kind::Unsupported
                .because(format!("{option}, and the source is {source}"))
                .remedy("Leave it out."));
        }
        planners::plan(host, source, request, cpus)
    }
}

impl Event {
    pub fn attributes(&self) -> sys::perf_event_attr {
        let mut attr = sys::perf_event_attr {
            size: sys::PERF_ATTR_SIZE_VER8,
            type_: self.pmu,
            config: self.config[0],
            config3: self.config[3],
            sample_type: self.fields,
            read_format: u64::from(
                sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING,
            ),
            ..Default::default()
        };
        attr.__bindgen_anon_3.config1 = self.config[1];
        attr.__bindgen_anon_4.config2 = self.config[2];
        match self.rate {
            Some(Rate::Frequency(hertz)) => {
                attr.set_freq(1);
                attr.__bindgen_anon_1.sample_freq = hertz;
            }
            Some(Rate::Period(period)) => attr.__bindgen_anon_1.sample_period = period,
            None => {}
        }
        // Without this Intel batches samples, and only the last of each batch reaches BPF.
        attr.__bindgen_anon_2.wakeup_events = 1 + self.tag.0;
        attr.set_disabled(1);
        attr.set_precise_ip(self.precise.into());
        attr.set_exclude_kernel((self.mode == Mode::User).into());
        attr.set_exclude_user((self.mode == Mode::Kernel).into());
        attr.set_exclude_hv((self.mode != Mode::Both).into());
        attr
    }
}
