//! What only the oldest kernel does.

use testbed::memsrc::refusal;

#[test]
fn a_low_limit_on_locked_memory_is_named() {
    let message =
        refusal(&mut crate::permissions::as_nobody("ulimit -l 64", "+bpf,+perfmon", "top"), 4);
    assert!(message.contains("locked memory, 64 KiB"), "{message}");
}
