//! Performance monitoring units: sysfs describes them, a [`Plan`] says which events to open as
//! plain data, and [`Counter`] opens one.

pub mod catalog;
mod counter;
mod plan;
mod planners;
mod records;
mod ring;
pub mod spec;
mod sysfs;

pub use counter::{Counter, Reading, TaskRecords};
pub use plan::{Event, Group, Plan, Program, Request};
pub use planners::{STORES_WITHOUT_LATENCY, spe_buffer_bytes, stores_are_like_loads};
pub use records::Records;
pub use ring::Ring;
pub use sysfs::Pmu;
