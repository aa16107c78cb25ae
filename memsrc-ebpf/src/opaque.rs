//! Hides a value's history from the verifier.
//!
//! The verifier follows each path of the decoder with its own constants. If it can predict a later
//! branch from them, it keeps those paths apart through both probing loops, and loading takes half
//! a second. Values that it knows nothing about let the paths merge.

use core::arch::asm;

/// Always 0, but writable, so the verifier cannot know that.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.zero")]
static mut ZERO: u64 = 0;

/// Returns the identity function.
#[inline(always)]
pub fn opaque() -> impl Fn(u64) -> u64 {
    // SAFETY: an aligned word in a map.
    let zero = unsafe { (&raw const ZERO).read_volatile() };
    move |mut value| {
        // In assembly, so that the compiler cannot move what computes `value` past the loops.
        // SAFETY: it touches only its operands.
        unsafe { asm!("{} ^= {}", inout(reg) value, in(reg) zero, options(nomem, nostack)) };
        value
    }
}
