//! Decides which samples count, and keeps the set of processes in scope up to date.
//!
//! The hooks are raw tracepoints: while a classic one runs, its CPU's samples skip BPF.

use aya_ebpf::{
    bindings::bpf_pidns_info,
    helpers::bpf_get_ns_current_pid_tgid,
    macros::{map, raw_tracepoint},
    maps::{Array, CgroupArray},
    programs::RawTracePointContext,
};
use memsrc_common::tables::{SCOPE_CGROUPS, pid_bit};

use crate::{
    atomic,
    kernel::{Event, Task},
};

/// A bit for each PID. The loader sizes it when there is a scope.
#[map]
static PIDS: Array<u64> = Array::with_max_entries(1, 0);

/// The loader's child between its fork and its exec, else 0.
#[map]
static STARTING: Array<u32> = Array::with_max_entries(1, 0);

/// The cgroups that are in scope with their descendants, in the first slots.
#[map]
static CGROUPS: CgroupArray = CgroupArray::with_max_entries(SCOPE_CGROUPS, 0);

#[inline(always)]
pub fn admits(event: Event) -> bool {
    if !config!(scope.any).on() {
        return true;
    }
    if config!(scope.pids).on() && !contains(Task::current().pid()) {
        return false;
    }
    if config!(scope.cgroups).on() && !under_a_cgroup() {
        return false;
    }
    if config!(scope.drop_kernel).on() {
        return !event.in_kernel();
    }
    !config!(scope.drop_user).on() || event.in_kernel()
}

/// The first empty slot ends the search.
#[inline(always)]
fn under_a_cgroup() -> bool {
    let mut answers = (0..SCOPE_CGROUPS).map(|slot| CGROUPS.current_task_under_cgroup(slot));
    answers.find(|answer| *answer != Ok(false)) == Some(Ok(true))
}

/// Settles the bit of each new process, so a reused PID never inherits its predecessor's.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn memsrc_fork(context: RawTracePointContext) -> u32 {
    let child = Task::at(context.arg(1));
    let pid = child.pid();
    if pid != child.tid() {
        return 0;
    }
    let follows_command = config!(scope.command).on();
    set(pid, follows_command && contains(Task::current().pid()));
    if follows_command
        && in_loader()
        && let Some(starting) = STARTING.get_ptr_mut(0)
    {
        // SAFETY: a map value.
        unsafe { starting.write_volatile(pid) };
    }
    0
}

/// Admits the command at its exec: until then it is a copy of the loader.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn memsrc_exec(_: RawTracePointContext) -> u32 {
    let pid = Task::current().pid();
    if let Some(starting) = STARTING.get_ptr_mut(0) {
        // SAFETY: a map value.
        unsafe {
            if starting.read_volatile() == pid {
                starting.write_volatile(0);
                set(pid, true);
            }
        }
    }
    0
}

#[inline(always)]
fn in_loader() -> bool {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (config!(loader.namespace_device), config!(loader.namespace_inode));
    // SAFETY: the size is that of `ids`. In any other namespace the helper fails.
    let failed = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, 8) };
    failed == 0 && u64::from(ids.tgid) == config!(loader.pid)
}

#[inline(always)]
fn contains(pid: u32) -> bool {
    let (word, mask) = pid_bit(pid);
    PIDS.get(word).is_some_and(|bits| bits & mask != 0)
}

/// Only the process's own fork and exec change its bit, so adding cannot carry into another's.
#[inline(always)]
fn set(pid: u32, wanted: bool) {
    let (word, mask) = pid_bit(pid);
    if contains(pid) != wanted
        && let Some(bits) = PIDS.get_ptr_mut(word)
    {
        // SAFETY: a map value.
        unsafe { atomic::add::<0>(bits, if wanted { mask } else { mask.wrapping_neg() }) };
    }
}
