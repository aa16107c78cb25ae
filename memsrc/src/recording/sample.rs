//! The fields of a sample record, in the order in which the kernel writes them.

use memsrc_common::{
    Snoop, Tlb,
    data_src::DataSrc,
    ibs::{Quirks, Registers},
    sample::Sharing,
};
use perf_event_open_sys::bindings as sys;

use super::{
    cursor::{ByteOrder, Cursor, Parsed},
    events::{Bits, Event},
};
use crate::{profile::Rate, tasks::TaskId};

/// What is not in the record is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fields {
    pub task: TaskId,
    pub time: u64,
    pub cpu: u32,
    pub period: u64,
    pub latency: u32,
    pub data_src: u64,
    pub cgroup: u64,
    pub ip: u64,
    pub address: u64,
}

/// What an access does not keep as it is.
pub struct Extras<'a> {
    pub chain: Cursor<'a>,
    pub raw: Cursor<'a>,
    pub physical_address: u64,
    pub page_size: u64,
}

/// Where the fields of one word are, in the three stretches between those of varying length.
#[derive(Clone, Debug)]
pub struct Layout {
    head: Stretch<9>,
    middle: Stretch<3>,
    tail: Stretch<3>,
}

impl Layout {
    pub fn new(fields: Bits) -> Self {
        let head = [
            sys::PERF_SAMPLE_IDENTIFIER,
            sys::PERF_SAMPLE_IP,
            sys::PERF_SAMPLE_TID,
            sys::PERF_SAMPLE_TIME,
            sys::PERF_SAMPLE_ADDR,
            sys::PERF_SAMPLE_ID,
            sys::PERF_SAMPLE_STREAM_ID,
            sys::PERF_SAMPLE_CPU,
            sys::PERF_SAMPLE_PERIOD,
        ];
        let weight = sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_WEIGHT_STRUCT;
        Self {
            head: Stretch::new(fields, head),
            middle: Stretch::new(
                fields,
                [weight, sys::PERF_SAMPLE_DATA_SRC, sys::PERF_SAMPLE_TRANSACTION],
            ),
            tail: Stretch::new(
                fields,
                [
                    sys::PERF_SAMPLE_PHYS_ADDR,
                    sys::PERF_SAMPLE_CGROUP,
                    sys::PERF_SAMPLE_DATA_PAGE_SIZE,
                ],
            ),
        }
    }
}

#[derive(Clone, Debug)]
struct Stretch<const FIELDS: usize> {
    /// Past the end for a field that is absent.
    places: [u8; FIELDS],
    words: u8,
}

impl<const FIELDS: usize> Stretch<FIELDS> {
    fn new(present: Bits, fields: [u32; FIELDS]) -> Self {
        let mut words = 0;
        let places = fields.map(|field| {
            words += u8::from(present.has(field));
            if present.has(field) { words - 1 } else { u8::MAX }
        });
        Self { places, words }
    }

    #[inline]
    fn take(&self, body: &mut Cursor<'_>) -> Parsed<[u64; FIELDS]> {
        let (words, _) = body.take_words(self.words.into())?.rest.as_chunks();
        let mut fields = [0; FIELDS];
        for (field, &place) in fields.iter_mut().zip(&self.places) {
            *field = words.get(usize::from(place)).map_or(0, |word| body.order.word(*word));
        }
        Ok(fields)
    }
}

