//! The recording: one file per node, which holds all that the back ends need. `docs/recording.md` has the format.

mod chunk;
mod reader;
mod tables;
mod timeline;
mod writer;

pub use reader::Recording;
pub use tables::{Clock, Clocks, Entry, Node, ProcessKey, Run, State, Tables, ThreadId, ThreadProfile, ThreadSummary};
pub use timeline::{Event, Step};
pub use writer::Writer;

/// Within the output folder.
pub const FOLDER: &str = "recording";
const EXTENSION: &str = "nsk";
