//! The release binary on real kernels with the simulated PMU. `cargo xtask vm` runs this in a
//! guest with two CPUs on two nodes, and a third node that has memory alone.

mod attribution;
mod containers;
mod counters;
mod expect;
mod faults;
mod fleet;
mod ibs;
mod intel;
mod lines;
mod linux_5_10;
mod losses;
mod pairings;
mod permissions;
mod recordings;
mod runtimes;
mod scopes;
mod serving;
mod sites;
mod spe;

use testbed::pmu::{DRAM_LOAD, inject};

/// The workload step that makes `count` loads from DRAM.
fn loads(count: usize) -> String {
    inject(&vec![DRAM_LOAD.record(); count])
}
