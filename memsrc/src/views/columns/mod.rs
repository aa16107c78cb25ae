//! The columns of a table of rows: which ones a report gets, and their titles.

mod figures;
mod labels;

pub use figures::{TRUSTED_SAMPLES, is_rough};
pub use labels::{region_label, short_line};
use memsrc_common::{Level, Op};

use super::grid::{Content, Filled, Need};
use crate::{
    number,
    profile::{Key, Place, Report, Row, Sort},
    text::harmless,
};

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
            (Self::Symbol, _) if !report.by.contains(&Key::Symbol) && report.by.len() > 1 => {
                Need::Detail
            }
            (Self::Binary | Self::Mean | Self::Hitm | Self::Share(Place::L2 | Place::Other), _) => {
                Need::Detail
            }
            _ => Need::Essential,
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
}
