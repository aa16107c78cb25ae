//! Atomic addition without a result, the only atomic operation that Linux 5.10 has.

use core::arch::asm;

/// Adds to the counter `OFFSET` bytes after `base`.
///
/// # Safety
/// That counter is in a map value.
#[inline(always)]
pub unsafe fn add<const OFFSET: usize>(base: *mut u64, amount: u64) {
    // SAFETY: the caller's promise.
    unsafe { asm!("lock *(u64 *)({} + {}) += {}", in(reg) base, const OFFSET, in(reg) amount) }
}

/// Takes a slot by its claim counter. Of the CPUs that race for one, at most one reads back 1;
/// if none does, the slot stays unused until it is drained.
///
/// # Safety
/// `claim` points into a map value.
#[inline(always)]
pub unsafe fn try_claim(claim: *mut u64) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if claim.read_volatile() != 0 {
            return false;
        }
        add::<0>(claim, 1);
        claim.read_volatile() == 1
    }
}
