//! Turns records into batches of accesses and changes, in the order of the file.

use memsrc_common::{
    Level,
    data_src::DataSrc,
    sample::LONGEST_PERIOD,
    tables::{level_of_fault, level_with_cxl},
};
use perf_event_open_sys::bindings as sys;

use super::{
    Request,
    changes::{change, count_loss},
    cursor::{Cursor, Fault, Parsed},
    frames::{Record, kind},
    header::Header,
    payloads::{Payload, Payloads},
    roles::{Role, Roles},
    sample::Fields,
    trace::Trace,
};
use crate::{
    error::Context,
    host::Signature,
    profile::{Key, Lost},
    spe::Clock,
    tasks::Change,
};

/// Small enough to be in the cache when the next thread reads it.
const BATCH_ACCESSES: usize = 2048;
const EVENT_UPDATE_NAME: u64 = 2;
/// On a count of the samples that `perf record --filter` was told to drop.
const MISC_FILTERED: u16 = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub fields: Fields,
    pub role: Role,
    pub in_kernel: bool,
    pub in_guest: bool,
    /// What its physical address says of its memory.
    pub memory: Option<Level>,
    /// The size of its page as a power of two, or 0.
    pub page_shift: u8,
    /// Of its CPU, if cache lines are wanted.
    pub node: Option<u16>,
    /// The start and the end of its call chain in the batch's frames.
    pub chain: [u32; 2],
}

#[derive(Default)]
pub struct Batch {
    /// In the order of time.
    pub accesses: Vec<Access>,
    pub frames: Vec<u64>,
    pub changes: Vec<(u64, Change)>,
    /// perf has been through all its ring buffers once more.
    pub ends_round: bool,
    /// Earlier accesses may still come, in a trace.
    pub awaits_trace: bool,
    /// Nothing before this time is still to come.
    pub complete_until: Option<u64>,
}

pub struct Parser<'a> {
    pub header: Header,
    pub request: &'a Request,
    /// Settled at the first sample, by when a stream has described itself.
    roles: Option<Roles>,
    keeps_chains: bool,
    clock: Clock,
    pub payloads: Payloads,
    /// The last CPU, which is mostly the next one too, and its node.
    node: (Option<u32>, Option<u16>),
    batch: Batch,
    pub ready: Vec<Batch>,
    /// The time of the last record that had one, or else a count.
    pub now: u64,
    /// Of the first and the last access that had a time.
    pub span: Option<(u64, u64)>,
    pub lost: Lost,
    /// From 6.1 on, perf counts the overruns a second time when it ends.
    pub overrun_by_perf: u64,
}

impl<'a> Parser<'a> {
    pub fn new(header: Header, request: &'a Request, payloads: Payloads) -> Self {
        Self {
            header,
            request,
            roles: None,
            clock: Clock::default(),
            payloads,
            node: (None, None),
            keeps_chains: request.keys.contains(&Key::Stack),
            batch: Batch::default(),
            ready: Vec::new(),
            now: 0,
            span: None,
            lost: Lost::default(),
            overrun_by_perf: 0,
        }
    }

    #[inline]
    pub fn record(&mut self, record: Record<'_>) -> Parsed<()> {
        if record.kind == sys::PERF_RECORD_SAMPLE {
            self.sample(record)
        } else {
            self.other(record)
        }
    }

