//! Makes accesses of SPE's records, for a recording or a live run.

use super::{
    parser::{Access, Batch},
    roles::Role,
    sample::Fields,
};
use crate::{
    spe::{Clock, Core, Packets},
    tasks::TaskId,
};

/// One CPU's or thread's stream.
#[derive(Default)]
pub struct Trace {
    pub packets: Packets,
    pub core: Core,
    pub cpu: u32,
    pub node: Option<u16>,
    /// The thread that the stream is of, or that perf started it for.
    pub tid: Option<u32>,
    pub period: u64,
    /// Whether any record has named its thread.
    pub names_threads: bool,
}

impl Trace {
    /// Appends to `batches`. A record without a usable time gets `now`.
    pub fn decode(&mut self, bytes: &[u8], clock: Clock, now: u64, batches: &mut Vec<Batch>) {
        let mut accesses = Vec::<Access>::with_capacity(bytes.len() / 32);
        let tid = self.tid.unwrap_or(TaskId::GONE.tid);
        self.packets.decode(bytes, |record| {
            let time = record.ticks.and_then(|ticks| clock.time(ticks));
            self.names_threads |= record.tid.is_some();
            let task = match record.tid {
                Some(tid) => TaskId { pid: TaskId::OF_THREAD, tid },
                None if time.is_some() => TaskId { pid: TaskId::ON_CPU, tid },
                None => TaskId { pid: TaskId::OF_THREAD, tid },
            };
            let fields = Fields {
                task,
                time: time.unwrap_or(now),
                cpu: self.cpu,
                period: self.period,
                latency: record.latency,
                data_src: self.core.data_src(record).0,
                cgroup: 0,
                ip: record.ip,
                address: record.address,
            };
            if accesses.last().is_some_and(|last| last.fields.time > fields.time) {
                batches.push(Batch { accesses: std::mem::take(&mut accesses), ..Batch::default() });
            }
            accesses.push(Access {
                fields,
                role: Role::Mixed,
                in_kernel: record.in_kernel,
                in_guest: false,
                memory: None,
                page_shift: 0,
                node: self.node,
                chain: [0; 2],
            });
        });
        batches.push(Batch { accesses, ..Batch::default() });
    }
}
