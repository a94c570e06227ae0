//! Decides where probes go. Nothing here touches the kernel.
//!
//! No return probe is ever used: it replaces a return address, which kills programs that throw, switch stacks or run
//! under seccomp, even after the tracer has gone. A call's end is seen instead in one of two ways, between which
//! [`Planner`] chooses per region as the program runs: on the function's own exits, or after its call sites.

mod alarms;
mod body;
mod calls;
mod catalog;
mod exits;
mod file_plan;
mod hooks;
mod mentions;
mod objects;
mod outlined;
mod placement;
mod planner;
mod select;
mod tails;
mod unmatched;

pub use alarms::Alarms;
pub use body::Body;
pub use catalog::Catalog;
pub use file_plan::{Open, Sites};
pub use objects::{Class, FileId, Files, Layout, Loaded, Placed};
pub use planner::Planner;
pub use select::{Chosen, Selection, Selector, mpi_abi};
pub use unmatched::explain_unmatched;
