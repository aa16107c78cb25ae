//! The columns of a table of rows: which ones a report gets, and what is in their cells.

use memsrc_common::{Level, Op};

use super::{
    grid::{Content, Filled, Need},
    number::{self, NOT_AVAILABLE},
    text::harmless,
};
use crate::profile::{
    Frame, Key, Name, Owner, Place, Region, RegionKind, Report, Row, Sampling, Site, Sort, Source,
    Tally, file_name, short_id,
};

/// With fewer samples than this, a share is off by more than ten points one time in twenty.
pub const TRUSTED_SAMPLES: u64 = 100;
const BAR_WIDTH: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Pid,
    Tid,
    Name,
    Cgroup,
    /// With its pod's name, unless that has a column.
    Container {
        with_pod: bool,
    },
    Pod,
    Cpu,
    Node,
    Symbol,
    /// That of the symbol.
    Binary,
    Line,
    /// That of the line, which may have been inlined into the symbol.
    Function,
    Mapping,
    Object,
    WaitShare,
    AccessShare,
    Accesses,
    Bar,
    Share(Place),
    Faults(Place),
    /// The one that is counted under this level.
    Event(Level),
    Mean,
    P99,
    Hitm,
    TlbMisses,
    PageSize,
    Samples,
}

impl Column {
    /// The columns that say who a row is.
    pub fn naming(by: &[Key]) -> Vec<Self> {
        let names = |key: &Key| matches!(key, Key::Pid | Key::Tid | Key::Comm);
        let last_name = by.iter().rposition(names);
        let columns = by.iter().enumerate().flat_map(|(index, key)| {
            let own: &[_] = match key {
                Key::Pid => &[Self::Pid],
                Key::Tid => &[Self::Tid],
                Key::Comm | Key::Stack => &[],
                Key::Cgroup => &[Self::Cgroup],
                Key::Container if by.contains(&Key::Pod) => &[Self::Container { with_pod: false }],
                Key::Container => &[Self::Container { with_pod: true }],
                Key::Pod => &[Self::Pod],
                Key::Cpu => &[Self::Cpu],
                Key::Node => &[Self::Node],
                Key::Symbol if by.contains(&Key::Line) => &[Self::Symbol],
                Key::Symbol => &[Self::Symbol, Self::Binary],
                Key::Line if by.contains(&Key::Symbol) => &[Self::Line, Self::Function],
                Key::Line => &[Self::Line, Self::Function, Self::Symbol],
                Key::Mapping => &[Self::Mapping],
                Key::Object => &[Self::Object],
            };
            own.iter().copied().chain((Some(index) == last_name).then_some(Self::Name))
        });
        columns.collect()
    }

    /// The columns that `report` has something for.
    pub fn of(report: &Report) -> Vec<Self> {
        let mut columns = Self::naming(&report.by);
        let op = report.run.sampling.main_op();
        let seen = |place: Place| report.total.accesses_at(op, place.holds()) > 0;
        if op == Op::Event {
            let events = Level::ALL.iter().take(report.run.sampling.events.len());
            columns.extend(events.copied().map(Self::Event).chain([Self::Samples]));
            return columns;
        }
        let by_data = report.by.iter().any(|key| key.needs_data());
        if op == Op::Fault {
            let shown = |&place: &Place| matches!(place, Place::Dram | Place::Io) || seen(place);
            columns.extend([Self::AccessShare, Self::Accesses]);
            columns.extend(Place::ALL.into_iter().filter(shown).map(Self::Faults));
            columns.extend(by_data.then_some(Self::PageSize));
            columns.extend((!report.run.sampling.is_exact()).then_some(Self::Samples));
            return columns;
        }
        let waits = report.total.wait() > 0;
        columns.extend(waits.then_some(Self::WaitShare));
        columns.extend((!waits || report.sort == Sort::Accesses).then_some(Self::AccessShare));
        columns.push(Self::Bar);
        let rare = |place| {
            matches!(place, Place::Peer | Place::L3Miss | Place::Cxl | Place::Io | Place::Other)
        };
        let shown =
            |&place: &Place| seen(place) || report.run.sampling.has_latency() && !rare(place);
        columns.extend(Place::ALL.into_iter().filter(shown).map(Self::Share));
        if report.run.sampling.has_latency() {
            columns.extend([Self::Mean, Self::P99, Self::Hitm]);
        }
        columns.extend([Self::TlbMisses, Self::PageSize].into_iter().filter(|_| by_data));
        columns.push(Self::Samples);
        columns
    }

