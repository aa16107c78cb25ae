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
mod cgroups;
mod kernel;
mod key;
mod opaque;
mod scope;
mod tables;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    macros::{map, perf_event},
    maps::{Array, PerCpuArray},
    programs::PerfEventContext,
};
use kernel::Event;
use memsrc_common::{
    Level, Op,
    config::Config,
    data_src::Producer,
    sample::Sample,
    tables::{CpuCounts, NO_NODE, Node},
};

use tables::Generation;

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
    count_access(&context, None, Producer::Ibs)
}

/// For an event that mixes loads and stores.
#[perf_event]
fn memsrc_mixed(context: PerfEventContext) -> u32 {
    count_access(&context, None, Producer::Other)
}

#[perf_event]
fn memsrc_loads(context: PerfEventContext) -> u32 {
    count_access(&context, Some(Op::Load), Producer::Other)
}

/// The event decides the operation: the stores of Intel's E-cores call themselves loads.
#[perf_event]
fn memsrc_stores(context: PerfEventContext) -> u32 {
    count_access(&context, Some(Op::Store), Producer::Other)
}

#[perf_event]
fn memsrc_minor(context: PerfEventContext) -> u32 {
    count_fault(&context, page_level)
}

#[perf_event]
fn memsrc_major(context: PerfEventContext) -> u32 {
    count_fault(&context, |_| Level::Io)
}

/// What a program returns to keep its sample out of the ring buffer.
const CONSUMED: u32 = 0;

#[inline(always)]
fn count_access(context: &PerfEventContext, op: Option<Op>, producer: Producer) -> u32 {
    let Some(event) = admit(context) else { return CONSUMED };
    let fields = event.fields();
    let word = fields.data_src();
    let Some(op) = op.or(word.op()) else {
        on_this_cpu(|counts| counts.not_memory += 1);
        return CONSUMED;
    };
    let sample = Sample::decode(op, word, producer, event.period(), fields.latency());
    Generation::filling().add(context, &sample);
    CONSUMED
}

#[inline(always)]
fn count_fault(context: &PerfEventContext, level: impl FnOnce(Event) -> Level) -> u32 {
    if let Some(event) = admit(context) {
        Generation::filling().add(context, &Sample::fault(level(event), event.period()));
    }
    CONSUMED
}

/// The sample, if it is in scope.
#[inline(always)]
fn admit(context: &PerfEventContext) -> Option<Event> {
    if config!(count_runs).on() {
        on_this_cpu(|counts| counts.runs += 1);
    }
    Some(Event::new(context)).filter(|&event| scope::admits(event))
}

#[inline(always)]
fn on_this_cpu(update: impl FnOnce(&mut CpuCounts)) {
    if let Some(counts) = CPU_COUNTS.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's, and the kernel never nests sample programs.
        update(unsafe { &mut *counts });
    }
}

/// Whether the page that a minor fault mapped is on this CPU's node.
#[inline(always)]
fn page_level(event: Event) -> Level {
    let block_shift = config!(block_shift);
    if block_shift == 0 {
        return Level::Dram;
    }
    let node = event
        .fields()
        .physical_address()
        .and_then(|address| u32::try_from(address >> block_shift).ok())
        .and_then(|block| BLOCK_NODES.get(block));
    match node {
        None | Some(&NO_NODE) => Level::Unknown,
        Some(&node) if node == key::this_node().into() => Level::Dram,
        Some(_) => Level::RemoteDram,
    }
}

/// Never reached: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
