//! The events of a recording, and which of them a record belongs to.

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::{
    cursor::{ByteOrder, Cursor, Fault, Parsed},
    sample::Layout,
};
use crate::{
    profile::{Mode, Rate},
    tasks::TaskId,
};

const MOST_EVENTS: usize = 1 << 16;
/// The size of the newest `perf_event_attr` that has a field of interest.
const ATTR_BYTES: usize = 104;

/// A set of `PERF_SAMPLE_*` or `PERF_FORMAT_*` bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits(pub u64);

impl Bits {
    #[inline]
    pub const fn has(self, any: u32) -> bool {
        self.0 & any as u64 != 0
    }

    /// How many of `these` it has.
    #[inline]
    pub const fn count(self, these: u32) -> u64 {
        (self.0 & these as u64).count_ones() as u64
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub struct Event {
    pub name: Option<String>,
    pub pmu: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    pub rate: Rate,
    pub mode: Mode,
    pub precise: bool,
    /// It starts with the command that perf runs.
    pub follows_command: bool,
    /// New records replace old ones.
    pub overwrites: bool,
    pub fields: Bits,
    pub layout: Layout,
    pub read_format: Bits,
    pub branch_fields: Bits,
    pub user_registers: u32,
    pub interrupt_registers: u32,
    /// Whether its other records end in some of a sample's fields.
    pub has_trailer: bool,
    pub samples: u64,
}

impl Event {
    /// From a `perf_event_attr`. What an older one lacks is zero.
    pub fn parse(mut attr: Cursor<'_>) -> Parsed<Self> {
        attr.clone().take(sys::PERF_ATTR_SIZE_VER0.into())?;
        let mut whole = [0; ATTR_BYTES];
        whole.iter_mut().zip(attr.rest).for_each(|(to, from)| *to = *from);
        let word = |byte: u64| attr.order.read(&whole).word(byte / 8);
        // Big-endian compilers start bit fields at the top.
        let flags = if attr.order == ByteOrder::Big { word(40)?.reverse_bits() } else { word(40)? };
        let flag = |bit: u32| flags >> bit & 1 == 1;
        Ok(Self {
            name: None,
            config: word(8)?,
            rate: if flag(10) { Rate::Frequency(word(16)?) } else { Rate::Period(word(16)?) },
            fields: Bits(word(24)?),
            layout: Layout::new(Bits(word(24)?)),
            read_format: Bits(word(32)?),
            mode: match (flag(4), flag(5)) {
                (false, true) => Mode::User,
                (true, false) => Mode::Kernel,
                _ => Mode::Both,
            },
            precise: flag(15) || flag(16),
            follows_command: flag(12),
            overwrites: flag(27),
            has_trailer: flag(18),
            config1: word(56)?,
            config2: word(64)?,
            branch_fields: Bits(word(72)?),
            user_registers: word(80)?.count_ones(),
            interrupt_registers: word(96)?.count_ones(),
            samples: 0,
            pmu: attr.u32()?,
        })
    }

    pub fn is_software(&self, any: &[u32]) -> bool {
        self.pmu == sys::PERF_TYPE_SOFTWARE
            && any.iter().any(|&config| self.config == u64::from(config))
    }

    /// Old streams and unfinished files name no event.
    pub fn title(&self) -> String {
        let common = match (self.pmu, self.config) {
            (sys::PERF_TYPE_HARDWARE, 0) => Some("cycles"),
            (sys::PERF_TYPE_HARDWARE, 1) => Some("instructions"),
            (sys::PERF_TYPE_SOFTWARE, 0) => Some("cpu-clock"),
            (sys::PERF_TYPE_SOFTWARE, 1) => Some("task-clock"),
            (sys::PERF_TYPE_SOFTWARE, 2) => Some("page-faults"),
            (sys::PERF_TYPE_SOFTWARE, 5) => Some("minor-faults"),
            (sys::PERF_TYPE_SOFTWARE, 6) => Some("major-faults"),
            (sys::PERF_TYPE_SOFTWARE, 9) => Some("dummy"),
            _ => None,
        };
        (self.name.as_deref().or(common))
            .map_or_else(|| format!("type={},config={:#x}", self.pmu, self.config), Into::into)
    }

    /// Where the id is in a sample, in words from its start, and in a trailer, from its end.
    fn id_places(&self) -> Option<(u64, u64)> {
        use sys::{
            PERF_SAMPLE_ADDR, PERF_SAMPLE_CPU, PERF_SAMPLE_IP, PERF_SAMPLE_STREAM_ID,
            PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
        };
        if self.fields.has(sys::PERF_SAMPLE_IDENTIFIER) {
            return Some((0, 1));
        }
        let before = self
            .fields
            .count(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR);
        let after = self.fields.count(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
        self.fields.has(sys::PERF_SAMPLE_ID).then_some((before, after + 1))
    }

    /// The time in the trailer of a record that is no sample.
    pub fn time_of(&self, body: Cursor<'_>) -> Parsed<Option<u64>> {
        use sys::{PERF_SAMPLE_CPU, PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_STREAM_ID};
        let after = self.fields.count(
            PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER,
        );
        let timed = self.has_trailer && self.fields.has(sys::PERF_SAMPLE_TIME);
        timed.then(|| body.word_from_end(after + 1)).transpose()
    }

    /// The task and the CPU in that trailer.
    pub fn origin_of(&self, body: Cursor<'_>) -> Option<(TaskId, u32)> {
        use sys::{
            PERF_SAMPLE_CPU, PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_STREAM_ID,
            PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
        };
        let halves = |from: u32| {
            body.word_from_end(self.fields.count(from)).ok().map(|word| body.order.halves(word))
        };
        let from_cpu = PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
        let ([pid, tid], [cpu, _]) = (
            halves(
                PERF_SAMPLE_TID
                    | PERF_SAMPLE_TIME
                    | PERF_SAMPLE_ID
                    | PERF_SAMPLE_STREAM_ID
                    | from_cpu,
            )?,
            halves(from_cpu)?,
        );
        (self.has_trailer && self.fields.count(PERF_SAMPLE_TID | PERF_SAMPLE_CPU) == 2)
            .then_some((TaskId { pid, tid }, cpu))
    }
}

#[derive(Clone, Default)]
pub struct Events {
    pub all: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
    /// Set once there are events to tell apart.
    id_places: Option<(u64, u64)>,
}

impl Events {
    pub fn add(&mut self, attr: Cursor<'_>, ids: impl IntoIterator<Item = u64>) -> Parsed<()> {
        let event = Event::parse(attr)?;
        if let Some(first) = self.all.first() {
            self.id_places = event.id_places();
            if self.id_places != first.id_places()
                || self.id_places.is_none() && event.fields != first.fields
            {
                return Err(Fault::Damage(
                    "its events lay samples out so that they cannot be told apart",
                ));
            }
        }
        if self.all.len() == MOST_EVENTS {
            return Err(Fault::Damage("it has more than 65,536 events"));
        }
        self.by_id.extend(ids.into_iter().map(|id| (id, self.all.len())));
        self.all.push(event);
        Ok(())
    }

    pub fn name(&mut self, index: usize, name: String) {
        if let Some(event) = self.all.get_mut(index) {
            event.name = Some(name);
        }
    }

    #[inline]
    pub fn with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    #[inline]
    pub fn of_sample(&self, body: Cursor<'_>) -> Parsed<usize> {
        let index = match self.id_places {
            Some((place, _)) => self.with_id(body.word(place)?),
            None => (!self.all.is_empty()).then_some(0),
        };
        let Some(index) = index else {
            return Err(Fault::Damage("a sample belongs to none of the file's events"));
        };
        Ok(index)
    }

    /// The records that perf makes up have no id.
    pub fn of_other(&self, body: Cursor<'_>) -> Parsed<&Event> {
        let first = self.all.first().ok_or(Fault::Damage("a record comes before any event"))?;
        let place = self.id_places.filter(|_| first.has_trailer);
        let id = place.map(|(_, place)| body.word_from_end(place)).transpose()?;
        Ok(id.and_then(|id| self.with_id(id)).map_or(first, |index| &self.all[index]))
    }
}