    #[inline]
    fn sample(&mut self, Record { misc, body, .. }: Record<'_>) -> Parsed<()> {
        let index = self.header.events.of_sample(body)?;
        let roles = match &mut self.roles {
            Some(roles) => roles,
            unsettled => unsettled.insert(self.request.roles(&self.header)?),
        };
        let event = &mut self.header.events.all[index];
        event.samples += 1;
        let Some(role) = roles.of_event[index].filter(|&role| role != Role::Spe) else {
            return Ok(());
        };
        let (mut fields, extras) = Fields::parse(event, body)?;
        fields.period = roles.spe_period.unwrap_or(fields.period);
        if !(1..=LONGEST_PERIOD).contains(&fields.period) {
            self.lost.dropped = self.lost.dropped.saturating_add(1);
            return Ok(());
        }
        if role == Role::Ibs
            && !extras.raw.rest.is_empty()
            && DataSrc(fields.data_src).op().is_none()
        {
            fields.complete(
                extras.raw.rest,
                self.header.processor.map(Signature::ibs_quirks).unwrap_or_default(),
            );
        }
        if matches!(
            role,
            Role::UntimedStores | Role::MinorFaults | Role::MajorFaults | Role::Faults
        ) {
            fields.latency = 0;
        }
        if event.fields.has(sys::PERF_SAMPLE_TIME) {
            widen(&mut self.span, fields.time);
        } else {
            fields.time = self.now;
        }
        let memory = (self.header.memory.as_ref().filter(|_| extras.physical_address != 0))
            .and_then(|memory| {
                let page = memory.node_of(extras.physical_address);
                match role {
                    Role::Faults if event.fields.has(sys::PERF_SAMPLE_CPU) => self
                        .header
                        .machine
                        .node_of(fields.cpu)
                        .map(|cpu| level_of_fault(page, || cpu.into())),
                    _ => roles.tells_cxl.then(|| level_with_cxl(Level::Dram, || page)),
                }
            });
        let has_node = self.request.line_size.is_some() && event.fields.has(sys::PERF_SAMPLE_CPU);
        if has_node && self.node.0 != Some(fields.cpu) {
            self.node = (
                Some(fields.cpu),
                self.header.machine.node_of(fields.cpu).and_then(|node| node.try_into().ok()),
            );
        }
        let node = self.node.1.filter(|_| has_node);
        let accesses = &self.batch.accesses;
        if accesses.len() == BATCH_ACCESSES
            || accesses.last().is_some_and(|last| last.fields.time > fields.time)
        {
            self.end_batch();
        }
        self.now = fields.time;
        let mode = u32::from(misc) & sys::PERF_RECORD_MISC_CPUMODE_MASK;
        let in_kernel =
            !matches!(mode, sys::PERF_RECORD_MISC_USER | sys::PERF_RECORD_MISC_GUEST_USER);
        let in_guest =
            matches!(mode, sys::PERF_RECORD_MISC_GUEST_KERNEL | sys::PERF_RECORD_MISC_GUEST_USER);
        let frames = &mut self.batch.frames;
        let start = frames.len();
        if self.keeps_chains {
            frames.extend(extras.chain.words());
        }
        let chain = [start, frames.len()].map(|index| index.try_into().unwrap_or_default());
        let page_shift =
            extras.page_size.checked_ilog2().and_then(|shift| shift.try_into().ok()).unwrap_or(0);
        self.batch.accesses.push(Access {
            fields,
            role,
            in_kernel,
            in_guest,
            memory,
            page_shift,
            node,
            chain,
        });
        Ok(())
    }

    pub fn end_batch(&mut self) {
        let accesses = Vec::with_capacity(self.batch.accesses.len());
        self.ready.push(std::mem::replace(&mut self.batch, Batch { accesses, ..Batch::default() }));
    }

