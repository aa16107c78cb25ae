//! memsrc's kernel program: checks a sample's scope, decodes it and counts it.
//!
//! It runs in NMI, so it takes no lock and allocates nothing. Build it with
//! `cargo xtask build-ebpf`; for any other target this crate is empty.
#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch)]
#![expect(clippy::inline_always, reason = "the verifier must see typed pointers and constants")]
#![expect(clippy::needless_pass_by_value, reason = "aya fixes the programs' signatures")]

/// Reads one setting. Volatile, since the loader rewrites them after compilation.
macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: the field is initialised, aligned and read-only.
        unsafe { (&raw const crate::CONFIG.$($field).+).read_volatile() }
    };
}

mod atomic;
mod kernel;
mod opaque;
mod scope;
mod tables;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    helpers::{bpf_get_numa_node_id, bpf_get_smp_processor_id},
    macros::{map, perf_event},
    maps::{Array, PerCpuArray},
    programs::PerfEventContext,
};
use kernel::{Event, Fields, Task};
use memsrc_common::{
    Level, Op,
    config::Config,
    data_src::Producer,
    sample::Sample,
    tables::{CpuCounts, NO_NODE, Node, RowKey},
};

use tables::Increment;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain data.
static CONFIG: Config = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[map]
static CPU_COUNTS: PerCpuArray<CpuCounts> = PerCpuArray::with_max_entries(1, 0);

/// The node of each block of physical memory. The loader sizes and fills it.
#[map]
static BLOCK_NODES: Array<Node> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// For IBS, which tags any operation.
#[perf_event]
fn memsrc_ibs(context: PerfEventContext) -> u32 {
    count(&context, |fields| access(fields, None, Producer::Ibs))
}

/// For an event that mixes loads and stores.
#[perf_event]
fn memsrc_mixed(context: PerfEventContext) -> u32 {
    count(&context, |fields| access(fields, None, Producer::Other))
}

#[perf_event]
fn memsrc_loads(context: PerfEventContext) -> u32 {
    count(&context, |fields| access(fields, Some(Op::Load), Producer::Other))
}

/// The event decides the operation: the stores of Intel's E-cores call themselves loads.
#[perf_event]
fn memsrc_stores(context: PerfEventContext) -> u32 {
    count(&context, |fields| access(fields, Some(Op::Store), Producer::Other))
}

#[perf_event]
fn memsrc_minor(context: PerfEventContext) -> u32 {
    count(&context, |fields| Some(Sample::fault(page_level(fields), fields.period())))
}

#[perf_event]
fn memsrc_major(context: PerfEventContext) -> u32 {
    count(&context, |fields| Some(Sample::fault(Level::Io, fields.period())))
}

/// Counts what `decode` makes of a sample. Returns 0, which keeps it out of the ring buffer.
#[inline(always)]
fn count(context: &PerfEventContext, decode: impl FnOnce(Fields) -> Option<Sample>) -> u32 {
    let event = Event::new(context);
    if config!(count_runs).on() {
        on_this_cpu(|counts| counts.runs += 1);
    }
    if scope::admits(event) {
        match decode(event.fields()) {
            Some(sample) => Increment::new(&sample).add(context, &row_key()),
            None => on_this_cpu(|counts| counts.not_memory += 1),
        }
    }
    0
}

#[inline(always)]
fn on_this_cpu(update: impl FnOnce(&mut CpuCounts)) {
    if let Some(counts) = CPU_COUNTS.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's, and the kernel never nests sample programs.
        update(unsafe { &mut *counts });
    }
}

#[inline(always)]
fn access(fields: Fields, op: Option<Op>, producer: Producer) -> Option<Sample> {
    let word = fields.data_src();
    let op = op.or(word.op())?;
    Some(Sample::decode(op, word, producer, fields.period(), fields.latency()))
}

/// Whether the page that a minor fault mapped is on this CPU's node.
#[inline(always)]
fn page_level(fields: Fields) -> Level {
    let block_shift = config!(block_shift);
    if block_shift == 0 {
        return Level::Dram;
    }
    let node = fields
        .physical_address()
        .and_then(|address| u32::try_from(address >> block_shift).ok())
        .and_then(|block| BLOCK_NODES.get(block));
    match node {
        None | Some(&NO_NODE) => Level::Unknown,
        Some(&node) if node == this_node().into() => Level::Dram,
        Some(_) => Level::RemoteDram,
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small number")]
fn this_node() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_numa_node_id() as u32 }
}

#[inline(always)]
fn row_key() -> RowKey {
    let task = Task::current();
    let mut key = RowKey::default();
    if config!(keys.process).on() {
        let leader = task.leader();
        key.pid = task.pid();
        key.started = leader.start_time();
        key.process_name = leader.name();
    }
    if config!(keys.tid).on() {
        key.tid = task.tid();
    }
    if config!(keys.thread_name).on() {
        key.thread_name = task.name();
    }
    if config!(keys.cpu).on() {
        // SAFETY: the helper takes no arguments.
        key.cpu = unsafe { bpf_get_smp_processor_id() };
    }
    if config!(keys.node).on() {
        key.node = this_node();
    }
    key
}

/// Never reached: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
