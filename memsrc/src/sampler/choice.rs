//! Which source a sampler gets when none was named: the best that starts.

use super::{Options, Sampler};
use crate::{
    diagnosis,
    error::{Error, Kind, Result},
    host::{CpuList, Host},
    pmu::{Counter, Group, Plan, Pmu},
    profile::Source,
};

impl Sampler {
    /// Starts the source that was asked for. With none, starts the machine's memory sampling, or
    /// else its counters, or else counts page faults, and keeps the reason.
    pub fn start(host: &Host, options: &Options) -> Result<Self> {
        let options = &options.with_events_settled(host)?;
        let reason = match Self::start_without_faults(host, options) {
            Err(reason) if reason.kind == Kind::Unsupported && options.source.is_none() => reason,
            result => return result,
        };
        // Options that faults cannot honour make the lack of hardware the error.
        match Plan::new(host, Source::Faults, &options.request(), &CpuList::default()) {
            Ok(_) => Ok(Self::start_source(host, Source::Faults, options)?.for_want_of(reason)),
            Err(_) if memory_sampling(host).is_ok() => Err(reason),
            Err(refusal) if refusal.kind == Kind::Usage => Err(refusal),
            Err(refusal) => {
                Err(Error { cause: format!("{}, since {reason}", refusal.cause), ..refusal })
            }
        }
    }

    /// Like [`Self::start`], but takes page faults only when they are asked for.
    pub fn start_without_faults(host: &Host, options: &Options) -> Result<Self> {
        let options = &options.with_events_settled(host)?;
        if let Some(source) = options.source {
            return Self::start_source(host, source, options);
        }
        let best = memory_sampling(host);
        let reason = match best.and_then(|source| Self::start_source(host, source, options)) {
            Err(reason) if reason.kind == Kind::Unsupported => reason,
            result => return result,
        };
        match Self::start_source(host, Source::Counters, options) {
            Err(refusal) if refusal.kind == Kind::Unsupported => Err(reason),
            result => Ok(result?.for_want_of(reason)),
        }
    }

    fn for_want_of(self, better: Error) -> Self {
        Self { fallback: Some(better), ..self }
    }
}

/// `options` with those of the kernel's generic events that this processor has, if those are what
/// its counters would be.
pub(super) fn with_generic_events(host: &Host, options: &Options) -> Result<Options> {
    let plan = Plan::new(host, Source::Counters, &options.request(), &options.cpus(host)?)?;
    if !options.events.is_empty() || plan.sampling.events.is_empty() {
        return Ok(options.clone());
    }
    let opens = |group: &Group| {
        group.cpus.iter().next().is_some_and(|cpu| Counter::open(&group.event, cpu, None).is_ok())
    };
    let events = plan.groups.into_iter().filter(opens).map(|group| group.event.name).collect();
    Ok(Options { events, ..options.clone() })
}

/// The source with a data source that this machine has.
pub fn memory_sampling(host: &Host) -> Result<Source> {
    Pmu::all(host).iter().find_map(Pmu::source).ok_or_else(|| diagnosis::missing_source(host, None))
}
