//! A ring buffer whose records are read in full.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Control;

use super::Counter;

pub struct Records {
    /// A page of control, then the ring.
    pages: MmapRaw,
    counter: Counter,
}

impl Records {
    /// Maps a ring of `pages`, a power of two, and starts the event.
    pub fn map(counter: Counter, pages: usize) -> io::Result<Self> {
        let length = (1 + pages) * rustix::param::page_size();
        let records = Self {
            pages: MmapOptions::new().len(length).map_raw(counter.as_fd().as_raw_fd())?,
            counter,
        };
        records.counter.enable()?;
        Ok(records)
    }

    /// What the kernel has written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let page = rustix::param::page_size();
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