    pub fn title(self, report: &Report) -> &'static str {
        self.heading(&report.by, report.run.sampling.main_op())
    }

    pub fn heading(self, by: &[Key], op: Op) -> &'static str {
        match self {
            Self::Pid => "PID",
            Self::Tid => "TID",
            Self::Name if Key::names_threads(by) => "THREAD",
            Self::Name => "COMMAND",
            Self::Cgroup => "CGROUP",
            Self::Container { .. } => "CONTAINER",
            Self::Pod => "POD",
            Self::Cpu => "CPU",
            Self::Node => "NODE",
            Self::Symbol => "SYMBOL",
            Self::Binary => "BINARY",
            Self::Line => "LINE",
            Self::Function => "FUNCTION",
            Self::Mapping => "MAPPING",
            Self::Object => "OBJECT",
            Self::TlbMisses => "TLB%",
            Self::PageSize => "PAGE",
            Self::WaitShare => "WAIT%",
            Self::AccessShare => "SHARE%",
            Self::Accesses => "FAULTS",
            Self::Bar if op == Op::Store => "STORES TO",
            Self::Bar if op == Op::Fault => "PAGES FROM",
            Self::Bar => "LOADS FROM",
            Self::Share(place) => match place {
                Place::L1 => "L1%",
                Place::Lfb => "LFB%",
                Place::L2 => "L2%",
                Place::L3 => "L3%",
                Place::Peer => "PEER%",
                Place::Dram => "DRAM%",
                Place::Remote => "REMOTE%",
                Place::Cxl => "CXL%",
                Place::Io => "IO%",
                Place::L3Miss => "L3MISS%",
                Place::Other => "OTHER%",
            },
            Self::Faults(Place::Dram) => "DRAM",
            Self::Faults(Place::Remote) => "REMOTE",
            Self::Faults(Place::Io) => "IO",
            Self::Faults(_) => "UNKNOWN",
            Self::Event(_) => "EVENTS",
            Self::Mean => "AVG",
            Self::P99 => "P99",
            Self::Hitm => "HITM",
            Self::Samples => "SAMPLES",
        }
    }

    pub fn is_number(self) -> bool {
        self.content() == Content::Figure
    }

    fn content(self) -> Content {
        match self {
            Self::Name
            | Self::Cgroup
            | Self::Container { .. }
            | Self::Pod
            | Self::Symbol
            | Self::Binary
            | Self::Line
            | Self::Function
            | Self::Mapping
            | Self::Object => Content::Name,
            Self::Bar => Content::Text,
            _ => Content::Figure,
        }
    }

    fn need(self, report: &Report) -> Need {
        let long_names = report.by.iter().any(|key| key.needs_sites());
        match (self, report.sort) {
            (Self::Bar, _) => Need::Decoration,
            (Self::P99, Sort::P99) | (Self::Mean, Sort::Latency) | (Self::Hitm, Sort::Hitm) => {
                Need::Essential
            }
            (Self::P99 | Self::Share(Place::Lfb | Place::L2 | Place::L3 | Place::Other), _)
                if long_names =>
            {
                Need::Decoration
            }
            (Self::P99 | Self::Share(Place::Io), _) => Need::Extra,
            (Self::Binary | Self::Mean | Self::Hitm | Self::Share(Place::L2 | Place::Other), _) => {
                Need::Detail
            }
            _ => Need::Essential,
        }
    }

    /// What this column says about `owner`, if it is one of those that name a row.
    pub fn label(self, owner: &Owner) -> Option<String> {
        match self {
            Self::Pid => owner.process.map(|process| process.pid.to_string()),
            Self::Tid => owner.tid.map(|tid| tid.to_string()),
            // The live screen lets go of processes that have long been idle.
            Self::Name => Some(match owner.name().map(Name::known) {
                Some(Some(name)) => harmless(&name.text()).into_owned(),
                Some(None) => "(unnamed)".into(),
                None => "(earlier)".into(),
            }),
            Self::Cgroup => owner.cgroup.as_ref().map(|cgroup| match &cgroup.path {
                Some(path) => brief(path),
                None => format!("(cgroup {})", cgroup.id),
            }),
            Self::Container { with_pod } => {
                let name =
                    owner.container.as_ref().map_or("(no container)", |container| container.name());
                let pod = owner.pod.as_ref().filter(|_| with_pod);
                Some(brief(
                    &pod.map_or_else(|| name.into(), |pod| format!("{}/{name}", pod.name())),
                ))
            }
            Self::Pod => {
                Some(owner.pod.as_ref().map_or_else(
                    || "(no pod)".into(),
                    |pod| harmless(&pod.full_name()).into_owned(),
                ))
            }
            Self::Cpu => owner.cpu.map(|cpu| cpu.to_string()),
            Self::Node => owner.node.map(|node| node.to_string()),
            Self::Symbol | Self::Line | Self::Mapping | Self::Object if owner.site.is_none() => {
                Some("(no room)".into())
            }
            _ => self.site_label(owner.site.as_ref()?).map(|label| harmless(&label).into_owned()),
        }
    }

    fn site_label(self, site: &Site) -> Option<String> {
        match self {
            Self::Symbol => Some(site.symbol.as_ref()?.name.to_string()),
            Self::Binary => Some(file_name(site.symbol.as_ref()?.binary.as_ref()?).into()),
            Self::Line => short_line(site.line.as_ref()?),
            Self::Function => Some(site.line.as_ref()?.function.name.to_string()),
            Self::Mapping => site.region.as_ref().map(region_label),
            Self::Object => {
                Some(site.object.as_ref().map_or("(no global)", |object| &object.name).into())
            }
            _ => None,
        }
    }

    pub fn fill(self, report: &Report, rows: &[Row]) -> Filled {
        let naming = Self::naming(&report.by);
        let says_other =
            naming.iter().find(|column| column.content() == Content::Name).or(naming.first());
        let cells = rows.iter().map(|row| match (self.figure(report, &row.tally), &row.owner) {
            (Some(figure), _) => figure,
            (None, Some(owner)) => self.label(owner).unwrap_or_else(|| number::NO_DATA.into()),
            (None, None) if says_other == Some(&self) => "(other)".into(),
            (None, None) => String::new(),
        });
        let event = if let Self::Event(index) = self {
            report.run.sampling.event(Op::Event, index)
        } else {
            None
        };
        Filled::new(
            &harmless(event.unwrap_or(self.title(report))),
            self.content(),
            self.need(report),
            cells,
        )
    }

    fn figure(self, report: &Report, tally: &Tally) -> Option<String> {
        let sampling = &report.run.sampling;
        let op = sampling.main_op();
        let of_total = |figure: &dyn Fn(&Tally) -> f64| {
            number::percent(number::share(figure(tally), figure(&report.total)))
        };
        Some(match self {
            Self::Pid
            | Self::Tid
            | Self::Name
            | Self::Cgroup
            | Self::Container { .. }
            | Self::Pod
            | Self::Cpu
            | Self::Node
            | Self::Symbol
            | Self::Binary
            | Self::Line
            | Self::Function
            | Self::Mapping
            | Self::Object => return None,
            Self::TlbMisses if sampling.reported.tlb => {
                let counts = tally.counts(|done, _| done == op);
                number::percent(number::share(counts.tlb_miss as f64, counts.samples as f64))
            }
            Self::PageSize => page_size(tally),
            Self::Event(event) => number::count(tally.accesses_at(op, |index| index == event)),
            Self::WaitShare => of_total(&|tally| tally.wait() as f64),
            Self::AccessShare => of_total(&|tally| tally.accesses(op) as f64),
            Self::Accesses => number::count(tally.accesses(op)),
            Self::Bar => bar(tally, op, BAR_WIDTH).map(glyph).collect(),
            Self::Share(place) => number::percent(tally.share_at(op, place.holds())),
            // Where the kernel does not give a page's node, no minor fault is known to be local.
            Self::Faults(Place::Dram) if nodes_are_unknown(report) => NOT_AVAILABLE.into(),
            Self::Faults(place) => number::count(tally.accesses_at(op, place.holds())),
            Self::Mean => number::cycles(tally.waiting_latency().mean()),
            Self::P99 => number::cycles(tally.waiting_latency().p99().map(|p99| p99 as f64)),
            Self::Hitm if sampling.reported.hitm => number::count(tally.sum(|counts| counts.hitm)),
            Self::Hitm | Self::TlbMisses => NOT_AVAILABLE.into(),
            Self::Samples if is_rough(tally, sampling) => format!("~{}", tally.samples()),
            Self::Samples => number::count(tally.samples()),
        })
    }
}

