//! AMD's instruction-based sampling.

use super::{DATA_SRC, WEIGHT, rate};
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host, Signature},
    pmu::{Event, Group, Plan, Pmu, Program, Request},
    profile::{Mode, Operations, Rate, Reported, Sampling, Source},
};

/// The hardware has no bits for the low four of a period.
const PERIOD_STEP: u64 = 16;
const MIN_PERIOD: u64 = 0x90;
const LDLAT_STEP: u16 = 128;
const MAX_LDLAT: u16 = 2048;

pub fn plan(host: &Host, pmu: &Pmu, request: &Request, cpus: &CpuList) -> Result<Plan> {
    let rate = rate(host, request)?;
    if let Rate::Period(period) = rate {
        let valid = period.next_multiple_of(PERIOD_STEP).max(MIN_PERIOD);
        if valid != period {
            return Err(Kind::Usage
                .because(format!(
                    "IBS takes multiples of {PERIOD_STEP} from {MIN_PERIOD} as its period"
                ))
                .remedy(format!("Use -c {valid}.")));
        }
    }
    let mut config = <_>::default();
    // Counting operations and not cycles is what makes a period a number of accesses.
    pmu.set(&mut config, "cnt_ctl", 1)?;
    let zen5 = host.processor().signature().is_some_and(|cpu| cpu.family == 0x1a);
    if let Some(cycles) = request.ldlat {
        require(pmu.has_term("ldlat"), "--ldlat takes the IBS of Zen 5 and Linux 6.15")?;
        if !(LDLAT_STEP..=MAX_LDLAT).contains(&cycles) || !cycles.is_multiple_of(LDLAT_STEP) {
            return Err(Kind::Usage
                .because(format!(
                    "IBS takes multiples of {LDLAT_STEP} up to {MAX_LDLAT} as its threshold"
                ))
                .remedy(format!(
                    "Use --ldlat {}.",
                    cycles.min(MAX_LDLAT).next_multiple_of(LDLAT_STEP)
                )));
        }
        require(request.operations != Operations::Store, "--ldlat leaves out every store")?;
        pmu.set(&mut config, "ldlat", cycles.into())?;
    }
    if request.l3_miss_only {
        require(pmu.has_term("l3missonly"), "--l3missonly takes Zen 4 and Linux 5.19")?;
        pmu.set(&mut config, "l3missonly", 1)?;
    }
    let event = Event {
        name: format!("{}/cnt_ctl=1/", pmu.name),
        pmu: pmu.number()?,
        config,
        precise: 0,
        fields: DATA_SRC | WEIGHT,
        rate: Some(rate),
        // The driver refuses every exclude bit, so the program filters.
        mode: Mode::Both,
        tag: <_>::default(),
    };
    let zen3 = host.processor().signature().is_some_and(Signature::is_zen3);
    Ok(Plan {
        sampling: Sampling {
            ldlat: request.ldlat,
            // Zen 5's threshold works only together with that filter, which its driver sets.
            l3_miss_only: request.l3_miss_only || request.ldlat.is_some() && zen5,
            ..Sampling::new(Source::Ibs, Some(rate), request.operations, Reported::by_ibs(!zen3))
        },
        groups: vec![Group {
            cpus: cpus.clone(),
            leader: None,
            event,
            program: Some(Program::Ibs),
        }],
        gaps: Vec::new(),
    })
}

fn require(holds: bool, why: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Kind::Unsupported.because(why).remedy("Leave it out.")) }
}
