//! An event's ring buffer. No sample goes there, but it is the only place where the kernel says
//! that it throttled an event or that the hardware dropped samples.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, AsRawFd},
    sync::atomic::{Ordering, fence},
};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as sys;

use super::Counter;

/// A throttle record and its unthrottle record.
const THROTTLE_PAIR_BYTES: u64 = 64;

/// A page of header and a page of records. It is mapped read-only, which makes the kernel
/// overwrite old records instead of dropping new ones: the head then counts every byte.
#[derive(Debug)]
pub struct Ring {
    pages: MmapRaw,
    tail: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notices {
    pub throttled: u64,
    pub dropped: u64,
}

impl Ring {
    pub fn map(counter: &Counter) -> io::Result<Self> {
        let length = 2 * rustix::param::page_size();
        let pages =
            MmapOptions::new().len(length).map_raw_read_only(counter.as_fd().as_raw_fd())?;
        Ok(Self { pages, tail: 0 })
    }

    /// What the kernel has written since the last call.
    pub fn notices(&mut self) -> Notices {
        let page = self.pages.len() as u64 / 2;
        let head = self.head();
        let tail = std::mem::replace(&mut self.tail, head);
        let read = parse(tail..head.min(tail + page), |position| self.word(page + position % page));
        if self.head() - tail <= page {
            return read;
        }
        // Overrun. Only throttling, at up to twice a tick, writes that much.
        Notices { throttled: (head - tail).div_ceil(THROTTLE_PAIR_BYTES), dropped: 0 }
    }

    fn head(&self) -> u64 {
        fence(Ordering::Acquire);
        let head = self.word(offset_of!(sys::perf_event_mmap_page, data_head) as u64);
        fence(Ordering::Acquire);
        head
    }

    #[expect(clippy::cast_ptr_alignment, reason = "a mapping starts on a page")]
    fn word(&self, offset: u64) -> u64 {
        let index = usize::try_from(offset / 8).unwrap_or(usize::MAX);
        assert!(index < self.pages.len() / 8);
        // SAFETY: aligned, and within the mapping as just checked.
        unsafe { self.pages.as_ptr().cast::<u64>().add(index).read_volatile() }
    }
}

fn parse(mut unread: std::ops::Range<u64>, word: impl Fn(u64) -> u64) -> Notices {
    let mut notices = Notices::default();
    while !unread.is_empty() {
        let [kind @ .., _, _, size_0, size_1] = word(unread.start).to_ne_bytes();
        match u32::from_ne_bytes(kind) {
            sys::PERF_RECORD_THROTTLE => notices.throttled += 1,
            sys::PERF_RECORD_LOST_SAMPLES => {
                notices.dropped = notices.dropped.saturating_add(word(unread.start + 8));
            }
            _ => {}
        }
        unread.start += u64::from(u16::from_ne_bytes([size_0, size_1])).max(8);
    }
    notices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(kind: u32, size: u16) -> u64 {
        let bytes = [&kind.to_ne_bytes()[..], &[0, 0], &size.to_ne_bytes()].concat();
        u64::from_ne_bytes(bytes.try_into().unwrap())
    }

    #[test]
    fn counts_throttles_and_dropped_samples() {
        let throttle = [header(sys::PERF_RECORD_THROTTLE, 32), 1, 2, 3];
        let unthrottle = [header(sys::PERF_RECORD_UNTHROTTLE, 32), 1, 2, 3];
        let lost = [header(sys::PERF_RECORD_LOST_SAMPLES, 16), 7];
        let words = [&throttle[..], &unthrottle, &lost, &throttle].concat();
        let word = |position| words[usize::try_from(position / 8).unwrap()];
        assert_eq!(parse(0..words.len() as u64 * 8, word), Notices { throttled: 2, dropped: 7 });
    }
}
