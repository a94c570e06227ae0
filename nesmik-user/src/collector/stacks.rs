//! Where each thread of a job is. No probe is set for this.

use std::collections::HashMap;

use anyhow::Result;

use super::protocol::{Call, Request, Stack};
use super::rights::Rights;
use crate::apis::Meaning;
use crate::kernel::Kernel;
use crate::model::Process;
use crate::plan::{Class, Planner, Selection};
use crate::snapshot::{self, StackFrame};
use crate::symbols::source_name;
use crate::targets::{self, AddressSpace, Targets};

pub fn take(targets: &Targets, request: &Request, rights: Rights) -> Result<Vec<Stack>> {
    targets.named().iter().try_for_each(|&pid| rights.check_target(pid))?;
    let mut kernel = Kernel::new(request.options, &mut Default::default())?;
    let mut planner = Planner::new(Selection::default());
    let mut found = HashMap::new();
    for pid in targets.now(request.front_end)? {
        let Some(thread) = targets::live_thread(pid).filter(|&thread| rights.may_follow(thread)) else { continue };
        let Ok(space) = AddressSpace::of(thread) else { continue };
        let layout = planner.survey(&space);
        let rank = planner.mpi_library(&layout).map(|_| targets::rank(pid, &targets::environment(thread)));
        found.insert(pid, (Process { pid, program: targets::program(thread), rank, ..Process::default() }, layout));
    }
    let mut maps = kernel.maps()?;
    let mut tasks = kernel.tasks()?;
    found.keys().for_each(|&pid| _ = maps.adopt(pid, 0));
    let layouts = found.iter().map(|(&pid, (_, layout))| (pid, layout)).collect();
    let stacks = snapshot::take(&mut tasks, &planner.files, &layouts)?.into_iter().map(|stack| {
        let (process, layout) = &found[&stack.pid];
        let is_launcher = layout.files.iter().any(|&file| planner.files[file].class == Class::Launcher);
        let calls = stack.frames.iter().map(|frame| call(&mut planner, frame)).collect();
        Stack { process: process.clone(), is_launcher, tid: stack.tid, calls, is_whole: stack.is_whole }
    });
    Ok(stacks.collect())
}

fn call(planner: &mut Planner, frame: &StackFrame) -> Call {
    let Some((file, address)) = frame.at else {
        return Call { function: None, object: "code in no file".into(), is_application: false, mpi: None };
    };
    let open = planner
        .open_call((file, address), frame.returns_to)
        .filter(|open| planner.meaning(open.region) == Meaning::Mpi);
    let mpi = open.and_then(|open| planner.catalog.get(open.region)).map(|region| region.label.clone());
    let file = &planner.files[file];
    let names =
        file.binary.symbols_around(address).map(|it| source_name(file.binary.name(it), file.binary.has_fortran).plain);
    let function = names.min_by_key(|name| (name.starts_with('_'), name.len()));
    Call { function, object: file.binary.file_name(), is_application: file.class == Class::Application, mpi }
}
