//! The recording: one file per node, which holds all that the back ends need. `docs/recording.md` has the format.

mod chunk;
mod clocks;
mod reader;
mod remote;
mod samples;
mod tables;
mod timeline;
mod writer;

pub use clocks::{Clock, Clocks};
pub use reader::Recording;
pub use remote::{Remote, Route, Turn};
pub use samples::Sample;
pub use tables::{
    Anomaly, Entry, MAX_COUNTERS, Node, ProcessKey, Run, State, Tables, Tally, ThreadId, ThreadProfile, ThreadSummary,
    path,
};
pub use timeline::{Decoder, Event, Id, Step};
pub use writer::Writer;

/// Within the output folder.
pub const FOLDER: &str = "recording";
const EXTENSION: &str = "nsk";
