//! From the names of counters to the kernel's events, and their readers.

mod energy;
mod event;
mod extrae;
mod names;
mod pmu;
mod sampler;
mod uncore;
mod wishes;

use anyhow::Result;
use itertools::Itertools;

pub use event::{Event, Opened, Place, open_together, paranoia};
pub use names::{Counted, Origin, Usage, catalog};
pub use pmu::{Pmus, online_cpus};
pub use sampler::{Sampled, Sampler};
pub use uncore::memory_gauges;
pub use wishes::{Arguments, Wishes};

/// What the wishes come to on this node.
#[derive(Default)]
pub struct Plan {
    pub counted: Vec<Counted>,
    /// Wanted only as far as there is room.
    pub optional: Vec<Counted>,
    pub sampled: Vec<Sampled>,
}

impl Plan {
    pub fn of(wishes: &Wishes) -> Result<Self> {
        let pmus = Pmus::read();
        let counted: Vec<Counted> =
            wishes.counters.iter().map(|it| names::find(&pmus, it)).flatten_ok().try_collect()?;
        let counted = counted.into_iter().unique_by(|it| it.counter.name.clone()).collect_vec();
        let is_new = |it: &Counted| counted.iter().all(|own| own.counter.preset != it.counter.preset);
        let optional = if wishes.ipc { names::for_ipc(&pmus).into_iter().filter(is_new).collect() } else { Vec::new() };

        let mut sampled: Vec<Sampled> =
            wishes.uncore.iter().map(|it| uncore::expand(&pmus, it)).flatten_ok().try_collect()?;
        sampled.extend(if wishes.energy { energy::find(&pmus) } else { Vec::new() });
        // `mess-prv` numbers the sockets in the order in which it meets them.
        let sampled = sampled.into_iter().unique_by(|it| it.gauge.name.clone()).sorted_by_key(|it| it.gauge.socket);
        Ok(Self { counted, optional, sampled: sampled.collect() })
    }

    /// Opens the threads' events in each place, and settles which of the optional ones are counted.
    pub fn open(&mut self, places: &[Place]) -> Result<Vec<Vec<Opened>>> {
        let all = [&*self.counted, &std::mem::take(&mut self.optional)].concat();
        if all.len() > self.counted.len()
            && let Ok(opened) = open_together(&names::events(&all), places)
        {
            self.counted = all;
            return Ok(opened);
        }
        open_together(&names::events(&self.counted), places)
    }

    /// In the order in which [`Self::open`] returns them.
    pub fn named_events(&self) -> Vec<(&str, Event)> {
        names::events(&self.counted)
    }
}

/// Says which of the names that exist are nearest to one that does not.
fn suggest(name: &str, known: impl IntoIterator<Item = String>) -> String {
    let distance = |other: &String| strsim::levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known.into_iter().unique().k_smallest_by_key(3, distance).join(", ");
    format!("the nearest that exist here are {nearest}; `nesmik-trace list --counters` shows all")
}
