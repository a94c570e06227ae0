//! The eBPF object, its maps and its probes. Kernel features are tried, never inferred from a version.

mod btf;
mod journals;
mod links;
mod load;
mod maps;
mod multi;
mod perf;
mod readings;
mod rings;
mod tracefs;

pub use links::{Links, Scope};
pub use load::{Kernel, Options, Tasks, has_uprobe_multi, start_logging};
pub use maps::{Holds, Maps};
pub use readings::Formula;
pub use rings::{Batch, Rings};
pub use tracefs::Tracefs;
