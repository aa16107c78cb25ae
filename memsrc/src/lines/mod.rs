//! Finds the contended cache lines among any number of others, in bounded memory.
//!
//! A line is kept from its first contended sample on. Every sample waits in a queue before it is
//! counted, so those that came before that one count too.

mod ranking;
mod verdict;

use std::collections::VecDeque;

use memsrc_common::{
    Level, Op,
    sample::{Class, Counters, Sharing},
};
use rustc_hash::FxHashMap;

use crate::{
    number::{count, count_of},
    profile::{Latency, Process, Uses, entry},
    symbols::{self, Address, Data, Locator, Whereabouts},
    tasks::{FileId, Tasks},
};

const MOST_LINES: usize = 1 << 15;
const QUEUE_LENGTH: usize = 1 << 19;

/// What an address is an address of. Equal ones in other memory have nothing in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Memory {
    Kernel,
    Shared(FileId),
    /// By the id of the address space.
    Private(u64),
    /// Of a process whose mappings are unknown.
    Unmapped(u32),
}

/// With the address of its first byte, or that byte's offset in shared memory.
type LineId = (Memory, u64);

/// Samples that are alike.
#[derive(Clone, Copy)]
pub struct Touch<'a> {
    pub at: Whereabouts<'a>,
    pub process: Process,
    pub tid: u32,
    pub node: Option<u32>,
    pub class: Class,
    pub counters: &'a Counters,
}

/// A [`Touch`] in the queue.
#[derive(Clone, Copy)]
struct Waiting {
    line: LineId,
    code: Address,
    process: u32,
    tid: u32,
    samples: u32,
    locked: u32,
    node: Option<u16>,
    class: Class,
    offset: u8,
}

struct Line {
    /// Its contended samples, and as many as it may have had before it was last dropped.
    weight: u64,
    address: u64,
    data: Data,
    latency: Latency,
    /// By the offset and the thread, with the index of its process. These are sorted lists, since
    /// most lines have an entry or two.
    threads: Vec<((u8, u32), (Uses, u32))>,
    code: Vec<((u8, Address), u64)>,
    nodes: Vec<(u8, u16)>,
}

pub struct Lines {
    size: u8,
    contended: FxHashMap<LineId, Box<Line>>,
    queue: VecDeque<Waiting>,
    processes: indexmap::IndexSet<Process, rustc_hash::FxBuildHasher>,
    last_process: usize,
    /// The weight of the heaviest line that was dropped.
    floor: u64,
    without_address: u64,
    queue_overran: bool,
}

impl Lines {
    pub fn new(size: u8) -> Self {
        Self {
            size,
            contended: <_>::default(),
            queue: VecDeque::new(),
            processes: <_>::default(),
            last_process: 0,
            floor: 0,
            without_address: 0,
            queue_overran: false,
        }
    }

    pub fn add(&mut self, tasks: &Tasks, locator: &mut Locator, touch: &Touch<'_>) {
        let Touch { at, class, counters, .. } = *touch;
        let contended = if class.sharing == Sharing::Neither { 0 } else { counters.samples };
        if !at.has_address() {
            self.without_address += contended;
            return;
        }
        let space = tasks.space(at.pid);
        let (memory, position) = match (space, space.and_then(|space| space.at(at.address))) {
            (_, Some(mapping)) if mapping.shared => {
                (Memory::Shared(mapping.file), mapping.offset_of(at.address))
            }
            _ if symbols::is_kernels(at.address) => (Memory::Kernel, at.address),
            (Some(space), _) => (Memory::Private(space.id), at.address),
            (None, _) => (Memory::Unmapped(at.pid), at.address),
        };
        let offset = position.to_le_bytes()[0] % self.size;
        let id = (memory, position - u64::from(offset));
        if contended > 0 {
            let line = self.contended.entry(id).or_insert_with(|| {
                let mut data = locator.data(tasks, at);
                data.linked =
                    data.linked.map(|(file, address)| (file, address.wrapping_sub(offset.into())));
                Box::new(Line {
                    weight: self.floor,
                    address: at.address.wrapping_sub(offset.into()),
                    data,
                    latency: Latency::default(),
                    threads: Vec::new(),
                    code: Vec::new(),
                    nodes: Vec::new(),
                })
            });
            line.weight += contended;
            if class.op == Op::Load {
                line.latency.add(class.bucket, counters);
            }
            if self.contended.len() > MOST_LINES {
                self.drop_the_lighter_half();
            }
        }
        if self.queue.len() == QUEUE_LENGTH
            && let Some(oldest) = self.queue.pop_front()
        {
            self.queue_overran |= !settle(&mut self.contended, &oldest);
        }
        if self.processes.get_index(self.last_process) != Some(&touch.process) {
            self.last_process = self.processes.insert_full(touch.process).0;
        }
        let small = |number: u64| number.try_into().unwrap_or(u32::MAX);
        self.queue.push_back(Waiting {
            line: id,
            code: locator.code(tasks, at, at.ip),
            process: small(self.last_process as u64),
            tid: touch.tid,
            samples: small(counters.samples),
            locked: small(counters.locked),
            node: touch.node.and_then(|node| node.try_into().ok()),
            class,
            offset,
        });
    }

    /// A newcomer starts at the weight of those that went, so one that turns hot late outweighs
    /// the lukewarm ones that have been here all along.
    fn drop_the_lighter_half(&mut self) {
        let mut weights: Vec<_> = self.contended.values().map(|line| line.weight).collect();
        self.floor = *weights.select_nth_unstable(MOST_LINES / 2).1;
        let mut room_for_ties =
            MOST_LINES / 2 - weights.iter().filter(|&&weight| weight > self.floor).count();
        self.contended.retain(|_, line| {
            let is_kept_tie = line.weight == self.floor && room_for_ties > 0;
            room_for_ties -= usize::from(is_kept_tie);
            line.weight > self.floor || is_kept_tie
        });
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = [
            (self.without_address > 0).then(|| format!("{} had no address.", count_of(self.without_address, "contended sample"))),
            (self.floor > 0).then(|| {
                format!("Over {} lines were contended, so the least so were dropped: a line may lack up to {}.", count(MOST_LINES as u64), count_of(self.floor, "contended sample"))
            }),
            self.queue_overran.then(|| format!("A line's loads and stores count from {} samples before its first contended one.", count(QUEUE_LENGTH as u64))),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Counts `waiting` if its line is contended, and returns whether it is.
fn settle(lines: &mut FxHashMap<LineId, Box<Line>>, waiting: &Waiting) -> bool {
    let Some(line) = lines.get_mut(&waiting.line) else { return false };
    let Waiting { class, offset, .. } = *waiting;
    let when = |holds: bool| if holds { waiting.samples.into() } else { 0 };
    let is_store = class.op == Op::Store;
    let (uses, process) = entry(&mut line.threads, (offset, waiting.tid));
    *process = waiting.process;
    *uses += Uses {
        loads: when(class.op == Op::Load),
        stores: when(is_store),
        store_hits: when(is_store && class.level == Level::L1),
        store_misses: when(is_store && class.level.missed_l1()),
        locked: waiting.locked.into(),
        writes: if is_store { waiting.samples } else { waiting.locked }.into(),
        hitm: when(class.sharing == Sharing::Hitm),
        peer: when(class.sharing == Sharing::Peer),
    };
    *entry(&mut line.code, (offset, waiting.code)) += when(true);
    line.nodes
        .extend(waiting.node.map(|node| (offset, node)).filter(|node| !line.nodes.contains(node)));
    true
}
