//! One open perf event: the system calls behind safe functions.

use std::{
    ffi::c_int,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
    time::Duration,
};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};

use super::Event;

/// Closing it, however the process ends, stops the event and releases its program.
#[derive(Debug)]
pub struct Counter(File);

/// An event's count, and its times in nanoseconds.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    /// Less than `enabled` when the PMU was shared.
    pub running: u64,
    /// Samples that POWER dropped. Linux says so from 6.0.
    pub lost: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct TaskRecords {
    pub mappings: bool,
    pub switches: bool,
    /// On the kernel program's clock, and not on the one that SPE's counter converts to.
    pub monotonic: bool,
}

impl Counter {
    /// Opens `event`, disabled, for every task on `cpu`.
    pub fn open(event: &Event, cpu: u32, leader: Option<&Self>) -> io::Result<Self> {
        let mut with_losses = event.attributes();
        with_losses.read_format |= u64::from(sys::PERF_FORMAT_LOST);
        Self::with(with_losses, cpu, leader).or_else(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Self::with(event.attributes(), cpu, leader),
            _ => Err(error),
        })
    }

    /// The same for one that writes a trace, and is to look up from it at every `watermark` bytes.
    pub fn of_trace(event: &Event, cpu: u32, watermark: u32) -> io::Result<Self> {
        Self::with(
            sys::perf_event_attr { aux_watermark: watermark, ..event.attributes() },
            cpu,
            None,
        )
    }

    /// An event that counts nothing, and records each fork, exec and exit on `cpu` with its
    /// task and time.
    pub fn of_tasks(cpu: u32, wanted: TaskRecords) -> io::Result<Self> {
        let mut attr = software(sys::PERF_COUNT_SW_DUMMY);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(wanted.mappings.into());
        attr.set_mmap2(wanted.mappings.into());
        attr.set_mmap_data(wanted.mappings.into());
        attr.set_sample_id_all(1);
        attr.set_context_switch(wanted.switches.into());
        attr.set_use_clockid(wanted.monotonic.into());
        Self::with(attr, cpu, None)
    }

    /// An event that samples the task and the time on `cpu` at every `interval`.
    pub fn of_clock(cpu: u32, interval: Duration) -> io::Result<Self> {
        let mut attr = software(sys::PERF_COUNT_SW_CPU_CLOCK);
        attr.__bindgen_anon_1.sample_period = interval.as_nanos().try_into().unwrap_or(u64::MAX);
        Self::with(attr, cpu, None)
    }

    fn with(mut attr: sys::perf_event_attr, cpu: u32, leader: Option<&Self>) -> io::Result<Self> {
        let (cpu, leader) = (cpu.cast_signed(), leader.map_or(-1, Self::raw));
        // SAFETY: `attr` is initialised and at least as large as it says.
        let fd = unsafe {
            perf_event_open(&raw mut attr, -1, cpu, leader, sys::PERF_FLAG_FD_CLOEXEC.into())
        };
        succeeded(fd)?;
        // SAFETY: the descriptor is new and has no other owner.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn attach(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and both are open.
        succeeded(unsafe { ioctls::SET_BPF(self.raw(), program.as_raw_fd().cast_unsigned()) })
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn share_ring(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, and both are open.
        succeeded(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.raw()) })
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes flags, and the descriptor is open.
        succeeded(unsafe { ioctls::ENABLE(self.raw(), 0) })
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the request takes flags, and the descriptor is open.
        succeeded(unsafe { ioctls::DISABLE(self.raw(), 0) })
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut reading = Reading::default();
        // One call gives all the fields that the event has.
        (&self.0).read(bytemuck::bytes_of_mut(&mut reading)).map(|_| reading)
    }

    fn raw(&self) -> c_int {
        self.0.as_raw_fd()
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A disabled software event, whose records end in their task and time.
fn software(config: u32) -> sys::perf_event_attr {
    let mut attr = sys::perf_event_attr {
        size: sys::PERF_ATTR_SIZE_VER8,
        type_: sys::PERF_TYPE_SOFTWARE,
        config: config.into(),
        sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME).into(),
        ..Default::default()
    };
    attr.set_disabled(1);
    attr
}

fn succeeded(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
