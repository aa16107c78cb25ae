//! Reads perf.data in one pass, in memory that does not grow with the samples.
//!
//! One thread cuts the `file` into `frames` and has the `parser` make batches of them. The other
//! puts those in `order` for the `collector`.

mod cache;
mod changes;
mod collector;
mod cursor;
mod events;
mod file;
mod frames;
mod header;
mod order;
mod outcome;
mod parser;
mod payloads;
mod roles;
mod sample;
#[cfg(test)]
mod tests;
mod trace;

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
    thread,
};

pub use changes::live_changes;
pub use collector::Collector;
use cursor::Fault;
pub use file::{Recording, START_BYTES, is_recording};
use frames::Frames;
use header::Header;
pub use order::Order;
pub use parser::Batch;
use parser::Parser;
use payloads::Payloads;
use perf_event_open_sys::bindings as sys;
use roles::Roles;
pub use trace::Trace;

use crate::{
    error::{Context, Error, Kind, Result},
    host::Host,
    profile::{ByOwner, Key, Profile, Run},
    selection::Selection,
    sites::Sites,
    symbols::Origin,
};

/// Waking the other thread costs about as much as a batch.
const BATCHES_AT_ONCE: usize = 4;
/// How many such groups the parser may be ahead.
const QUEUE_LENGTH: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub keys: Vec<Key>,
    /// Only its mode narrows the profile. The rest narrows the cache lines.
    pub selection: Selection,
    /// The size of the cache lines to rank, if any are to be.
    pub line_size: Option<u8>,
    pub symfs: Option<PathBuf>,
    /// Count page faults and not memory samples.
    pub faults: bool,
}

impl Request {
    fn needs_sites(&self) -> bool {
        self.line_size.is_some() || self.keys.iter().any(|key| key.needs_sites())
    }

    /// The events to count, provided that their samples have what the keys need.
    fn roles(&self, header: &Header) -> Result<Roles> {
        let roles = Roles::new(header, self.faults);
        for key in self.keys.iter().copied().chain(self.line_size.map(|_| Key::Mapping)) {
            let (field, what, option) = match key {
                Key::Pid | Key::Tid | Key::Comm => (sys::PERF_SAMPLE_TID, "task", "a newer perf"),
                Key::Cgroup | Key::Container | Key::Pod => {
                    (sys::PERF_SAMPLE_CGROUP, "cgroup", "--all-cgroups")
                }
                Key::Symbol | Key::Line | Key::Stack => {
                    (sys::PERF_SAMPLE_IP, "code address", "a newer perf")
                }
                Key::Mapping | Key::Object => (sys::PERF_SAMPLE_ADDR, "data address", "-d"),
                Key::Cpu | Key::Node => (sys::PERF_SAMPLE_CPU, "CPU", "--sample-cpu"),
            };
            if roles
                .used(header)
                .any(|(event, role)| !event.fields.has(field) && !role.always_has(event, field))
            {
                return Err(Kind::Usage
                    .because(format!("the recording does not have the {what} of its samples"))
                    .remedy(format!("Record with {option}.")));
            }
            if key == Key::Node && header.machine.nodes.is_empty() {
                return Err(Kind::Failed
                    .because("the recording does not say which node each CPU is on")
                    .remedy("Use --by cpu."));
            }
        }
        Ok(roles)
    }
}

pub struct Recorded {
    pub run: Run,
    pub profile: Profile,
    /// The run's `not_memory`, by owner.
    pub not_memory: ByOwner<u64>,
    pub sites: Option<Sites>,
}

impl Recording {
    /// `progress` gets the number of bytes that have been read.
    pub fn read(
        mut self,
        host: &Host,
        request: &Request,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Recorded> {
        let origin = Origin::Recorded { symfs: request.symfs.clone(), written: self.written };
        let sites = Sites::new(host, origin, &request.keys, request.line_size);
        let (mut collector, mut order) = (Collector::new(request.clone(), sites), Order::default());
        let payloads = Payloads::new(self.rereadable.take());
        let mut parser = Parser::new(std::mem::take(&mut self.header), request, payloads);
        let mut parsed = Ok(());
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(QUEUE_LENGTH);
            scope.spawn(|| parsed = parse(&mut self.files, &mut parser, sender, progress));
            receiver.into_iter().flatten().for_each(|batch| order.push(batch, &mut collector));
        });
        parsed?;
        order.release(u64::MAX, &mut collector);
        let ((profile, not_memory), sites) = (collector.take(), collector.sites);
        let mut run = self.run(&parser, &profile, not_memory.values().sum(), order.late)?;
        run.notes.extend(sites.notes());
        Ok(Recorded { run, profile, not_memory, sites: Some(sites) })
    }
}

/// Of several files, it always reads on in the one that is furthest behind.
#[expect(clippy::needless_pass_by_value, reason = "dropping the sender ends the other thread")]
fn parse(
    files: &mut [Frames],
    parser: &mut Parser<'_>,
    sender: SyncSender<Vec<Batch>>,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let mut waiting: BinaryHeap<_> = (0..files.len()).map(|index| Reverse((0, index))).collect();
    let (alone, mut bytes) = (files.len() == 1, 0);
    let send = |parser: &mut Parser<'_>, at_least| {
        if parser.ready.len() >= at_least {
            _ = sender.send(take_batches(parser, alone));
        }
    };
    while let Some(Reverse((_, index))) = waiting.pop() {
        let before = files[index].position();
        let more = files[index].pump(|record| {
            parser.record(record)?;
            // After each, since one compressed record can hold millions.
            send(parser, BATCHES_AT_ONCE);
            Ok(())
        })?;
        if more {
            waiting.push(Reverse((parser.now, index)));
        } else {
            parser.end_batch();
        }
        bytes += files[index].position() - before;
        progress(bytes.saturating_sub(parser.payloads.bytes));
    }
    let payloads = std::mem::take(&mut parser.payloads);
    bytes = bytes.saturating_sub(payloads.bytes);
    let read = payloads.read(|payload, piece, reached| {
        let last = parser.trace(payload, piece, reached);
        send(parser, BATCHES_AT_ONCE);
        bytes += piece.len() as u64;
        progress(bytes);
        last
    });
    send(parser, 1);
    read.cannot("read the trace")
}

fn take_batches(parser: &mut Parser<'_>, alone: bool) -> Vec<Batch> {
    // A round says nothing about other files, nor about a trace, which is read last.
    let traced = parser.header.has_spe;
    for batch in &mut parser.ready {
        batch.ends_round &= alone && !traced;
        batch.awaits_trace = traced;
    }
    std::mem::take(&mut parser.ready)
}

fn damaged(name: &str, offset: u64, fault: Fault) -> Error {
    match fault {
        Fault::Other(error) => *error,
        Fault::Damage(what) => Kind::Failed
            .because(format!("{name} is damaged at offset {offset} ({offset:#x}): {what}"))
            .remedy("Copy or record it again."),
    }
}
