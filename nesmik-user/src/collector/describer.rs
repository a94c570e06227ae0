//! Reads DWARF in the background, because it can take seconds and no probe depends on it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use super::protocol::Report;
use super::pump::Outbox;
use crate::model::{Doubt, RegionId, RegionKind, Unprobed};
use crate::plan::{FileId, Loaded, Planner, Selector};
use crate::symbols::{DebugInfo, InlinedFunction};

enum Task {
    /// The regions with code in the file, by start address.
    Sources(Vec<(u64, RegionId)>),
    Inlined(Selector),
}

/// Selected functions with inlined copies, and the files that hold those.
type Inlined = Vec<(Loaded, Vec<InlinedFunction>)>;

pub struct Describer {
    tasks: Sender<(FileId, Loaded, Task)>,
    thread: JoinHandle<Inlined>,
    outbox: Outbox,
}

impl Describer {
    pub fn start(outbox: Outbox) -> Self {
        let (tasks, queue) = channel();
        let reports = outbox.clone();
        let thread = std::thread::spawn(move || describe(queue, &reports));
        Self { tasks, thread, outbox }
    }

    pub fn find_sources(&self, id: FileId, file: &Loaded, bodies: Vec<(u64, RegionId)>) {
        let _ = self.tasks.send((id, file.clone(), Task::Sources(bodies)));
    }

    pub fn find_inlined(&self, id: FileId, file: &Loaded, selector: &Selector) {
        if selector.searches_any(file) {
            let _ = self.tasks.send((id, file.clone(), Task::Inlined(selector.clone())));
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
        planner
            .explain_unmatched()
            .into_iter()
            .for_each(|(pattern, text)| self.outbox.send(Report::Unmatched(pattern, text)));
    }
}

fn describe(queue: Receiver<(FileId, Loaded, Task)>, outbox: &Outbox) -> Inlined {
    let mut read: HashMap<FileId, DebugInfo> = HashMap::new();
    let mut found = Inlined::new();
    for (id, file, task) in queue {
        let debug = read.entry(id).or_insert_with(|| {
            DebugInfo::read(&file.binary)
                .map_err(|error| outbox.send(Report::Warning(format!("{error:#}"))))
                .unwrap_or_default()
        });
        match task {
            Task::Sources(bodies) => {
                let sources =
                    bodies.into_iter().filter_map(|(address, region)| Some((region, debug.sources.remove(&address)?)));
                sources.for_each(|(region, source)| outbox.send(Report::Source(region, source)));
            }
            Task::Inlined(mut selector) => {
                let wanted = debug.inlined.drain(..).filter(|function| selector.wants(&file, &function.name)).collect();
                found.push((file, wanted));
            }
        }
    }
    found
}
