//! `status`: the ranks of a job, grouped by where they are.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::Collector;
use crate::collector::{Call, Job, Report, Stack};
use crate::kernel::Options;
use crate::model::{number_list, printable};
use crate::targets;

/// How many of the user's functions tell one place from another.
const CALLERS_SHOWN: usize = 4;

pub fn status(ids: &[u32], options: Options) -> Result<()> {
    let (direct, _) = Collector::start_directly()?;
    let pids = ids.iter().map(|&id| targets::find(id)).try_collect()?;
    let mut collector = Collector::or_through_sudo(direct).context(super::client::NO_PRIVILEGE)?;
    collector.ask(options, Job::Stacks(pids))?;
    let Some(Report::Stacks(mut stacks)) = collector.next()? else { bail!("the collector has died") };
    if stacks.iter().any(|stack| stack.process.rank.is_some()) {
        stacks.retain(|stack| stack.process.rank.is_some());
    } else if stacks.iter().any(|stack| !stack.is_launcher) {
        stacks.retain(|stack| !stack.is_launcher);
    }
    // Threads that run none of the user's code are MPI's helpers.
    let is_shown = |it: &Stack| {
        it.tid == it.process.pid.main_thread() || it.calls.iter().any(|call| call.is_application || call.mpi.is_some())
    };
    stacks.retain(is_shown);
    if stacks.is_empty() {
        bail!("the processes have ended");
    }
    let worlds = stacks.iter().into_group_map_by(|stack| stack.process.rank.as_ref().map(|rank| &rank.world));
    let worlds = worlds.into_iter().sorted_by_key(|(world, _)| *world).map(|(_, stacks)| describe(&stacks));
    super::print(&worlds.format("\n\n").to_string())
}

fn describe(stacks: &[&Stack]) -> String {
    let id = |stack: &Stack| stack.process.rank.as_ref().map_or(stack.process.pid.0, |rank| rank.rank);
    let (one, many) = if stacks[0].process.rank.is_some() { ("rank", "ranks") } else { ("process", "processes") };
    let groups = stacks
        .iter()
        .map(|stack| ((stack.tid != stack.process.pid.main_thread(), place(stack)), id(stack)))
        .into_group_map();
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
