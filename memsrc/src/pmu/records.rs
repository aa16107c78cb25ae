//! A ring buffer whose records are read in full.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Control;
use rustix::param::page_size;

use super::Counter;
use crate::spe::Clock;

const BYTES_TRACED_PER_NOTICE_BYTE: usize = 256;

pub struct Records {
    /// A page of control, then the ring.
    pages: MmapRaw,
    /// The AUX buffer.
    trace: Option<MmapRaw>,
    counter: Counter,
}

impl Records {
    /// Maps a ring of `bytes`, a power of two, and starts the event.
    pub fn map(counter: Counter, bytes: usize) -> io::Result<Self> {
        Self::new(counter, bytes, 0)
    }

    /// The same for an AUX buffer, with a ring for what the kernel says about it.
    pub fn with_trace(counter: Counter, bytes: usize) -> io::Result<Self> {
        Self::new(counter, bytes / BYTES_TRACED_PER_NOTICE_BYTE, bytes.max(2 * page_size()))
    }

    fn new(counter: Counter, ring_bytes: usize, bytes: usize) -> io::Result<Self> {
        let (length, file) =
            (page_size() + ring_bytes.max(page_size()), counter.as_fd().as_raw_fd());
        let mut records =
            Self { pages: MmapOptions::new().len(length).map_raw(file)?, trace: None, counter };
        if bytes > 0 {
            records
                .control(offset_of!(Control, aux_offset))
                .store(length as u64, Ordering::Relaxed);
            records.control(offset_of!(Control, aux_size)).store(bytes as u64, Ordering::Relaxed);
            records.trace =
                Some(MmapOptions::new().offset(length as u64).len(bytes).map_raw(file)?);
        }
        records.counter.enable()?;
        Ok(records)
    }

    pub fn counter(&self) -> &Counter {
        &self.counter
    }

    /// Takes all of the trace, and says how long the event was stopped for that.
    ///
    /// The driver hands its last records over only when it stops. Starting again also ends the
    /// pause after a truncation, so there must be room by then.
    pub fn flush_trace(&mut self) -> io::Result<(Vec<u8>, Duration)> {
        let mut bytes = self.take_trace();
        let stopped = Instant::now();
        self.counter.disable()?;
        self.counter.enable()?;
        let pause = stopped.elapsed();
        bytes.extend(self.take_trace());
        Ok((bytes, pause))
    }

    fn take_trace(&mut self) -> Vec<u8> {
        let Some(trace) = &self.trace else { return Vec::new() };
        let (head, tail) = (
            self.control(offset_of!(Control, aux_head)),
            self.control(offset_of!(Control, aux_tail)),
        );
        // SAFETY: that is the whole mapping.
        unsafe { take(trace.as_ptr(), trace.len(), head, tail) }
    }

    #[expect(clippy::cast_ptr_alignment, reason = "a mapping starts on a page")]
    pub fn clock(&self) -> Clock {
        // SAFETY: the control page starts with this plain data.
        let (control, abilities) = unsafe {
            let control = self.pages.as_ptr().cast::<Control>().read_volatile();
            (control, control.__bindgen_anon_1.__bindgen_anon_1)
        };
        Clock {
            shift: control.time_shift.into(),
            multiplier: u64::from(control.time_mult) * abilities.cap_user_time_zero(),
            zero: control.time_zero,
            short: (abilities.cap_user_time_short() == 1)
                .then_some((control.time_cycles, control.time_mask)),
        }
    }

    /// What the kernel has written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let page = page_size();
        let (head, tail) = (
            self.control(offset_of!(Control, data_head)),
            self.control(offset_of!(Control, data_tail)),
        );
        // SAFETY: that is the rest of the mapping.
        unsafe { take(self.pages.as_ptr().add(page), self.pages.len() - page, head, tail) }
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned word of the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.pages.as_mut_ptr().add(offset).cast()) }
    }
}

/// Copies what is between `tail` and `head`, and hands that room back.
///
/// # Safety
/// `ring` points at `size` bytes, of which the kernel leaves those in between alone.
#[expect(clippy::cast_possible_truncation, reason = "only the position in the ring matters")]
unsafe fn take(ring: *const u8, size: usize, head: &AtomicU64, tail: &AtomicU64) -> Vec<u8> {
    let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
    let (position, length) = (start as usize % size, (end.wrapping_sub(start) as usize).min(size));
    let first = length.min(size - position);
    // SAFETY: the caller's promise.
    let parts = unsafe {
        [
            std::slice::from_raw_parts(ring.add(position), first),
            std::slice::from_raw_parts(ring, length - first),
        ]
    };
    let bytes = parts.concat();
    tail.store(end, Ordering::Release);
    bytes
}
