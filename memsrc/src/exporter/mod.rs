//! The Prometheus exporter: `series` keeps the counters, `metrics` spells them, `http` serves them.

pub mod http;
mod metrics;
mod series;
#[cfg(test)]
mod tests;

pub use metrics::{Encoding, Metrics, Status};
pub use series::Retention;
