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
mod spots;
mod tables;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    macros::{map, perf_event},
    maps::{Array, PerCpuArray},
    programs::PerfEventContext,
};
use kernel::{Event, Fields};
use memsrc_common::{
    Level, Op,
    config::Config,
    data_src::Producer,
    sample::Sample,
    tables::{CpuCounts, NO_NODE, Node, level_of_fault, level_with_cxl},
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

/// Each entry point exists with spots and without, so that a plain run pays nothing for them,
/// not even a register.
macro_rules! entry_points {
    ($($(#[$doc:meta])* $plain:ident, $with_spots:ident = $count:ident($($argument:expr),*);)+) => {$(
        $(#[$doc])*
        #[perf_event]
        fn $plain(context: PerfEventContext) -> u32 {
            $count::<false>(&context, $($argument),*)
        }

        #[perf_event]
        fn $with_spots(context: PerfEventContext) -> u32 {
            $count::<true>(&context, $($argument),*)
        }
    )+};
}

entry_points! {
    /// For IBS, which tags any operation.
    memsrc_ibs, memsrc_ibs_at = count_access(None, Producer::Ibs);
    /// For a driver that passes the registers on and decodes nothing.
    memsrc_raw_ibs, memsrc_raw_ibs_at = count_registers();
    memsrc_counter, memsrc_counter_at = count_event();
    /// For an event that mixes loads and stores.
    memsrc_mixed, memsrc_mixed_at = count_access(None, Producer::Other);
    memsrc_loads, memsrc_loads_at = count_access(Some(Op::Load), Producer::Other);
    /// The event decides the operation: the stores of Intel's E-cores call themselves loads.
    memsrc_stores, memsrc_stores_at = count_access(Some(Op::Store), Producer::Other);
    memsrc_minor, memsrc_minor_at = count_fault(page_level);
    memsrc_major, memsrc_major_at = count_fault(|_| Level::Io);
}

/// What a program returns to keep its sample out of the ring buffer.
const CONSUMED: u32 = 0;

#[inline(always)]
fn count_access<const SPOTS: bool>(
    context: &PerfEventContext,
    op: Option<Op>,
    producer: Producer,
) -> u32 {
    let Some(event) = admit(context) else { return CONSUMED };
    let fields = event.fields();
    let word = fields.data_src();
    let Some(op) = op.or(word.op()) else {
        on_this_cpu(|counts| counts.not_memory += 1);
        return CONSUMED;
    };
    let mut sample = Sample::decode(op, word, producer, event.period(), fields.latency());
    if producer == Producer::Other && config!(block_shift) != 0 {
        sample.level = level_with_cxl(sample.level, || page_node(fields));
    }
    Generation::filling().add::<SPOTS>(context, &sample, || event.fields().address());
    CONSUMED
}

#[inline(always)]
fn count_registers<const SPOTS: bool>(context: &PerfEventContext) -> u32 {
    let Some(event) = admit(context) else { return CONSUMED };
    let registers = event.ibs_registers();
    let address = opaque::opaque()(registers.address());
    match registers.decode(config!(ibs), event.period()) {
        Some(sample) => Generation::filling().add::<SPOTS>(context, &sample, || address),
        None => on_this_cpu(|counts| counts.not_memory += 1),
    }
    CONSUMED
}

#[inline(always)]
fn count_event<const SPOTS: bool>(context: &PerfEventContext) -> u32 {
    if let Some(event) = admit(context) {
        let (op, level) = event.tag().parts();
        let sample = Sample { op, ..Sample::fault(level, event.period()) };
        Generation::filling().add::<SPOTS>(context, &sample, || 0);
    }
    CONSUMED
}

#[inline(always)]
fn count_fault<const SPOTS: bool>(
    context: &PerfEventContext,
    level: impl FnOnce(Event) -> Level,
) -> u32 {
    if let Some(event) = admit(context) {
        Generation::filling().add::<SPOTS>(
            context,
            &Sample::fault(level(event), event.period()),
            || event.fields().address(),
        );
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
    if config!(block_shift) == 0 {
        return Level::Dram;
    }
    level_of_fault(page_node(event.fields()), || key::this_node().into())
}

#[inline(always)]
fn page_node(fields: Fields) -> Node {
    let block = fields.physical_address().map(|address| address >> config!(block_shift));
    let node = block.and_then(|block| BLOCK_NODES.get(u32::try_from(block).ok()?));
    node.copied().unwrap_or(NO_NODE)
}

/// Never reached: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
