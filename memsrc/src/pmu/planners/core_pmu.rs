//! Intel's PEBS and POWER's marked events: one event for loads and one for stores, on each kind
//! of core.

use perf_event_open_sys::bindings::PERF_SAMPLE_IP;

use super::{DATA_SRC, WEIGHT, rate};
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host, Signature},
    pmu::{Event, Group, Plan, Pmu, Program, Request},
    profile::{Operations, Rate, Reported, Sampling, Source},
};

/// Level 3 needs a counter that Sapphire Rapids' load event cannot use.
const PRECISE: u8 = 2;
/// The store event from Haswell to Ice Lake, whose weight is time in a transaction.
pub const STORES_WITHOUT_LATENCY: u64 = 0x82d0;

/// Whether this store event describes its samples as a load event does: from Sapphire Rapids on,
/// and on E-cores. Sandy Bridge and Ivy Bridge had the same number for less.
pub fn stores_are_like_loads(config: u64, processor: Option<Signature>) -> bool {
    let is_bridge =
        |cpu: Signature| cpu.family == 6 && [0x2a, 0x2d, 0x3a, 0x3e].contains(&cpu.model);
    config == 0x6d0 || config == 0x2cd && processor.is_some_and(|cpu| !is_bridge(cpu))
}

pub fn plan(
    host: &Host,
    source: Source,
    pmus: &[Pmu],
    request: &Request,
    cpus: &CpuList,
) -> Result<Plan> {
    let rate = rate(host, request)?;
    let ldlat = (source == Source::Pebs).then(|| request.ldlat.unwrap_or(request.default_ldlat));
    let (mut groups, mut gaps, mut failure) = (Vec::new(), Vec::new(), None);
    let mut uncovered = cpus.clone();
    for pmu in pmus {
        let own = pmu.cpus();
        let cpus = cpus.filter(|cpu| own.as_ref().is_none_or(|own| own.contains(cpu)));
        if cpus.is_empty() {
            continue;
        }
        uncovered = uncovered.filter(|cpu| !cpus.contains(cpu));
        let core = Core { pmu, request, rate, ldlat, cpus };
        for (what, group) in core.groups() {
            match group {
                Ok(group) => groups.push(group),
                Err(error) => {
                    gaps.push(format!(
                        "{what} are not sampled on {}: {error}.",
                        core.cpus.phrase()
                    ));
                    failure = Some(error);
                }
            }
        }
    }
    if !uncovered.is_empty() {
        gaps.push(format!("Nothing is sampled on {}: no PMU there offers it.", uncovered.phrase()));
    }
    if let (Some(error), true) = (failure, groups.is_empty()) {
        return Err(error);
    }
    // Nehalem, the one core without a store event, also leaves TLB and lock out of its loads.
    let detailed = source == Source::Pebs && pmus.iter().any(|pmu| pmu.has_event("mem-stores"));
    let processor = host.processor().signature();
    let mut stores = pmus.iter().filter_map(|pmu| pmu.event("mem-stores").ok());
    let like_loads =
        source == Source::Power || stores.any(|config| stores_are_like_loads(config[0], processor));
    let sampling = Sampling {
        ldlat,
        ..Sampling::new(
            source,
            Some(rate),
            request.operations,
            Reported::by_core(detailed, like_loads),
        )
    };
    Ok(Plan { sampling, groups, gaps })
}

/// One kind of core.
struct Core<'a> {
    pmu: &'a Pmu,
    request: &'a Request,
    rate: Rate,
    /// Set for PEBS alone.
    ldlat: Option<u16>,
    cpus: CpuList,
}

impl Core<'_> {
    fn groups(&self) -> Vec<(&'static str, Result<Group>)> {
        // POWER8 has one event for both.
        if !self.pmu.has_event("mem-loads") {
            return vec![("Accesses", self.group("mem_access", Program::Mixed))];
        }
        match self.request.operations {
            Operations::Load => vec![("Loads", self.loads())],
            Operations::Store => vec![("Stores", self.stores())],
            Operations::All => vec![("Loads", self.loads()), ("Stores", self.stores())],
        }
    }

    fn loads(&self) -> Result<Group> {
        let mut group = self.group("mem-loads", Program::Loads)?;
        if let Some(ldlat) = self.ldlat {
            self.pmu.set(&mut group.event.config, "ldlat", ldlat.into())?;
            group.event.name = format!("{}/mem-loads,ldlat={ldlat}/", self.pmu.name);
        }
        if self.pmu.has_event("mem-loads-aux") {
            let event = self.event("mem-loads-aux")?;
            group.leader = Some(Event { precise: 0, fields: 0, rate: None, ..event });
        }
        Ok(group)
    }

    fn stores(&self) -> Result<Group> {
        if !self.pmu.has_event("mem-stores") {
            return Err(Kind::Unsupported
                .because("this processor cannot sample stores")
                .remedy("Use -t load."));
        }
        let mut group = self.group("mem-stores", Program::Stores)?;
        if group.event.config[0] == STORES_WITHOUT_LATENCY {
            group.event.fields &= !WEIGHT;
        }
        Ok(group)
    }

    fn group(&self, name: &str, program: Program) -> Result<Group> {
        Ok(Group {
            cpus: self.cpus.clone(),
            leader: None,
            event: self.event(name)?,
            program: Some(program),
        })
    }

    fn event(&self, name: &str) -> Result<Event> {
        let (precise, address) = match self.ldlat {
            Some(_) => (self.pmu.max_precise().map_or(PRECISE, |most| most.min(PRECISE)), 0),
            // Only with it does POWER's driver drop the kernel's samples that slip past -U.
            None => (0, u64::from(PERF_SAMPLE_IP)),
        };
        Ok(Event {
            name: format!("{}/{name}/", self.pmu.name),
            pmu: self.pmu.number()?,
            config: self.pmu.event(name)?,
            precise,
            fields: DATA_SRC | WEIGHT | address,
            rate: Some(self.rate),
            mode: self.request.mode,
            tag: <_>::default(),
        })
    }
}
