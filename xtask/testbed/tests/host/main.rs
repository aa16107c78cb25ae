//! The release binary as root on this machine's own kernel, with real page faults.
//! `cargo xtask test` runs this.

mod counting;
mod mishaps;
mod running;
mod screen;
mod serving;
mod sites;
