//! Page faults, which every machine can count.

use perf_event_open_sys::bindings as sys;

use super::rate;
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host},
    pmu::{Event, Group, Plan, Program, Request},
    profile::{Operations, Rate, Reported, Sampling, Source},
};

pub fn plan(host: &Host, request: &Request, cpus: &CpuList) -> Result<Plan> {
    if request.operations != Operations::All {
        return Err(Kind::Unsupported
            .because("page faults cannot be told into loads and stores")
            .remedy("Leave out -t."));
    }
    // Faults come in bursts, which a frequency would follow badly, and are few enough to count.
    let rate = if request.rate.is_some() { rate(host, request)? } else { Rate::Period(1) };
    let group = |name: &str, config: u32, fields: u32, program| Group {
        cpus: cpus.clone(),
        leader: None,
        event: Event {
            name: name.into(),
            pmu: sys::PERF_TYPE_SOFTWARE,
            config: [config.into(), 0, 0, 0],
            precise: 0,
            fields: fields.into(),
            rate: Some(rate),
            mode: request.mode,
            tag: <_>::default(),
        },
        program: Some(program),
    };
    // The physical address costs a walk of the page tables, and with one node it tells nothing.
    let address = if host.node_count() > 1 { sys::PERF_SAMPLE_PHYS_ADDR } else { 0 };
    Ok(Plan {
        sampling: Sampling::new(
            Source::Faults,
            Some(rate),
            Operations::All,
            [Reported::default(); 2],
        ),
        groups: vec![
            group(
                "minor-faults",
                sys::PERF_COUNT_SW_PAGE_FAULTS_MIN,
                address,
                Program::MinorFaults,
            ),
            group("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ, 0, Program::MajorFaults),
        ],
        gaps: Vec::new(),
    })
}