/// `slot.c:212`.
pub fn short_line(frame: &Frame) -> Option<String> {
    frame.line().map(|line| file_name(&line).into())
}

pub fn region_label(Region { kind, name, extent }: &Region) -> String {
    let name = harmless(name);
    match (kind, extent) {
        (_, Some((start, size))) => format!("{name} {} at {start:#x}", number::bytes(*size)),
        (RegionKind::Binary, _) => format!("{} (globals)", file_name(&name)),
        (RegionKind::Shared, _) => format!("{name} (shared)"),
        _ => name.into(),
    }
}

fn page_size(tally: &Tally) -> String {
    let all: u64 = tally.pages().iter().map(|(_, samples)| samples).sum();
    match tally.pages().iter().max_by_key(|(_, samples)| samples) {
        None => NOT_AVAILABLE.into(),
        Some(&(size, samples)) if samples == all => number::bytes(size),
        Some(&(size, samples)) => format!(
            "{}% {}",
            number::percent(number::share(samples as f64, all as f64)),
            number::bytes(size)
        ),
    }
}

/// A harmless name whose 64-digit ids are cut as the runtimes cut them.
fn brief(name: &str) -> String {
    let words = name.split_inclusive(|c: char| !c.is_ascii_hexdigit());
    let words = words.flat_map(|word| match word.split_at_checked(64) {
        Some((id, rest)) if id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            [short_id(id), rest]
        }
        _ => [word, ""],
    });
    harmless(&words.collect::<String>()).into_owned()
}

