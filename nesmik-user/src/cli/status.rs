//! `status`: the ranks of a job, grouped by where they are.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Collector;
use super::arguments::Choice;
use super::cluster::{self, Node, Word};
use crate::collector::{Call, Job, Report, Stack};
use crate::kernel::Options;
use crate::model::{number_list, printable};

/// How many of the user's functions tell one place from another.
const CALLERS_SHOWN: usize = 4;

/// A line between nodes must stay short.
const MAX_TEXT_BYTES: usize = 400;

/// Where one thread is.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    world: Option<String>,
    /// Its rank, or else its process.
    id: u32,
    is_launcher: bool,
    is_main: bool,
    place: String,
}

pub fn status(choice: &Choice, options: Options) -> Result<()> {
    if choice.as_node {
        let node = Node::default();
        return look(choice, options).map(|sightings| sightings.into_iter().for_each(|it| node.say(&Word::Saw(it))));
    }
    let mut sightings = match choice.job.filter(|_| !choice.local) {
        Some(job) => cluster::sightings(job, choice.node_timeout)?,
        None => look(choice, options)?,
    };
    if sightings.iter().any(|it| it.world.is_some()) {
        sightings.retain(|it| it.world.is_some());
    } else if sightings.iter().any(|it| !it.is_launcher) {
        sightings.retain(|it| !it.is_launcher);
    }
    if sightings.is_empty() {
        bail!("no such process is running");
    }
    let worlds = sightings.iter().into_group_map_by(|it| &it.world);
    let worlds = worlds.into_iter().sorted_by_key(|(world, _)| *world).map(|(_, sightings)| describe(&sightings));
    super::print(&worlds.format("\n\n").to_string())
}

fn look(choice: &Choice, options: Options) -> Result<Vec<Sighting>> {
    let (direct, _) = Collector::start_directly()?;
    let targets = choice.targets()?;
    let mut collector = Collector::or_through_sudo(direct).context(super::client::NO_PRIVILEGE)?;
    collector.ask(options, Job::Stacks(targets))?;
    let Some(Report::Stacks(stacks)) = collector.next()? else { bail!("the collector has died") };
    let short = |text: &str| {
        text[..text.floor_char_boundary(if choice.as_node { MAX_TEXT_BYTES } else { usize::MAX })].to_owned()
    };
    let sighting = |stack: &Stack| {
        let (rank, is_main) = (stack.process.rank.as_ref(), stack.tid == stack.process.pid.main_thread());
        // Threads that run none of the user's code are MPI's helpers.
        (is_main || stack.calls.iter().any(|call| call.is_application || call.mpi.is_some())).then(|| Sighting {
            world: rank.map(|rank| short(&rank.world)),
            id: rank.map_or(stack.process.pid.0, |rank| rank.rank),
            is_launcher: stack.is_launcher,
            is_main,
            place: short(&place(stack)),
        })
    };
    Ok(stacks.iter().filter_map(sighting).collect())
}

fn describe(sightings: &[&Sighting]) -> String {
    let (one, many) = if sightings[0].world.is_some() { ("rank", "ranks") } else { ("process", "processes") };
    let groups = sightings.iter().map(|it| ((!it.is_main, it.place.clone()), it.id)).into_group_map();
    let lines =
        groups.into_iter().sorted_by_key(|((is_other, place), ids)| (*is_other, Reverse(ids.len()), place.clone()));
    let mut lines = lines.map(|((is_other, place), ids)| {
        let threads = if is_other {
            format!("{} more thread{} of ", ids.len(), if ids.len() == 1 { "" } else { "s" })
        } else {
            String::new()
        };
        printable(&match ids.into_iter().sorted().dedup().collect_vec() {
            ids if ids.len() == 1 => format!("{threads}{one} {} in {place}", ids[0]),
            ids => format!("{threads}{} {many} in {place} ({many} {})", ids.len(), number_list(ids)),
        })
    });
    lines.join("\n")
}

/// The MPI call or else the library function that the user's code has called, and that code's innermost functions.
fn place(stack: &Stack) -> String {
    let name = |call: &Call| call.function.clone().unwrap_or_else(|| format!("[{}]", call.object));
    let calls = &stack.calls;
    let mpi = calls.iter().rposition(|call| call.mpi.is_some());
    let own = calls.iter().position(|call| call.is_application);
    let innermost = mpi
        .or(own.map(|own| own.saturating_sub(1)))
        .or(calls.iter().position(|call| call.function.is_some()))
        .unwrap_or(0);
    let Some(first) = calls.get(innermost) else { return "an unknown place".into() };
    let callers = calls[innermost + 1..]
        .iter()
        .filter(|call| call.is_application)
        .map(name)
        .dedup()
        .take(CALLERS_SHOWN)
        .join(" < ");
    let from = if callers.is_empty() { "" } else { " from " };
    format!(
        "{}{from}{callers}{}",
        first.mpi.clone().unwrap_or_else(|| name(first)),
        if stack.is_whole { "" } else { " < ?" }
    )
}
