//! What memsrc's kernel program and its loader share: the `data_src` decoder, the rule that
//! counts one sample, and the layout of the maps.
//!
//! Everything here is pure and free of panics, so that it passes the BPF verifier.
#![no_std]
#![forbid(unsafe_code)]
#![expect(clippy::inline_always, reason = "BPF calls are slow and take at most five arguments")]

pub mod config;
pub mod data_src;
pub mod ibs;
pub mod latency;
pub mod sample;
pub mod spots;
pub mod tables;
mod vocabulary;

pub use vocabulary::{Level, Op, Snoop, Tlb};
