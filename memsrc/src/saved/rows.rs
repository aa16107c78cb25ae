//! Turns the rows of a saved report back into owners and tallies.

use std::rc::Rc;

use memsrc_common::{Level, Op, latency::Bucket};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::{
    names,
    profile::{
        Cgroup, Container, Counts, Frame, Key, Latency, Name, Names, Owner, Pod, Process, Profile,
        Region, RegionKind, Reported, Sink, Site, Symbol, short_id,
    },
};

/// No sum may pass this, so that none overflows later.
const LARGEST_SUM: u128 = 1 << 63;
const MOST_SAMPLES: u128 = 1 << 56;

#[derive(Deserialize)]
pub struct SavedRow {
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<String>,
    process: Option<String>,
    started_ns: Option<Whole<u64>>,
    cgroup: Option<String>,
    cgroup_id: Option<u64>,
    container: Option<String>,
    container_id: Option<String>,
    pod: Option<String>,
    namespace: Option<String>,
    pod_uid: Option<String>,
    cpu: Option<u32>,
    node: Option<u32>,
    symbol: Option<Rc<str>>,
    binary: Option<Rc<str>>,
    line: Option<String>,
    function: Option<Rc<str>>,
    mapping: Option<Rc<str>>,
    mapping_kind: Option<RegionKind>,
    mapping_start: Option<String>,
    mapping_size: Option<u64>,
    object: Option<Rc<str>>,
    object_binary: Option<Rc<str>>,
    page_sizes: Option<Vec<(u64, u64)>>,
    #[serde(default)]
    other: bool,
    samples: u64,
    hitm: Option<u64>,
    hitm_accesses: Option<Whole<u64>>,
    peer: Option<u64>,
    tlb_miss: Option<u64>,
    locked: Option<u64>,
    levels: Vec<SavedLevel>,
}

#[derive(Deserialize)]
struct SavedLevel {
    op: String,
    level: String,
    event: Option<String>,
    samples: u64,
    accesses: Whole<u64>,
    period_squares: Option<f64>,
    wait: Option<Whole<u128>>,
    hitm: Option<u64>,
    hitm_accesses: Option<Whole<u64>>,
    peer: Option<u64>,
    tlb_miss: Option<u64>,
    locked: Option<u64>,
    latency: Option<SavedLatency>,
}

#[derive(Deserialize)]
struct SavedLatency {
    sum: Whole<u64>,
    buckets: Vec<(u32, u64, u64)>,
}

/// A number that may be so large that tools like `jq` rewrite it with an exponent.
#[derive(Clone, Copy, Default)]
struct Whole<T>(T);

impl<'de, T: TryFrom<u128>> Deserialize<'de> for Whole<T> {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked")]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        let float = || text.parse::<f64>().ok().filter(|n| *n >= 0.0 && n.fract() == 0.0);
        let number = text.parse::<u128>().ok().or_else(|| Some(float()? as u128));
        let number = number.and_then(|number| number.try_into().ok());
        number.map(Self).ok_or_else(|| D::Error::custom("expected a whole number"))
    }
}

/// What the hardware reports, as far as the nulls in `rows` tell.
pub fn reported(rows: &[SavedRow]) -> Reported {
    let all = |flag: fn(&SavedRow) -> Option<u64>| rows.iter().all(|row| flag(row).is_some());
    Reported {
        hitm: all(|row| row.hitm),
        peer: all(|row| row.peer),
        tlb: all(|row| row.tlb_miss),
        locked: all(|row| row.locked),
        cxl: false,
    }
}

pub fn profile(
    rows: &[SavedRow],
    by: &[Key],
    events: &[String],
    notes: &mut Vec<String>,
) -> Result<Profile, String> {
    let mut profile = Profile::default();
    let (mut sums, mut samples, mut without_levels) = (0_u128, 0_u128, false);
    for (index, row) in rows.iter().enumerate() {
        let in_row = |why: String| format!("row {}: {why}", index + 1);
        let levels =
            row.levels.iter().map(|level| level.counts(events)).collect::<Result<Vec<_>, _>>();
        let mut levels = levels.map_err(in_row)?;
        let held: u128 = row.levels.iter().map(|level| u128::from(level.samples)).sum();
        if held != u128::from(row.samples) {
            return Err(in_row(format!(
                "`samples` is {}, but its levels hold {held}",
                row.samples
            )));
        }
        without_levels |= row.spread_flags(&mut levels);
        let tally = profile.tally_mut((!row.other).then(|| row.owner(by, index)));
        for (op, level, counts) in levels {
            let Counts { hitm, peer, tlb_miss, locked, .. } = counts;
            samples +=
                [counts.samples, hitm, peer, tlb_miss, locked].map(u128::from).iter().sum::<u128>();
            sums += [counts.accesses, counts.hitm_accesses, counts.latency.sum]
                .map(u128::from)
                .iter()
                .sum::<u128>();
            sums += counts.wait >> 32;
            if sums > LARGEST_SUM || samples > MOST_SAMPLES {
                return Err(in_row("its figures are too large".into()));
            }
            tally.add_counts(op, level, &counts);
        }
        let pages = row.page_sizes.as_deref().unwrap_or_default();
        samples += pages.iter().map(|&(_, samples)| u128::from(samples)).sum::<u128>();
        if samples > MOST_SAMPLES {
            return Err(in_row("its figures are too large".into()));
        }
        for &(size, samples) in pages {
            tally.add_pages(size, samples);
        }
    }
    if without_levels {
        notes.push("The file counts HITM, TLB misses and locks by row alone, so the level that has them here is arbitrary.".into());
    }
    Ok(profile)
}

