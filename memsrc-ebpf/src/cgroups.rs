//! Tells the loader of each cgroup that comes or goes, so that even a short life has a name.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::{Array, RingBuf},
    programs::RawTracePointContext,
};
use memsrc_common::tables::CgroupChange;

use crate::{atomic, kernel::Cgroup};

/// The loader sizes it when it needs names.
#[map]
static CGROUP_CHANGES: RingBuf = RingBuf::with_byte_size(1, 0);

/// How many changes found the ring full.
#[map]
static CGROUP_MISSED: Array<u64> = Array::with_max_entries(1, 0);

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
fn memsrc_mkdir(context: RawTracePointContext) -> u32 {
    let cgroup = Cgroup::at(context.arg(0));
    announce(cgroup, cgroup.parent().id());
    0
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
fn memsrc_rmdir(context: RawTracePointContext) -> u32 {
    announce(Cgroup::at(context.arg(0)), CgroupChange::REMOVED);
    0
}

#[inline(always)]
fn announce(cgroup: Cgroup, parent: u64) {
    if !cgroup.is_v2() {
        return;
    }
    if let Some(mut entry) = CGROUP_CHANGES.reserve::<CgroupChange>(0) {
        let change = entry.as_mut_ptr();
        // SAFETY: the entry is reserved, and any bytes are a valid `CgroupChange`.
        unsafe {
            (*change).id = cgroup.id();
            (*change).parent = parent;
            cgroup.read_name(&mut (*change).name);
        }
        entry.submit(0);
    } else if let Some(missed) = CGROUP_MISSED.get_ptr_mut(0) {
        // SAFETY: a map value.
        unsafe { atomic::add::<0>(missed, 1) };
    }
}