/// Whether there are too few samples to trust.
pub fn is_rough(tally: &Tally, sampling: &Sampling) -> bool {
    tally.samples() < TRUSTED_SAMPLES && !sampling.is_exact()
}

fn nodes_are_unknown(report: &Report) -> bool {
    let faults = |place: Place| report.total.accesses_at(Op::Fault, place.holds());
    report.run.sampling.source == Source::Faults
        && faults(Place::Other) > 0
        && faults(Place::Dram) + faults(Place::Remote) == 0
}

/// The place of each of a bar's `width` cells, nearest first. Empty without accesses of `op`.
pub fn bar(tally: &Tally, op: Op, width: usize) -> impl Iterator<Item = Place> {
    let all = u128::from(tally.accesses(op));
    let (mut so_far, mut drawn) = (0, 0);
    let cells = Place::ALL.map(|place| {
        so_far += u128::from(tally.accesses_at(op, place.holds()));
        let end = (so_far * width as u128 + all / 2).checked_div(all).unwrap_or(0);
        let end = usize::try_from(end).unwrap_or(width);
        std::iter::repeat_n(place, end - std::mem::replace(&mut drawn, end))
    });
    cells.into_iter().flatten()
}

/// Denser is farther, so that a bar reads without colour.
pub const fn glyph(place: Place) -> char {
    match place {
        Place::L1 => '·',
        Place::Lfb => '~',
        Place::L2 | Place::L3 | Place::Peer => '░',
        Place::Dram | Place::L3Miss => '▓',
        Place::Remote | Place::Cxl | Place::Io => '█',
        Place::Other => '?',
    }
}

pub const fn place_name(place: Place) -> &'static str {
    match place {
        Place::L1 => "L1",
        Place::Lfb => "LFB",
        Place::L2 => "L2",
        Place::L3 => "L3",
        Place::Peer => "peer",
        Place::Dram => "DRAM",
        Place::Remote => "remote",
        Place::Cxl => "CXL",
        Place::Io => "I/O",
        Place::L3Miss => "past L3",
        Place::Other => "other",
    }
}
