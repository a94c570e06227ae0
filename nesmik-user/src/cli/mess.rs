//! `mess`: MESS's metrics for a Paraver trace.

use anyhow::Result;
use itertools::Itertools;

use super::Usage;
use super::arguments::Mess;
use crate::backends::{MessOptions, add_memory_metrics};
use crate::mess::{self, Metric};
use crate::progress::warn;

pub fn mess(arguments: &Mess) -> Result<()> {
    super::user::become_caller()?;
    let system = mess::load(&arguments.config, arguments.curves.as_deref()).map_err(Usage)?;
    if system.curves.is_empty() && !arguments.no_warnings && !arguments.quiet {
        warn("without --curves, there is bandwidth and ratio, but neither latency nor stress");
    }
    let options = MessOptions { by_channel: arguments.memory_channel, keeps_program: arguments.keep_original };
    let means = add_memory_metrics(&arguments.input, &arguments.output, &system, &options)?;
    let lines = system.metrics().filter(|&metric| metric < Metric::Reads).map(|metric| {
        let (_, name, unit) = Metric::ALL[metric as usize];
        format!("  {name:<18}{:>10.2} {unit}", means[metric]).trim_end().to_owned()
    });
    let part = if options.by_channel { "controller" } else { "socket" };
    if arguments.quiet {
        Ok(())
    } else {
        super::print(&format!("Means over time, per {part}:\n{}", lines.format("\n")))
    }
}
