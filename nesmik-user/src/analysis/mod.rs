//! What the back ends share: one view of all nodes' recordings, and the figures derived from it.

mod events;
mod experiment;
mod pop;
mod totals;

pub use events::Event;
pub use experiment::{Experiment, Host, Member, Thread};
pub use pop::{Efficiencies, Pop, Share};
pub use totals::Totals;
