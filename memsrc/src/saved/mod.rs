//! Saved reports: the JSON that `top` writes and `report` reads. docs/report.schema.json
//! describes it. A field may be added at any time; any other change needs a new version.

mod rows;
#[cfg(test)]
mod tests;

use std::{io::Read, rc::Rc, sync::Arc, time::Duration};

use rows::SavedRow;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Context, Error, Kind, Result},
    host::CpuList,
    number::count_of,
    profile::{
        Key, Lost, Machine, Mode, Operations, Profile, Rate, Report, Reported, Run, Sampling,
        Scope, Selector, Source,
    },
};

const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Serialize, Deserialize)]
pub struct Document<Rows> {
    schema: u32,
    source: Source,
    fallback: Option<Error>,
    #[serde(default)]
    recorded: bool,
    #[serde(default)]
    machine: Rc<Machine>,
    #[serde(default)]
    sampling: SavedSampling,
    #[serde(default)]
    scope: SavedScope,
    duration_s: Option<f64>,
    by: Vec<Key>,
    samples: u64,
    #[serde(default)]
    not_memory: u64,
    #[serde(default)]
    overflowed: u64,
    #[serde(default)]
    lost: Lost,
    #[serde(default)]
    notes: Vec<String>,
    rows: Rows,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SavedSampling {
    frequency_hz: Option<u64>,
    period: Option<u64>,
    ldlat: Option<u16>,
    l3missonly: bool,
    events: Arc<[String]>,
    r#type: Operations,
    reports: Option<Reported>,
    reports_of_stores: Reported,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SavedScope {
    pids: Vec<u32>,
    command: Option<String>,
    cgroups: Vec<Selector>,
    cpus: Option<CpuList>,
    mode: Mode,
}

impl<Rows> Document<Rows> {
    pub fn new(report: &Report, notes: Vec<String>, rows: Rows) -> Self {
        let sampling = &report.run.sampling;
        let Scope { pids, command, cgroups, cpus, mode } = report.run.scope.clone();
        Self {
            schema: VERSION,
            source: sampling.source,
            fallback: report.run.fallback.clone(),
            recorded: report.run.recorded,
            machine: report.run.machine.clone(),
            sampling: SavedSampling {
                frequency_hz: match sampling.rate {
                    Some(Rate::Frequency(hertz)) => Some(hertz),
                    _ => None,
                },
                period: sampling.period(),
                ldlat: sampling.ldlat,
                l3missonly: sampling.l3_miss_only,
                events: sampling.events.clone(),
                r#type: sampling.operations,
                reports: Some(sampling.reported),
                reports_of_stores: sampling.of_stores,
            },
            scope: SavedScope { pids, command, cgroups, cpus, mode },
            duration_s: report.run.seconds(),
            by: report.by.clone(),
            samples: report.total.samples(),
            not_memory: report.run.not_memory,
            overflowed: report.overflowed,
            lost: report.run.lost,
            notes,
            rows,
        }
    }
}

/// A saved report, read back.
pub struct Saved {
    pub run: Run,
    pub profile: Profile,
    pub by: Vec<Key>,
}

/// Whether a file that starts like this is meant to be one.
pub fn is_json(start: &[u8]) -> bool {
    let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
    matches!(start.trim_ascii_start(), [] | [b'{', ..]) && !start.is_empty()
}

impl Saved {
    pub fn read(name: &str, input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(LARGEST_FILE + 1).read_to_end(&mut bytes).cannot(format_args!("read {name}"))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(Kind::Failed
                .because(format!("{name} is over 1 GiB, the most that a saved report may have"))
                .remedy("Save it with fewer keys, or with -n."));
        }
        let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let invalid = |why: String| {
            Kind::Failed
                .because(format!("{name} is not a whole memsrc report: {why}"))
                .remedy("`memsrc top -o FILE` saves one.")
        };
        let document = serde_json::from_slice::<Document<Vec<SavedRow>>>(json);
        let version = match &document {
            Ok(document) => document.schema,
            // A later version may fail to parse anywhere.
            Err(_) => serde_json::from_slice(json).map_or(VERSION, |Version { schema }| schema),
        };
        if version != VERSION {
            return Err(Kind::Failed
                .because(format!(
                    "{name} has format version {version}, and this memsrc reads {VERSION}"
                ))
                .remedy("Open it with a newer memsrc."));
        }
        document
            .map_err(|error| error.to_string())
            .and_then(|document| Self::of(name, document))
            .map_err(invalid)
    }

    fn of(name: &str, document: Document<Vec<SavedRow>>) -> Result<Self, String> {
        let Document { sampling, scope, by, rows, mut notes, .. } = document;
        if by.is_empty() {
            return Err("`by` names no key, as in what `memsrc lines` writes".into());
        }
        let reported = sampling.reports.unwrap_or_else(|| rows::reported(&rows));
        let mut profile = rows::profile(&rows, &by, &sampling.events, &mut notes)?;
        let samples = profile.owners.values().map(|tally| tally.samples()).sum::<u64>()
            + profile.other.samples();
        if samples != document.samples {
            return Err(format!("`samples` is {}, but the rows hold {samples}", document.samples));
        }
        profile.unlisted = profile.other.samples().saturating_sub(document.overflowed);
        if profile.unlisted > 0 {
            let samples = count_of(profile.unlisted, "sample");
            notes.push(format!(
                "The report was saved without the rows of {samples}, which count as (other)."
            ));
        }
        let duration = Duration::try_from_secs_f64(document.duration_s.unwrap_or(0.0));
        let SavedScope { pids, command, cgroups, cpus, mode } = scope;
        let run = Run {
            machine: document.machine,
            file: Some(name.into()),
            recorded: document.recorded,
            sampling: Sampling {
                source: document.source,
                rate: sampling
                    .frequency_hz
                    .map(Rate::Frequency)
                    .or(sampling.period.map(Rate::Period)),
                ldlat: sampling.ldlat,
                l3_miss_only: sampling.l3missonly,
                events: sampling.events,
                operations: sampling.r#type,
                reported,
                of_stores: sampling.reports_of_stores,
            },
            scope: Scope { pids, command, cgroups, cpus, mode },
            duration: duration.map_err(|_| "`duration_s` is no duration")?,
            not_memory: document.not_memory,
            lost: document.lost,
            fallback: document.fallback,
            notes,
        };
        Ok(Self { run, profile, by: Key::distinct(&by) })
    }

    /// Whether its rows can be grouped by `key`.
    pub fn offers(&self, key: Key) -> bool {
        let by = |key| self.by.contains(&key);
        let all =
            |has: &dyn Fn(&crate::profile::Owner) -> bool| self.profile.owners.keys().all(has);
        by(key)
            || match key {
                Key::Pid => by(Key::Tid) && all(&|owner| owner.process.is_some()),
                Key::Comm => by(Key::Pid) || by(Key::Tid),
                Key::Container => by(Key::Cgroup),
                Key::Pod => by(Key::Cgroup) || by(Key::Container),
                Key::Node => by(Key::Cpu) && !self.run.machine.nodes.is_empty(),
                Key::Symbol => by(Key::Line),
                Key::Stack => by(Key::Symbol) || by(Key::Line),
                Key::Tid | Key::Cgroup | Key::Cpu | Key::Line | Key::Mapping | Key::Object => false,
            }
    }
}

#[derive(Deserialize)]
struct Version {
    schema: u32,
}
