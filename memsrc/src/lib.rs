//! Shows where a machine's memory accesses come from, and who waits for them.
//!
//! The command line is the interface; see the README. Data flows one way: `host` describes the
//! machine, `pmu` plans and opens events, `sampler` drains the kernel's tables into a `profile`,
//! as `recording` and `saved` do with files, `names` says whose cgroups are in it, and `views`,
//! the `live` screen and the `exporter` show that.

mod commands;
mod diagnosis;
mod diff;
mod error;
mod exporter;
mod host;
mod lines;
mod live;
mod names;
mod number;
mod pmu;
mod profile;
mod recording;
mod sampler;
mod saved;
mod selection;
mod sites;
mod spe;
mod symbols;
mod tasks;
mod text;
mod views;

pub use commands::{command, main};

/// Settings that make a property test quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..<_>::default()
    }
}
