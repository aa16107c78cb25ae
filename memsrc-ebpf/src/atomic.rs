//! Atomic addition without a result, the only atomic operation that Linux 5.10 has.

use core::arch::asm;

use memsrc_common::tables::Claims;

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
/// `claims` points into a map value.
#[inline(always)]
pub unsafe fn try_claim(claims: *mut Claims, slot: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if claims.read_volatile().of(slot) != 0 {
            return false;
        }
        add::<0>(claims.cast(), Claims::unit(slot));
        claims.read_volatile().of(slot) == Claims::unit(slot)
    }
}
