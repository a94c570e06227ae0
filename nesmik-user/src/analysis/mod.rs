//! What the back ends share: one view of all nodes' recordings, and the figures derived from it.

mod call_tree;
mod critical_path;
mod crossing;
mod cut;
mod events;
mod experiment;
mod links;
mod load;
mod merge;
mod pop;
mod stream;
mod timebase;
mod totals;
mod tracks;

pub use call_tree::{CallTree, Path};
pub use critical_path::{CriticalPath, Factors};
pub use cut::Cut;
pub use events::{Event, Step};
pub use experiment::{Experiment, Host, Member, Thread};
pub use links::{Message, Part, Team};
pub use load::{Load, Loads, Odometer};
pub use merge::Alignment;
pub use pop::{Efficiencies, Pop, Share};
pub use totals::Totals;
pub use tracks::{Interval, Measure, Track};
