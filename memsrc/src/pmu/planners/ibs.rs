//! AMD's instruction-based sampling.

use super::{DATA_SRC, WEIGHT, rate};
use crate::{
    error::{Kind, Result},
    host::{CpuList, Host, Signature},
    pmu::{Event, Group, Plan, Pmu, Program, Request},
    profile::{Mode, Rate, Reported, Sampling, Source},
};

/// The hardware has no bits for the low four of a period.
const PERIOD_STEP: u64 = 16;
const MIN_PERIOD: u64 = 0x90;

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
    let event = Event {
        name: format!("{}/cnt_ctl=1/", pmu.name),
        pmu: pmu.number()?,
        config,
        precise: 0,
        fields: DATA_SRC | WEIGHT,
        rate: Some(rate),
        // The driver refuses every exclude bit, so the program filters.
        mode: Mode::Both,
    };
    let zen3 = host.processor().signature().is_some_and(Signature::is_zen3);
    let [of_loads, of_stores] = Reported::by_ibs(!zen3);
    Ok(Plan {
        sampling: Sampling {
            source: Source::Ibs,
            rate: Some(rate),
            ldlat: None,
            operations: request.operations,
            reported: request.operations.choose(of_loads, of_stores),
            of_stores,
        },
        groups: vec![Group { cpus: cpus.clone(), leader: None, event, program: Program::Ibs }],
        gaps: Vec::new(),
    })
}
