//! The events of each source. Vendors differ only here.

mod core_pmu;
mod counters;
mod faults;
mod ibs;
mod spe;
#[cfg(test)]
mod tests;

pub use core_pmu::{STORES_WITHOUT_LATENCY, stores_are_like_loads};
use perf_event_open_sys::bindings as sys;
pub use spe::buffer_bytes as spe_buffer_bytes;

use super::{Plan, Pmu, Request};
use crate::{
    diagnosis,
    error::{Kind, Result},
    host::{CpuList, Host},
    profile::{Rate, Source},
};

const DATA_SRC: u64 = sys::PERF_SAMPLE_DATA_SRC as u64;
/// The plain weight, which unlike the three-part one is always written whole.
const WEIGHT: u64 = sys::PERF_SAMPLE_WEIGHT as u64;

impl Pmu {
    /// The kind of memory sampling that this PMU offers.
    pub fn source(&self) -> Option<Source> {
        let samples_memory = self.has_event("mem-loads") || self.has_event("mem_access");
        if self.name == "ibs_op" {
            Some(Source::Ibs)
        } else if self.name.starts_with("arm_spe") {
            Some(Source::Spe)
        } else if samples_memory && self.has_term("pmcxsel") {
            Some(Source::Power)
        } else if self.has_event("mem-loads") && self.max_precise() != Some(0) {
            Some(Source::Pebs)
        } else {
            None
        }
    }
}

pub fn plan(host: &Host, source: Source, request: &Request, cpus: &CpuList) -> Result<Plan> {
    let mut pmus = Pmu::all(host);
    pmus.retain(|pmu| pmu.source() == Some(source));
    match (source, pmus.as_slice()) {
        (Source::Faults, _) => faults::plan(host, request, cpus),
        (Source::Counters, _) => counters::plan(host, request, cpus),
        (_, []) => Err(diagnosis::missing_source(host, Some(source))),
        (Source::Spe, pmus) => spe::plan(host, pmus, request, cpus),
        (Source::Ibs, [pmu, ..]) => ibs::plan(host, pmu, request, cpus),
        (Source::Pebs | Source::Power, pmus) => core_pmu::plan(host, source, pmus, request, cpus),
    }
}

/// The rate that was asked for if the kernel allows it, else a default that stays clear of the
/// limit, at which the kernel throttles.
fn rate(host: &Host, request: &Request) -> Result<Rate> {
    let limit = host.max_sample_rate().unwrap_or(u64::MAX);
    match request.rate {
        None => Ok(Rate::Frequency(request.default_frequency.min(limit.div_ceil(2)))),
        Some(Rate::Frequency(hertz)) if hertz > limit => Err(Kind::Usage
            .because(format!("-F {hertz} is above this kernel's limit of {limit} Hz"))
            .remedy("Ask for less, or raise the sysctl kernel.perf_event_max_sample_rate.")),
        Some(rate) => Ok(rate),
    }
}
