//! The events of `-e`: a name from the catalog, or `pmu/term=value,…/`.

use super::{Pmu, catalog, sysfs::ConfigWords};
use crate::{
    error::{Error, Kind, Result},
    host::{CpuList, Host},
};

#[derive(Debug)]
pub struct Spec {
    pub name: String,
    /// Unless it is one of the kernel's generic events.
    pub pmu: Option<Pmu>,
    pub number: u32,
    pub config: ConfigWords,
}

/// Splits a list at the commas that are not between an event's slashes.
pub fn split(list: &str) -> Vec<String> {
    let mut inside = false;
    let specs = list.split(|c| {
        inside ^= c == '/';
        c == ',' && !inside
    });
    specs
        .map(|spec| spec.split_whitespace().collect::<String>())
        .filter(|spec| !spec.is_empty())
        .collect()
}

impl Spec {
    pub fn parse(host: &Host, text: &str) -> Result<Self> {
        let Some((name, terms)) = text.split_once('/') else {
            let mut known =
                catalog::of(host.processor().signature()).into_iter().chain(catalog::GENERIC);
            let known = known.find(|known| known.name.eq_ignore_ascii_case(text));
            return Self::known(host, &known.ok_or_else(|| {
                Kind::Usage.because(format!("there is no event `{text}` on this processor")).remedy("Where there are counters, `memsrc doctor` lists their names; any other is spelled pmu/term=value,…/. For page faults, use --source faults.")
            })?);
        };
        let terms = terms.strip_suffix('/').unwrap_or(terms);
        if terms.contains('/') {
            return Err(Kind::Usage
                .because(format!("`{text}` has something after its last slash"))
                .remedy("Leave it out. -U and -K choose user space or the kernel."));
        }
        let pmu = Pmu::all(host).into_iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name));
        let pmu = pmu.ok_or_else(|| {
            Kind::Unsupported
                .because(format!("this machine has no PMU `{name}`"))
                .remedy("/sys/bus/event_source/devices lists those that it has.")
        })?;
        let config = pmu.encode(&terms.to_lowercase()).map_err(|error| Error {
            kind: Kind::Usage,
            cause: format!("in `{text}`, {error}"),
            remedy: Some(format!(
                "Its terms and events are in /sys/bus/event_source/devices/{}/format and events.",
                pmu.name
            )),
        })?;
        Ok(Self { name: text.into(), number: pmu.number()?, config, pmu: Some(pmu) })
    }

    pub fn known(host: &Host, known: &catalog::Known) -> Result<Self> {
        let core = Pmu::core(host).ok_or_else(|| crate::diagnosis::no_counters(host))?;
        let (number, pmu) = match known.generic {
            Some(number) => (number, None),
            None => (core.number()?, Some(core)),
        };
        Ok(Self { name: known.name.into(), pmu, number, config: [known.config, 0, 0, 0] })
    }

    /// Those of `cpus` that it exists on.
    pub fn cpus(&self, cpus: &CpuList) -> CpuList {
        let own = self.pmu.as_ref().and_then(Pmu::cpus);
        cpus.filter(|cpu| own.as_ref().is_none_or(|own| own.contains(cpu)))
    }

    /// Whether it is its PMU's event `alias`, with any threshold.
    pub fn is(&self, alias: &str) -> bool {
        self.pmu
            .as_ref()
            .is_some_and(|pmu| pmu.event(alias).is_ok_and(|config| config[0] == self.config[0]))
    }
}
