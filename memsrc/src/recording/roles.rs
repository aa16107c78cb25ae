//! Which of a recording's events sample memory, and how.

use memsrc_common::{
    Level, Op,
    data_src::{DataSrc, Producer},
    sample::Sample,
};
use perf_event_open_sys::bindings as sys;

use super::{events::Event, header::Header};
use crate::{
    host::{Signature, Vendor},
    pmu::{STORES_WITHOUT_LATENCY, stores_are_like_loads},
    profile::{Operations, Rate, Reported, Sampling, Source},
};

const NEHALEM_LOADS: u64 = 0x100b;
/// Of big cores and of E-cores. Only these have a latency threshold.
const INTEL_LOADS: [u64; 3] = [NEHALEM_LOADS, 0x1cd, 0x5d0];
const INTEL_STORES: [u64; 3] = [STORES_WITHOUT_LATENCY, 0x2cd, 0x6d0];
const INTEL_AUX: u64 = 0x8203;
/// Of POWER9 and POWER10.
const POWER_LOADS: [u64; 2] = [0x34_3404_01e0, 0x35_3404_01e0];
const POWER_STORES: [u64; 2] = [0x34_3c04_01e0, 0x35_3c04_01e0];
const POWER8_ACCESSES: u64 = 0x104_01e0;
/// Cycles and retired operations, which AMD's driver samples with IBS if they are precise.
const HANDED_TO_IBS: [u64; 3] = [0, 0x76, 0xc1];
const SPE_LOADS: u64 = 1 << 33;
const SPE_FILTERS: u64 = 3 << 33;
const IBS_L3MISSONLY: u64 = 1 << 16;
const IBS_CNT_CTL: u64 = 1 << 19;

/// What an event's samples are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Loads,
    Stores,
    /// Their weight is time in a transaction.
    UntimedStores,
    /// Each sample says.
    Mixed,
    Ibs,
    /// Its samples are in AUX payloads.
    Spe,
    MinorFaults,
    MajorFaults,
    /// Minor ones on a machine with several nodes, or all kinds together.
    Faults,
}

impl Role {
    /// Without its period and latency. `None` for an operation that did not touch memory.
    pub fn decode(self, word: DataSrc) -> Option<Sample> {
        let (op, producer) = match self {
            Self::Loads => (Op::Load, Producer::Other),
            Self::Stores | Self::UntimedStores => (Op::Store, Producer::Other),
            Self::Mixed | Self::Spe => (word.op()?, Producer::Other),
            Self::Ibs => (word.op()?, Producer::Ibs),
            Self::MinorFaults => return Some(Sample::fault(Level::Dram, 0)),
            Self::MajorFaults => return Some(Sample::fault(Level::Io, 0)),
            Self::Faults => return Some(Sample::fault(Level::Unknown, 0)),
        };
        Some(Sample::decode(op, word, producer, 0, 0))
    }

    /// Whether its samples have `field` even if `event` does not ask for it.
    pub fn always_has(self, event: &Event, field: u32) -> bool {
        match self {
            Self::Spe => field != sys::PERF_SAMPLE_CGROUP,
            Self::Ibs => field == sys::PERF_SAMPLE_ADDR && event.fields.has(sys::PERF_SAMPLE_RAW),
            _ => false,
        }
    }

    pub fn of_faults(header: &Header, event: &Event) -> Option<Self> {
        let is = |config| event.is_software(&[config]);
        if is(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN) && header.machine.nodes.len() == 1 {
            Some(Self::MinorFaults)
        } else if is(sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ) {
            Some(Self::MajorFaults)
        } else {
            (is(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN) || is(sys::PERF_COUNT_SW_PAGE_FAULTS))
                .then_some(Self::Faults)
        }
    }

