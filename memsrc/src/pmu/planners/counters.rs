//! Ordinary counters, which many cloud VMs have: one for each level, or any under its own name.

use std::collections::HashSet;

use memsrc_common::{Level, Op, config::CounterTag};

use super::rate;
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host, Vendor},
    pmu::{
        Event, Group, Plan, Program, Request,
        catalog::{self, Known},
        spec::Spec,
    },
    profile::{Operations, Reported, Sampling, Source},
};

const MOST_COUNTERS: usize = 8;

pub fn plan(host: &Host, request: &Request, cpus: &CpuList) -> Result<Plan> {
    if request.needs_addresses {
        return Err(Kind::Unsupported
            .because("counters do not give the address of the data")
            .remedy(
                "That takes memory sampling. For `top --by mapping`, page faults will do too.",
            ));
    }
    let levels = if request.events.is_empty() { per_level(host) } else { Vec::new() };
    if request.operations == Operations::Store
        || request.operations == Operations::Load && levels.is_empty()
    {
        return Err(Kind::Unsupported
            .because("these counters cannot be told into loads and stores")
            .remedy("Leave out -t."));
    }
    let specs: Result<Vec<_>> = match (&request.events[..], &levels[..]) {
        ([], []) => catalog::GENERIC.iter().map(|known| Spec::known(host, known)).collect(),
        ([], levels) => levels.iter().map(|known| Spec::known(host, known)).collect(),
        (events, _) => events.iter().map(|event| Spec::parse(host, event)).collect(),
    };
    let mut specs = specs?;
    let mut seen = HashSet::new();
    specs.retain(|spec| seen.insert((spec.number, spec.config)));
    if specs.len() > MOST_COUNTERS {
        return Err(Kind::Usage
            .because(format!("-e names more than {MOST_COUNTERS} events"))
            .remedy("Name fewer: a core counts four to eight at once."));
    }

    let rate = rate(host, request)?;
    let group = |(index, spec): (usize, &Spec)| {
        let level = levels.get(index).and_then(|known| known.level);
        let (op, level) = level.map_or((Op::Event, Level::ALL[index]), |level| (Op::Load, level));
        let event = Event {
            name: spec.name.clone(),
            pmu: spec.number,
            config: spec.config,
            precise: 0,
            fields: 0,
            rate: Some(rate),
            mode: request.mode,
            tag: CounterTag::new(op, level),
        };
        Group {
            cpus: spec.cpus(cpus),
            leader: None,
            event,
            program: Some(Program::Counter(op, level)),
        }
    };
    let groups: Vec<_> = specs.iter().enumerate().map(group).collect();
    let left_out = cpus.filter(|cpu| !groups.iter().any(|group| group.cpus.contains(cpu)));
    let gaps = (!left_out.is_empty()).then(|| {
        format!("Nothing is sampled on {}, whose cores have other counters.", left_out.phrase())
    });
    let events = if levels.is_empty() {
        specs.into_iter().map(|spec| spec.name).collect()
    } else {
        [].into()
    };
    let operations = if levels.is_empty() { Operations::All } else { Operations::Load };
    let sampling = Sampling {
        events,
        ..Sampling::new(Source::Counters, Some(rate), operations, [Reported::default(); 2])
    };
    Ok(Plan { sampling, groups, gaps: gaps.into_iter().collect() })
}

/// Counters that divide the loads that missed L1 among them, each load counted once.
fn per_level(host: &Host) -> Vec<Known> {
    let processor = host.processor();
    let mut levels = catalog::of(processor.signature());
    levels.retain(|known| known.level.is_some());
    let several_nodes = host.node_count() > 1;
    if processor.vendor() == Vendor::Intel {
        // These run on four counters, so dividing the L3 misses means taking turns.
        let divides = several_nodes && levels.iter().any(|known| known.level == Some(Level::Dram));
        levels.retain(|known| match known.level {
            Some(Level::L3Miss) => !divides,
            Some(Level::Dram | Level::RemoteDram | Level::RemoteCache) => divides,
            Some(Level::Pmem) => divides && host.path("sys/bus/nd/devices/region0").exists(),
            _ => true,
        });
        return levels;
    }
    let watchdog = host.value("proc/sys/kernel/nmi_watchdog") == Some(1_u8);
    let free = if processor.has_flag("perfctr_core") { 6 } else { 4 } - usize::from(watchdog);
    if levels.len() > free && !several_nodes {
        // The last are the rarest, and one counter can add them up.
        let config = levels.drain(free - 1..).fold(0, |config, known| config | known.config);
        levels.push(Known {
            name: "other demand fills",
            config,
            level: Some(Level::L3Miss),
            ..levels[0]
        });
    }
    levels
}