impl Fields {
    #[inline]
    pub fn parse<'a>(event: &Event, mut body: Cursor<'a>) -> Parsed<(Self, Extras<'a>)> {
        let (layout, body) = (&event.layout, &mut body);
        let [_, ip, task, time, address, _, _, cpu, period] = layout.head.take(body)?;
        let [chain, raw] = if event.fields.has(VARIABLE) {
            take_variable_fields(event, body)?
        } else {
            [body.order.read(&[]); 2]
        };
        let [weight, data_src, _] = layout.middle.take(body)?;
        if event.fields.has(sys::PERF_SAMPLE_REGS_INTR) {
            skip_registers(body, event.interrupt_registers)?;
        }
        let [physical_address, cgroup, page_size] = layout.tail.take(body)?;

        let ([pid, tid], [cpu, _]) = (body.order.halves(task), body.order.halves(cpu));
        let period = match event.rate {
            _ if event.fields.has(sys::PERF_SAMPLE_PERIOD) => period,
            Rate::Period(period) => period,
            Rate::Frequency(_) => 1,
        };
        // In either byte order, the latency is the low half of both kinds of weight.
        let [latency, _] = ByteOrder::Little.halves(weight);
        let task = TaskId { pid, tid };
        Ok((
            Self { task, time, cpu, period, latency, data_src, cgroup, ip, address },
            Extras { chain, raw, physical_address, page_size },
        ))
    }
}

impl Fields {
    /// Fills in what an old kernel's IBS driver leaves out, from the registers in `raw`.
    pub fn complete(&mut self, raw: &[u8], quirks: Quirks) {
        let Some(registers) =
            raw.get(..size_of::<Registers>()).map(bytemuck::pod_read_unaligned::<Registers>)
        else {
            return;
        };
        let Some(sample) = registers.decode(quirks, self.period) else { return };
        let snoop = if sample.sharing == Sharing::Hitm { Snoop::Hitm } else { Snoop::Unknown };
        let tlb = if sample.tlb_miss { Tlb::Miss } else { Tlb::Unknown };
        self.data_src = DataSrc::new(sample.op, sample.level, snoop, tlb, sample.locked).0;
        (self.latency, self.address) = (sample.latency, registers.address());
    }
}

const VARIABLE: u32 = sys::PERF_SAMPLE_READ
    | sys::PERF_SAMPLE_CALLCHAIN
    | sys::PERF_SAMPLE_RAW
    | sys::PERF_SAMPLE_BRANCH_STACK
    | sys::PERF_SAMPLE_REGS_USER
    | sys::PERF_SAMPLE_STACK_USER;

/// Returns the call chain and the raw data, which are all of them that are used.
fn take_variable_fields<'a>(event: &Event, body: &mut Cursor<'a>) -> Parsed<[Cursor<'a>; 2]> {
    let has = |field| event.fields.has(field);
    if has(sys::PERF_SAMPLE_READ) {
        let format = event.read_format;
        let members = if format.has(sys::PERF_FORMAT_GROUP) { body.u64()? } else { 1 };
        body.take_words(
            format.count(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING),
        )?;
        body.take_words(
            members.saturating_mul(1 + format.count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST)),
        )?;
    }
    let frames = if has(sys::PERF_SAMPLE_CALLCHAIN) { body.u64()? } else { 0 };
    let chain = body.take_words(frames)?;
    let bytes = if has(sys::PERF_SAMPLE_RAW) { body.u32()? } else { 0 };
    let raw = body.take(bytes.into())?;
    if has(sys::PERF_SAMPLE_BRANCH_STACK) {
        let (branches, format) = (body.u64()?, event.branch_fields);
        body.take_words(format.count(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        body.take_words(
            branches.saturating_mul(3 + format.count(sys::PERF_SAMPLE_BRANCH_COUNTERS)),
        )?;
    }
    if has(sys::PERF_SAMPLE_REGS_USER) {
        skip_registers(body, event.user_registers)?;
    }
    if has(sys::PERF_SAMPLE_STACK_USER) {
        let bytes = body.u64()?;
        body.take(bytes)?;
        // How much of that was in use.
        body.take_words((bytes > 0).into())?;
    }
    Ok([chain, raw])
}

/// A kernel thread has no user registers, and says so in the first word.
fn skip_registers(body: &mut Cursor<'_>, registers: u32) -> Parsed<()> {
    let present = body.u64()? != 0;
    body.take_words(if present { registers.into() } else { 0 }).map(drop)
}
