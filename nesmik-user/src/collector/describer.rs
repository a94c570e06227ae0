//! Reads DWARF in the background, because it can take seconds and no probe depends on it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use super::protocol::Report;
use super::pump::Outbox;
use crate::model::{Doubt, RegionId, RegionKind, Unprobed};
use crate::plan::{Loaded, Planner, Selector};
use crate::symbols::{DebugInfo, InlinedFunction};

struct Task {
    file: Loaded,
    /// The regions with code in the file, by start address.
    bodies: Vec<(u64, RegionId)>,
    selector: Selector,
}

/// Selected functions with inlined copies, and the files that hold those.
type Inlined = Vec<(Loaded, Vec<InlinedFunction>)>;

pub struct Describer {
    tasks: Sender<Task>,
    thread: JoinHandle<Inlined>,
    outbox: Outbox,
}

impl Describer {
    pub fn start(outbox: Outbox) -> Self {
        let (tasks, queue) = channel();
        let reports = outbox.clone();
        let thread =
            std::thread::spawn(move || queue.into_iter().filter_map(|task| describe(task, &reports)).collect());
        Self { tasks, thread, outbox }
    }

    pub fn describe(&self, file: &Loaded, bodies: Vec<(u64, RegionId)>, selector: &Selector) {
        if file.is_application() && selector.searches_any(file) || !bodies.is_empty() {
            let _ = self.tasks.send(Task { file: file.clone(), bodies, selector: selector.clone() });
        }
    }

    /// Reports what was asked for and has not been measured, or not wholly.
    pub fn finish(self, mut planner: Planner) {
        drop(self.tasks);
        let mut by_name: HashMap<&str, Vec<RegionId>> = HashMap::new();
        for (id, region) in planner.catalog.iter().filter(|(_, region)| region.kind == RegionKind::Function) {
            // DWARF knows no parameters for a function that has no linker's name.
            BTreeSet::from([&*region.name.full, &region.name.plain])
                .into_iter()
                .for_each(|it| by_name.entry(it).or_default().push(id));
        }
        let mut seen = HashSet::new();
        for (file, functions) in self.thread.join().unwrap_or_default() {
            for InlinedFunction { name, .. } in functions {
                if !planner.selector.wants(&file, &name) || !seen.insert(name.full.clone()) {
                    continue;
                }
                match by_name.get(&*name.full) {
                    Some(ids) => ids.iter().for_each(|&id| self.outbox.send(Report::Doubt(Some(id), Doubt::Inlined))),
                    None => {
                        let reason = InlinedFunction::REASON.into();
                        self.outbox.send(Report::Unprobed(Unprobed {
                            name: name.plain,
                            object: file.binary.file_name(),
                            reason,
                        }));
                    }
                }
            }
        }
        planner.explain_unmatched().into_iter().for_each(|text| self.outbox.send(Report::Warning(text)));
    }
}

fn describe(Task { file, bodies, mut selector }: Task, outbox: &Outbox) -> Option<(Loaded, Vec<InlinedFunction>)> {
    let damaged = |error| {
        outbox.send(Report::Warning(format!(
            "cannot read the debug information of {}: {error}",
            file.binary.path.display()
        )))
    };
    let DebugInfo { mut sources, mut inlined } = DebugInfo::read(&file.binary).map_err(damaged).ok()?;
    for (address, region) in bodies {
        sources.remove(&address).into_iter().for_each(|source| outbox.send(Report::Source(region, source)));
    }
    inlined.retain(|function| selector.wants(&file, &function.name));
    Some((file, inlined))
}
