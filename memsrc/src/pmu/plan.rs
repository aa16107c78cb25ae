//! What the user asked for, and the events that deliver it.

use perf_event_open_sys::bindings as sys;

use super::{planners, sysfs::ConfigWords};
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
    pub program: Program,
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
}

/// The entry point of the kernel program that understands an event's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Ibs,
    Mixed,
    Loads,
    Stores,
    MinorFaults,
    MajorFaults,
}

impl Program {
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Ibs => "memsrc_ibs",
            Self::Mixed => "memsrc_mixed",
            Self::Loads => "memsrc_loads",
            Self::Stores => "memsrc_stores",
            Self::MinorFaults => "memsrc_minor",
            Self::MajorFaults => "memsrc_major",
        }
    }
}

impl Plan {
    /// The events of `source` on `cpus`.
    pub fn new(host: &Host, source: Source, request: &Request, cpus: &CpuList) -> Result<Self> {
        if request.ldlat.is_some() && source != Source::Pebs {
            return Err(Kind::Unsupported
                .because(format!("--ldlat is for Intel's PEBS, and the source is {source}"))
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
        attr.__bindgen_anon_2.wakeup_events = 1;
        attr.set_disabled(1);
        attr.set_precise_ip(self.precise.into());
        attr.set_exclude_kernel((self.mode == Mode::User).into());
        attr.set_exclude_user((self.mode == Mode::Kernel).into());
        attr.set_exclude_hv((self.mode != Mode::Both).into());
        attr
    }
}