    /// The role of an event that is made for sampling memory.
    fn of(header: &Header, event: &Event) -> Option<(Source, Self)> {
        let named = |name| event.name.as_ref().is_some_and(|own| own.contains(name));
        let amd = header.processor.is_some_and(|processor| processor.vendor == Vendor::Amd);
        let is_ibs = match header.pmus.get(&event.pmu) {
            Some(pmu) => pmu == "ibs_op",
            // An unfinished file names nothing. No other PMU with `data_src` has such a config.
            None => {
                event.pmu >= sys::PERF_TYPE_MAX
                    && event.config & !(IBS_CNT_CTL | IBS_L3MISSONLY) == 0
            }
        };
        let power = header.machine.arch.as_ref().is_some_and(|arch| arch.starts_with("ppc"));
        let named_source = if power { Source::Power } else { Source::Pebs };
        let intel = event.config & 0xffff;
        if is_of_spe(header, event) {
            return header.has_spe.then_some((Source::Spe, Self::Spe));
        }
        // `perf inject` repeats a record under up to six events, of which this one has them all.
        if event.pmu == sys::PERF_TYPE_HARDWARE && event.name.as_deref() == Some("memory") {
            return (!header.has_spe).then_some((Source::Spe, Self::Mixed));
        }
        Some(match event.config {
            config if is_ibs || amd && event.precise && HANDED_TO_IBS.contains(&config) => {
                (Source::Ibs, Self::Ibs)
            }
            config if POWER_LOADS.contains(&config) => (Source::Power, Self::Loads),
            config if POWER_STORES.contains(&config) => (Source::Power, Self::Stores),
            POWER8_ACCESSES => (Source::Power, Self::Mixed),
            _ if intel == INTEL_AUX => return None,
            _ if intel == STORES_WITHOUT_LATENCY && event.precise => {
                (Source::Pebs, Self::UntimedStores)
            }
            _ if INTEL_LOADS.contains(&intel) && event.precise => (Source::Pebs, Self::Loads),
            _ if INTEL_STORES.contains(&intel) && event.precise => (Source::Pebs, Self::Stores),
            _ if named("mem-loads") => (named_source, Self::Loads),
            _ if named("mem-stores") => (named_source, Self::Stores),
            _ => return None,
        })
    }
}

fn is_of_spe(header: &Header, event: &Event) -> bool {
    let unnamed = header.has_spe && event.pmu >= sys::PERF_TYPE_MAX;
    header.pmus.get(&event.pmu).map_or(unnamed, |pmu| pmu.starts_with("arm_spe"))
}

/// The events whose samples count.
#[derive(Clone)]
pub struct Roles {
    pub source: Source,
    /// By the index of the event.
    pub of_event: Vec<Option<Role>>,
    /// Whether to tell CXL from DRAM by physical addresses.
    pub tells_cxl: bool,
    /// Neither SPE's records nor the samples that perf makes of them have it.
    pub spe_period: Option<u64>,
}

impl Roles {
    /// The events that are made for sampling memory. Without any, the others that have `data_src`:
    /// Intel fills it for more events than those. Mixing the two would count accesses twice.
    pub fn new(header: &Header, faults: bool) -> Self {
        let events = header.events.all.iter();
        if faults {
            // `page-faults` would count the faults of `minor-faults` again.
            let has_minor = events
                .clone()
                .any(|event| event.is_software(&[sys::PERF_COUNT_SW_PAGE_FAULTS_MIN]));
            let has_all =
                events.clone().any(|event| event.is_software(&[sys::PERF_COUNT_SW_PAGE_FAULTS]));
            let repeated = if has_minor || !has_all {
                sys::PERF_COUNT_SW_PAGE_FAULTS
            } else {
                sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ
            };
            let of_event = events
                .map(|event| {
                    Role::of_faults(header, event).filter(|_| !event.is_software(&[repeated]))
                })
                .collect();
            return Self { source: Source::Faults, of_event, tells_cxl: false, spe_period: None };
        }
        let spe = events.clone().find(|event| is_of_spe(header, event));
        let may_have = |event: &Event| {
            event.fields.has(sys::PERF_SAMPLE_DATA_SRC) && event.pmu != sys::PERF_TYPE_SOFTWARE
        };
        let known = events.clone().map(|event| {
            Role::of(header, event).filter(|&(_, role)| {
                may_have(event)
                    || role == Role::Spe
                    || role == Role::Ibs && event.fields.has(sys::PERF_SAMPLE_RAW)
            })
        });
        let (source, of_event): (_, Vec<_>) = match known.clone().flatten().next() {
            Some((source, _)) => (source, known.map(|known| Some(known?.1)).collect()),
            None => (
                Source::Pebs,
                events
                    .clone()
                    .map(|event| (may_have(event) && spe.is_none()).then_some(Role::Mixed))
                    .collect(),
            ),
        };
        let physical = events
            .zip(&of_event)
            .all(|(event, role)| role.is_none() || event.fields.has(sys::PERF_SAMPLE_PHYS_ADDR));
        Self {
            source,
            of_event,
            tells_cxl: source == Source::Pebs && physical && header.tells_cxl(),
            spe_period: spe.and_then(|event| event.rate.period()).filter(|_| source == Source::Spe),
        }
    }