impl SavedRow {
    fn owner(&self, by: &[Key], index: usize) -> Owner {
        let name =
            |text: Option<&String>| text.map_or_else(Name::default, |text| Name::from_text(text));
        let process = self.pid.map(|pid| Process {
            pid,
            started: self.started_ns.unwrap_or_default().0,
            name: name(self.process.as_ref().or(self.comm.as_ref())),
        });
        let names = self.names();
        let cgroup = by.contains(&Key::Cgroup).then(|| match &self.cgroup {
            Some(path) => names::recorded_cgroup(0, path),
            None => Cgroup::new(self.cgroup_id.unwrap_or(index as u64), None),
        });
        if let (Some(cgroup), true) = (&cgroup, names != Names::default()) {
            cgroup.names.replace(names.clone());
        }
        Owner {
            process,
            tid: self.tid,
            thread_name: Key::names_threads(by).then(|| name(self.comm.as_ref())),
            cgroup,
            container: names.container,
            pod: names.pod,
            cpu: self.cpu,
            node: self.node,
            site: Some(self.site())
                .filter(|site| *site != Site::default() || by.contains(&Key::Object))
                .map(Rc::new),
        }
    }

    fn site(&self) -> Site {
        let symbol = |name: &Option<Rc<str>>, binary: &Option<Rc<str>>| {
            name.clone().map(|name| Symbol { name, binary: binary.clone() })
        };
        let source = self.line.as_ref().and_then(|line| line.rsplit_once(':'));
        let source = source.and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
        let start = self
            .mapping_start
            .as_ref()
            .and_then(|start| u64::from_str_radix(start.trim_start_matches("0x"), 16).ok());
        Site {
            symbol: symbol(&self.symbol, &self.binary),
            line: symbol(&self.function, &self.binary).map(|function| Frame { function, source }),
            region: self.mapping.clone().map(|name| Region {
                kind: self.mapping_kind.unwrap_or(RegionKind::Unknown),
                name,
                extent: start.zip(self.mapping_size),
            }),
            object: symbol(&self.object, &self.object_binary),
            stack: None,
        }
    }

    fn names(&self) -> Names {
        // What has no name is saved under the start of its id.
        let own_name = |name: &String, id: Option<&String>| {
            Some(name.clone()).filter(|name| id.is_none_or(|id| short_id(id) != name))
        };
        let container = self.container.as_ref().map(|name| Container {
            name: own_name(name, self.container_id.as_ref()),
            id: self.container_id.clone(),
            is_unit: false,
        });
        let pod = self.pod.as_ref().map(|name| Pod {
            namespace: self.namespace.clone(),
            name: own_name(name, self.pod_uid.as_ref()),
            uid: self.pod_uid.clone().unwrap_or_default(),
        });
        Names { container: container.map(Rc::new), pod: pod.map(Rc::new) }
    }

    /// Levels need not repeat their row's flags. Then the fullest level of loads gets them, and
    /// this returns true.
    fn spread_flags(&self, levels: &mut [(Op, Level, Counts)]) -> bool {
        let flags =
            [self.hitm, self.peer, self.tlb_miss, self.locked].map(Option::unwrap_or_default);
        let has_none =
            |counts: &Counts| counts.hitm | counts.peer | counts.tlb_miss | counts.locked == 0;
        if flags == [0; 4] || !levels.iter().all(|(.., counts)| has_none(counts)) {
            return false;
        }
        let fullest =
            levels.iter_mut().max_by_key(|(op, _, counts)| (*op == Op::Load, counts.samples));
        let Some((.., counts)) = fullest else { return false };
        [counts.hitm, counts.peer, counts.tlb_miss, counts.locked] = flags;
        let estimate = (counts.accesses / counts.samples.max(1)).saturating_mul(counts.hitm);
        counts.hitm_accesses = self.hitm_accesses.map_or(estimate, |accesses| accesses.0);
        true
    }
}

impl SavedLevel {
    fn counts(&self, events: &[String]) -> Result<(Op, Level, Counts), String> {
        let op =
            Op::named(self.op.trim()).ok_or_else(|| format!("`{}` is no operation", self.op))?;
        let level = Level::named(self.level.trim())
            .ok_or_else(|| format!("`{}` is no level", self.level))?;
        let index =
            events.iter().zip(Level::ALL).find(|(event, _)| Some(*event) == self.event.as_ref());
        let level = if op == Op::Event {
            *index.ok_or("an event is not among `sampling.events`")?.1
        } else {
            level
        };
        let buckets = self.latency.iter().flat_map(|latency| &latency.buckets);
        if buckets.clone().map(|&(.., samples)| u128::from(samples)).sum::<u128>()
            > u128::from(self.samples)
        {
            return Err(format!("`{}` has more latencies than samples", level.name()));
        }
        let accesses = self.accesses.0;
        let if_periods_were_equal = (accesses as f64).powi(2) / self.samples.max(1) as f64;
        let counts = Counts {
            samples: self.samples,
            accesses,
            period_squares: self
                .period_squares
                .filter(|&sum| sum > 0.0)
                .unwrap_or(if_periods_were_equal),
            wait: self.wait.unwrap_or_default().0,
            latency: Latency::new(
                self.latency.as_ref().map_or(0, |latency| latency.sum.0),
                buckets.map(|&(from, _, samples)| (Bucket::of(from), samples)),
            ),
            hitm: self.hitm.unwrap_or(0),
            hitm_accesses: self.hitm_accesses.unwrap_or_default().0,
            peer: self.peer.unwrap_or(0),
            tlb_miss: self.tlb_miss.unwrap_or(0),
            locked: self.locked.unwrap_or(0),
        };
        Ok((op, level, counts))
    }
}
