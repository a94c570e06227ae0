//! nesmik-trace measures unmodified, even already running, MPI programs.
//!
//! The modules are listed along the path of an event, and each imports only from those above it.

// Shared by all stages.
pub mod arch;
pub mod model;
pub mod progress;

pub mod apis;
pub mod counters;
pub mod mess;

// The collector, which is privileged.
pub mod symbols;

pub mod targets;

pub mod plan;

pub mod inspect;

pub mod kernel;

pub mod snapshot;

pub mod collector;

// The front end, which has the user's rights.
pub mod control;

pub mod recording;

pub mod measure;

pub mod analysis;

pub mod backends;

pub mod cli;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