    pub fn used<'a>(
        &'a self,
        header: &'a Header,
    ) -> impl Iterator<Item = (&'a Event, Role)> + Clone {
        header
            .events
            .all
            .iter()
            .zip(&self.of_event)
            .filter_map(|(event, role)| Some((event, (*role)?)))
    }

    /// How the samples were taken, and what a reader must know about that.
    pub fn sampling(&self, header: &Header, notes: &mut Vec<String>) -> Sampling {
        let used = self.used(header);
        let configs = || header.events.all.iter().map(|event| event.config & 0xffff);
        let [of_loads, of_stores] = match self.source {
            Source::Ibs => {
                Reported::by_ibs(header.processor.is_some_and(|cpu| !Signature::is_zen3(cpu)))
            }
            Source::Power => Reported::by_core(false, true),
            Source::Pebs => Reported::by_core(
                configs().all(|config| config != NEHALEM_LOADS),
                configs().any(|config| {
                    config == INTEL_AUX || stores_are_like_loads(config, header.processor)
                }),
            ),
            Source::Spe => header.arm_cores.values().min().unwrap_or(&header.arm_core).reported(),
            _ => <_>::default(),
        };
        let all = |roles: &[Role]| used.clone().all(|(_, role)| roles.contains(&role));
        let spe = header
            .events
            .all
            .iter()
            .find(|event| self.source == Source::Spe && is_of_spe(header, event));
        let operations = match () {
            () if spe.is_some_and(|event| event.config & SPE_FILTERS == SPE_LOADS) => {
                Operations::Load
            }
            () if spe
                .is_some_and(|event| event.config & SPE_FILTERS == SPE_FILTERS - SPE_LOADS) =>
            {
                Operations::Store
            }
            () if all(&[Role::Loads]) => Operations::Load,
            () if all(&[Role::Stores, Role::UntimedStores]) => Operations::Store,
            () => Operations::All,
        };
        let thresholds =
            used.clone().filter(|&(_, role)| self.source == Source::Pebs && role == Role::Loads);
        let thresholds =
            thresholds.filter_map(|(event, _)| u16::try_from(event.config1 & 0xffff).ok());
        if thresholds.clone().min() != thresholds.clone().max() {
            notes.push("The load events have different thresholds; the highest is shown.".into());
        }
        let ibs = || used.clone().filter(|&(_, role)| role == Role::Ibs).map(|(event, _)| event);
        let ibs_threshold = ibs().find(|event| !event.precise).map(|event| event.config1);
        let other_threshold = ibs_threshold
            .or(spe.map(|event| event.config2))
            .and_then(|config| u16::try_from(config & 0xfff).ok())
            .filter(|&cycles| cycles > 0);
        let zen5 = header.processor.is_some_and(|cpu| cpu.family == 0x1a);
        let l3_miss_only = ibs().any(|event| !event.precise && event.config & IBS_L3MISSONLY != 0)
            || zen5 && other_threshold.is_some();
        if self.source == Source::Pebs && all(&[Role::Mixed]) {
            notes.push("These events are not mem-loads or mem-stores: shares are of what they count, not of all accesses.".into());
        }
        if used.clone().any(|(event, _)| event.overwrites) {
            notes.push("It was recorded with --overwrite, which drops older samples without counting them.".into());
        }
        if used.clone().any(|(event, _)| {
            matches!(event.rate, Rate::Frequency(_)) && !event.fields.has(sys::PERF_SAMPLE_PERIOD)
        }) {
            notes.push(
                "The samples have no periods, so each counts as one event and shares are rough."
                    .into(),
            );
        }
        let reported = [Reported { cxl: of_loads.cxl || self.tells_cxl, ..of_loads }, of_stores];
        let rate = spe.or(used.clone().next().map(|(event, _)| event)).map(|event| event.rate);
        Sampling {
            ldlat: thresholds.max().or(other_threshold),
            l3_miss_only,
            ..Sampling::new(self.source, rate, operations, reported)
        }
    }
}
