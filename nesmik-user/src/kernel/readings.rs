//! Lays out what the probes read of a thread's counters.

use anyhow::Result;
use nesmik_common::counters::{Layout, MAX_FIELDS};
use serde::{Deserialize, Serialize};

use super::btf::Structures;
use crate::counters::{Event, Origin, Plan, Usage};

/// How a counter follows from the values of a reading.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Formula {
    /// The value at a place, times a fraction.
    Value { at: usize, times: u64, over: u64 },
    /// The kernel samples system time at each tick, so it only splits the precise time on a CPU. Both are in ns.
    CpuTime { clock: usize, system: usize, is_system: bool },
}

impl Formula {
    pub fn plain(at: usize) -> Self {
        Self::Value { at, times: 1, over: 1 }
    }
}

/// Returns a formula for each of the plan's counters.
pub fn lay_out(plan: &Plan, kernel: &Structures) -> Result<(Layout, Vec<Formula>)> {
    let task = |name| kernel.offset("task_struct", name);
    let io = |name| anyhow::Ok(task("ioac")? + kernel.offset("task_io_accounting", name)?);
    let field = |usage| match usage {
        Usage::UserTime | Usage::SystemTime => task("stime").map(Some),
        Usage::MinorFaults => task("min_flt").map(Some),
        Usage::MajorFaults => task("maj_flt").map(Some),
        Usage::BlocksIn => io("read_bytes").map(Some),
        Usage::BlocksOut => io("write_bytes").map(Some),
        Usage::Waits => task("nvcsw").map(Some),
        Usage::Preemptions => task("nivcsw").map(Some),
        Usage::PeakMemory => Ok(None),
    };
    let (events, mut fields) =
        (plan.named_events().into_iter().map(|(_, event)| event).collect::<Vec<_>>(), Vec::new());
    for counted in &plan.counted {
        if let Origin::Usage(usage) = counted.origin {
            let offset = field(usage)?.filter(|offset| !fields.contains(offset));
            fields.extend(offset);
        }
    }
    let mut layout =
        Layout { values: (events.len() + fields.len()) as u32, events: events.len() as u32, ..Layout::default() };
    layout.fields[..fields.len().min(MAX_FIELDS)].copy_from_slice(&fields);
    if plan.counted.iter().any(|it| it.origin == Origin::Usage(Usage::PeakMemory)) {
        (layout.peak, layout.values) = (kernel.peak_offsets()?, layout.values + 1);
    }

    let place = |event| events.iter().position(|it| *it == event).unwrap_or_default();
    let formula = |origin| {
        let usage = match origin {
            Origin::Event(event) => return Ok(Formula::plain(place(event))),
            Origin::Usage(usage) => usage,
        };
        let offset = field(usage)?;
        let at = events.len() + fields.iter().position(|&it| Some(it) == offset).unwrap_or(fields.len());
        Ok(match usage {
            Usage::UserTime | Usage::SystemTime => {
                Formula::CpuTime { clock: place(Event::CPU_CLOCK), system: at, is_system: usage == Usage::SystemTime }
            }
            Usage::BlocksIn | Usage::BlocksOut => Formula::Value { at, times: 1, over: 512 },
            Usage::PeakMemory => Formula::Value { at, times: rustix::param::page_size() as u64, over: 1024 },
            _ => Formula::plain(at),
        })
    };
    Ok((layout, plan.counted.iter().map(|it| formula(it.origin)).collect::<Result<_>>()?))
}
