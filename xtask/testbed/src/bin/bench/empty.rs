//! A BPF program that does nothing: the floor under any consumer of samples.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings::perf_event_attr, ioctls, perf_event_open};

/// The empty program on `attr` on CPU 0, for as long as the descriptors are kept.
pub fn attach(mut attr: perf_event_attr) -> [OwnedFd; 2] {
    const BPF_PROG_LOAD: i32 = 5;
    const PERF_EVENT_PROGRAM: u64 = 7;
    // r0 = 0; exit
    let instructions = [0xb7_u64, 0x95];
    let program = bpf(
        BPF_PROG_LOAD,
        &[PERF_EVENT_PROGRAM | 2 << 32, instructions.as_ptr() as u64, c"MIT".as_ptr() as u64],
    );
    attr.size = size_of_val(&attr).try_into().unwrap();
    // SAFETY: `attr` has the size that it states, and both descriptors are open.
    unsafe {
        let event = owned(perf_event_open(&raw mut attr, -1, 0, -1, 8).into());
        assert_eq!(ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd().cast_unsigned()), 0);
        [program, event]
    }
}

/// Has the kernel time every BPF program for as long as the descriptor is kept.
pub fn time_programs() -> OwnedFd {
    const BPF_ENABLE_STATS: i32 = 32;
    bpf(BPF_ENABLE_STATS, &[0])
}

fn bpf(command: i32, attr: &[u64]) -> OwnedFd {
    // SAFETY: the kernel reads the size that is passed, and both commands return a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr))) }
}

/// # Safety
/// `result` is a new descriptor or an error.
unsafe fn owned(result: i64) -> OwnedFd {
    assert!(result >= 0, "{}", std::io::Error::last_os_error());
    // SAFETY: the caller's promise.
    unsafe { OwnedFd::from_raw_fd(result.try_into().unwrap()) }
}
