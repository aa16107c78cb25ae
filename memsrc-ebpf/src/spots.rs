//! Counts a sample by the addresses of its code and data, and by its call stack.

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_MMAPABLE, BPF_F_USER_STACK},
    helpers::{bpf_get_stack, bpf_ktime_get_ns, generated::bpf_probe_read_kernel},
    macros::{map, raw_tracepoint},
    maps::{Array, PerCpuArray},
    programs::{PerfEventContext, RawTracePointContext},
};
use memsrc_common::{
    sample::Counters,
    spots::{EPOCHS, Focus, Spot, SpotKey, Stack},
    tables::{Claims, Tag},
};

use crate::{
    atomic,
    kernel::{Event, Task},
    tables::{Generation, MIX, probes, try_claim},
};

// The loader sizes these five when they are needed.
#[map]
static SPOT_TABLE: Array<Spot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SPOT_CLAIMS: Array<Claims> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static STACK_TABLE: Array<Stack> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static STACK_CLAIMS: Array<Claims> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static EPOCH_TABLE: Array<u64> = Array::with_max_entries(1, 0);

/// A stack is too large for the program's own.
#[map]
static SCRATCH: PerCpuArray<Stack> = PerCpuArray::with_max_entries(1, 0);

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.focus")]
// SAFETY: `Focus` is plain data.
static mut FOCUS: Focus = unsafe { core::mem::zeroed() };

/// Runs whenever the kernel picks the address of a new mapping.
#[raw_tracepoint(tracepoint = "vm_unmapped_area")]
fn memsrc_map(_: RawTracePointContext) -> u32 {
    if let Some(epoch) = EPOCH_TABLE.get_ptr_mut(Task::current().pid() % EPOCHS) {
        // SAFETY: a map value.
        unsafe { atomic::add::<0>(epoch, 1) };
    }
    0
}

impl Generation {
    /// The counters for this sample's addresses, if it is in focus and there is room.
    #[inline(always)]
    pub fn spot(
        self,
        context: &PerfEventContext,
        tag: Tag,
        task: Task,
        address: impl FnOnce() -> u64,
    ) -> Option<*mut Counters> {
        let pid = task.pid();
        // SAFETY: aligned words in a map.
        let focus = unsafe { (&raw const FOCUS).read_volatile() };
        if !focus.is_on(pid) {
            return None;
        }
        let event = Event::new(context);
        let key = SpotKey {
            tag,
            ip: event.ip() & focus.code_mask,
            address: address() & focus.data_mask,
            page_kib: if config!(spots.page_size).on() { event.fields().page_kib() } else { 0 },
            stack: if config!(spots.stack_bits) == 0 {
                0
            } else {
                self.stack(context, event.in_kernel()).map_or(0, |slot| slot + 1)
            },
        };
        // The hook misses `MAP_FIXED`, and the sequence takes a newer kernel.
        let epoch = EPOCH_TABLE.get(pid % EPOCHS)?.wrapping_add(task.mapping_sequence().into());
        let rest = epoch ^ (u64::from(key.page_kib) << 20) ^ (u64::from(key.stack) << 40);
        let hash = [tag.0, key.ip, key.address, rest].into_iter().fold(0, mix) | 1;

        let bits = config!(spots.spot_bits);
        for slot in probes(hash, bits) {
            let index = self.index(slot, bits);
            let spot = SPOT_TABLE.get_ptr_mut(index)?;
            // SAFETY: a map value, which only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*spot).hash).read_volatile();
                if found == hash {
                    return Some(&raw mut (*spot).counters);
                }
                if found == 0 && try_claim(&SPOT_CLAIMS, index) {
                    ((*spot).key, (*spot).time) = (key, bpf_ktime_get_ns());
                    (&raw mut (*spot).hash).write_volatile(hash);
                    return Some(&raw mut (*spot).counters);
                }
            }
        }
        None
    }

    /// The slot of this sample's stack. The kernel's own stack map would drop one of two stacks
    /// with the same slot, and would take system calls to read.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "sizes and slots are small")]
    fn stack(self, context: &PerfEventContext, in_kernel: bool) -> Option<u32> {
        // SAFETY: the value is this CPU's, and the kernel never nests sample programs.
        let stack = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
        for (frames, flags) in [(&mut stack.kernel[..], 0), (&mut stack.user[..], BPF_F_USER_STACK)]
        {
            // SAFETY: the size is the buffer's. The helper zeroes what it does not fill.
            unsafe {
                bpf_get_stack(
                    context.as_ptr(),
                    frames.as_mut_ptr().cast(),
                    size_of_val(frames) as u32,
                    flags.into(),
                )
            };
        }
        let entry = if in_kernel { stack.user[0] } else { 0 };
        let frames = |hash, frames: &[u64]| {
            frames.iter().copied().take_while(|&frame| frame != 0).fold(hash, mix)
        };
        let hash = frames(frames(mix(1, entry), &stack.kernel[1..]), &stack.user[1..]) | 1;

        let bits = config!(spots.stack_bits);
        for slot in probes(hash, bits) {
            let index = self.index(slot, bits);
            let stored = STACK_TABLE.get_ptr_mut(index)?;
            // SAFETY: a map value, which only the CPU that claimed it writes.
            unsafe {
                let found = (&raw const (*stored).hash).read_volatile();
                if found == 0 && try_claim(&STACK_CLAIMS, index) {
                    stack.hash = hash;
                    bpf_probe_read_kernel(
                        stored.cast(),
                        size_of::<Stack>() as u32,
                        (&raw const *stack).cast(),
                    );
                } else if found != hash {
                    continue;
                }
            }
            return Some(slot as u32);
        }
        None
    }
}

/// Every bit of the result counts, since spots and stacks are told apart by their hash alone.
#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ hash >> 32 ^ word).wrapping_mul(MIX)
}
