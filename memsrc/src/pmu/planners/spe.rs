//! Arm's Statistical Profiling Extension.

use crate::{
    error::{Kind, Result},
    host::{CpuList, Host},
    pmu::{Event, Group, Plan, Pmu, Request},
    profile::{Rate, Sampling, Source},
};
use memsrc_common::Op;

/// The hardware has no bits for the low eight of a period, and none above these.
const PERIOD_STEP: u64 = 256;
const LONGEST_PERIOD: u64 = 0xffff_ff00;
/// Of a busy core, to make a period of a frequency.
const OPERATIONS_A_SECOND: u64 = 2_000_000_000;

/// Room for most of a second of a busy core's records.
pub fn buffer_bytes(period: u64) -> usize {
    const RECORD_BYTES: u64 = 64;
    let bytes = (OPERATIONS_A_SECOND / period * RECORD_BYTES).next_power_of_two();
    usize::try_from(bytes).unwrap_or(usize::MAX).clamp(64 << 10, 4 << 20)
}

pub fn plan(host: &Host, pmus: &[Pmu], request: &Request, cpus: &CpuList) -> Result<Plan> {
    let shortest =
        pmus.iter().filter_map(|pmu| pmu.capability("min_interval")).fold(PERIOD_STEP, u64::max);
    let valid = |period: u64| {
        period.next_multiple_of(PERIOD_STEP).clamp(shortest.min(LONGEST_PERIOD), LONGEST_PERIOD)
    };
    let period = match request.rate {
        None => valid(OPERATIONS_A_SECOND / request.default_frequency),
        Some(Rate::Period(period)) if period == valid(period) => period,
        Some(rate) => {
            let period = match rate {
                Rate::Frequency(hertz) => OPERATIONS_A_SECOND / hertz,
                Rate::Period(period) => period,
            };
            return Err(Kind::Usage
                .because(format!(
                    "SPE takes a fixed period, a multiple of {PERIOD_STEP} from {shortest}"
                ))
                .remedy(format!("Use -c {}.", valid(period))));
        }
    };
    let rate = Some(Rate::Period(period));
    let group = |pmu: &Pmu| {
        let [loads, stores] =
            [Op::Load, Op::Store].map(|op| u8::from(request.operations.include(op)));
        let latency =
            request.ldlat.map(|cycles| format!(",min_latency={cycles}")).unwrap_or_default();
        let terms =
            format!("ts_enable=1,jitter=1,load_filter={loads},store_filter={stores}{latency}");
        let event = Event {
            name: format!("{}/{terms}/", pmu.name),
            pmu: pmu.number()?,
            config: pmu.encode(&terms)?,
            precise: 0,
            fields: 0,
            rate,
            mode: request.mode,
            tag: <_>::default(),
        };
        let own = pmu.cpus();
        Ok(Group {
            cpus: cpus.filter(|cpu| own.as_ref().is_none_or(|own| own.contains(cpu))),
            leader: None,
            event,
            program: None,
        })
    };
    let groups = pmus.iter().map(group).collect::<Result<Vec<_>>>()?;
    let left_out = cpus.filter(|cpu| !groups.iter().any(|group| group.cpus.contains(cpu)));
    let gaps = (!left_out.is_empty())
        .then(|| format!("Nothing is sampled on {}: no PMU there offers it.", left_out.phrase()));
    let core = groups
        .iter()
        .find_map(|group| group.cpus.iter().next())
        .map(|cpu| host.arm_core(cpu))
        .unwrap_or_default();
    let sampling = Sampling {
        ldlat: request.ldlat,
        ..Sampling::new(Source::Spe, rate, request.operations, core.reported())
    };
    Ok(Plan { sampling, groups, gaps: gaps.into_iter().collect() })
}