    fn other(&mut self, record: Record<'_>) -> Parsed<()> {
        let mut body = record.body;
        match record.kind {
            kind::FINISHED_ROUND => {
                self.batch.ends_round = true;
                self.end_batch();
            }
            kind::ATTR => {
                let size =
                    body.clone().take(8).and_then(|mut start| start.u32().and(start.u32()))?;
                let attr = body.take(size.max(sys::PERF_ATTR_SIZE_VER0).into())?;
                self.header.events.add(attr, body.words())?;
                self.roles = None;
            }
            kind::FEATURE => self.header.learn(body.u64()?, body)?,
            kind::EVENT_UPDATE => {
                if let (EVENT_UPDATE_NAME, Some(index)) =
                    (body.u64()?, self.header.events.with_id(body.u64()?))
                {
                    self.header.events.name(index, body.text());
                }
            }
            kind::AUXTRACE_INFO => self.header.learn_trace(body)?,
            kind::TIME_CONV => {
                let (shift, multiplier, zero) = (body.u64()?, body.u64()?, body.u64()?);
                let is_short = body.rest.get(17) == Some(&1);
                let short = is_short.then(|| Some((body.u64().ok()?, body.u64().ok()?))).flatten();
                self.clock =
                    Clock { shift: shift.try_into().unwrap_or(u32::MAX), multiplier, zero, short };
            }
            kind::TRACING_DATA => self.payloads.ignore(),
            kind::AUXTRACE if self.header.has_spe => self.start_trace(body)?,
            kind::PAYLOAD if self.header.has_spe => {
                let offset = record.offset.ok_or(Fault::Damage("it holds a compressed trace"))?;
                let added =
                    self.payloads.add(body.rest, offset).cannot("copy a trace to a temporary file");
                added.map_err(|error| error.remedy("Set TMPDIR to a folder with room."))?;
            }
            kind::PAYLOAD => {}
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE if !self.header.has_spe => {}
            sys::PERF_RECORD_THROTTLE | sys::PERF_RECORD_LOST | sys::PERF_RECORD_AUX => {
                count_loss(record, &mut self.lost)?;
            }
            sys::PERF_RECORD_LOST_SAMPLES if record.misc & MISC_FILTERED == 0 => {
                let event = self.header.events.of_other(body)?;
                let by_perf = event.read_format.has(sys::PERF_FORMAT_LOST)
                    && matches!(event.time_of(body)?, None | Some(0));
                let count =
                    if by_perf { &mut self.overrun_by_perf } else { &mut self.lost.dropped };
                *count = count.saturating_add(body.u64()?);
            }
            _ => {
                let is_wanted = self.request.needs_sites()
                    || !matches!(
                        record.kind,
                        sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 | sys::PERF_RECORD_EXIT
                    );
                if is_wanted && let Some(change) = change(record, &self.header)? {
                    let time = self.header.events.of_other(body)?.time_of(body)?;
                    self.now = time.unwrap_or(self.now.saturating_add(1));
                    self.batch.changes.push((self.now, change));
                    if self.batch.changes.len() == BATCH_ACCESSES {
                        self.end_batch();
                    }
                }
            }
        }
        Ok(())
    }

    fn start_trace(&mut self, mut body: Cursor<'_>) -> Parsed<()> {
        // Its size, its offset in the buffer and a time.
        body.take_words(3)?;
        let (ring, tid, cpu) = (body.u32()?, body.u32()?, body.u32()?);
        let roles = match &mut self.roles {
            Some(roles) => roles,
            unsettled => unsettled.insert(self.request.roles(&self.header)?),
        };
        self.payloads.ignore();
        if let Some(event) = roles.of_event.iter().position(|&role| role == Some(Role::Spe)) {
            let trace = Trace {
                core: self.header.arm_cores.get(&cpu).copied().unwrap_or(self.header.arm_core),
                cpu,
                node: self.header.machine.node_of(cpu).and_then(|node| node.try_into().ok()),
                tid: Some(tid).filter(|&tid| tid != u32::MAX),
                period: roles.spe_period.unwrap_or(1).clamp(1, LONGEST_PERIOD),
                ..Trace::default()
            };
            self.payloads.start(ring, Payload { event, trace, now: self.now });
        }
        Ok(())
    }

    /// Decodes a `piece` of the payload, none of whose records, nor any to come, is before
    /// `reached`. Returns the last time in it.
    pub fn trace(
        &mut self,
        Payload { event, trace, now }: &mut Payload,
        piece: &[u8],
        reached: u64,
    ) -> u64 {
        let (first, mut last) = (self.ready.len(), 0);
        trace.decode(piece, self.clock, *now, &mut self.ready);
        self.lost.dropped =
            self.lost.dropped.saturating_add(std::mem::take(&mut trace.packets.broken));
        for Batch { accesses, complete_until, .. } in &mut self.ready[first..] {
            *complete_until = Some(reached);
            self.header.events.all[*event].samples += accesses.len() as u64;
            for access in accesses.first().into_iter().chain(accesses.last()) {
                last = access.fields.time;
                widen(&mut self.span, last);
            }
        }
        last
    }

    pub fn roles(&self) -> Roles {
        self.roles.clone().unwrap_or_else(|| Roles::new(&self.header, self.request.faults))
    }
}

#[inline]
fn widen(span: &mut Option<(u64, u64)>, time: u64) {
    let (first, last) = span.get_or_insert((time, time));
    (*first, *last) = (time.min(*first), time.max(*last));
}
