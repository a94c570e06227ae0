//! `list`: the functions that patterns select.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::arguments::List;
use crate::apis::Meaning;
use crate::arch::Handling;
use crate::model::{Pattern, printable};
use crate::plan::{Files, Loaded, Selection, Selector, explain_unmatched};
use crate::progress::warn;
use crate::symbols::{Binary, DebugInfo, InlinedFunction, open_regular};
use crate::targets::{self, AddressSpace};

pub fn list(List { words, counters, pid, functions }: List) -> Result<()> {
    if counters {
        return super::counters::list(&words.iter().map(|word| word.display().to_string()).collect_vec());
    }
    let (files, patterns) = match words.split_first() {
        Some((path, patterns)) if pid.is_empty() => (vec![read_file(path.as_ref())?], patterns),
        _ => (read_processes(&pid)?, &*words),
    };
    let mut selection = Selection::from(functions);
    selection.include.extend(patterns.iter().map(|word| Pattern::from(word.display().to_string())));
    let lists_all = selection.include.is_empty();
    if lists_all {
        selection.include.push(Pattern::anywhere("*"));
    }
    show(&files, selection, lists_all)
}

/// What a run would probe in these processes, as they are now.
pub fn dry_run(pids: &[u32], selection: Selection) -> Result<()> {
    show(&read_processes(pids)?, selection, true)
}

fn show(files: &[Loaded], selection: Selection, with_runtimes: bool) -> Result<()> {
    let mut selector = Selector::new(selection);
    let mut lines = Vec::new();
    for file in files {
        lines.extend(describe(file, &mut selector, with_runtimes).into_iter().sorted().dedup());
    }
    let mut unmatched: Vec<String> =
        selector.take_unmatched().iter().map(|it| explain_unmatched(it, &files.iter().collect_vec())).collect();
    let last = unmatched.pop_if(|_| lines.is_empty());
    unmatched.iter().for_each(warn);
    match last {
        Some(explanation) => bail!(printable(&explanation)),
        None => super::print(&lines.join("\n")),
    }
}

fn read_file(path: &Path) -> Result<Loaded> {
    super::user::become_caller()?;
    let read = || Loaded::new(Binary::read(open_regular(path)?, &path.canonicalize()?, "/".as_ref())?);
    Ok(read().with_context(|| format!("cannot read {}", path.display()))?.into_application())
}

fn read_processes(ids: &[u32]) -> Result<Vec<Loaded>> {
    if !rustix::process::geteuid().is_root() {
        super::user::become_caller()?;
    }
    let roots: Vec<_> = ids.iter().map(|&id| targets::find(id)).try_collect()?;
    let mut files = Files::default();
    for pid in targets::family(&roots, &[])? {
        match targets::live_thread(pid).map(AddressSpace::of) {
            Some(Ok(space)) => drop(files.layout(&space)),
            Some(Err(error)) if roots.contains(&pid) => {
                bail!("cannot read process {pid} ({error}); run as its owner, or with sudo")
            }
            _ => {}
        }
    }
    files.failures.iter().for_each(|(path, error)| warn(format_args!("cannot read {}: {error:#}", path.display())));
    Ok(files.iter().map(|(_, file)| file.clone()).collect())
}

/// A line per function, with tabs between its name, file, source and remarks.
fn describe(file: &Loaded, selector: &mut Selector, with_runtimes: bool) -> Vec<String> {
    let mut chosen = selector.choose(file);
    chosen.retain(|function| function.meaning == Meaning::Function || with_runtimes || selector.names(&function.name));
    let mut debug = DebugInfo::default();
    if selector.searches_any(file) && (file.is_application() || !chosen.is_empty()) {
        debug = DebugInfo::read(&file.binary).map_err(|error| warn(format_args!("{error:#}"))).unwrap_or_default();
    }
    debug.inlined.retain(|function| selector.wants(file, &function.name));
    let inlined: HashSet<&str> = debug.inlined.iter().map(|function| &*function.name.full).collect();
    let own: HashSet<&str> = chosen.iter().flat_map(|function| [&*function.name.full, &function.name.plain]).collect();
    let overloads =
        chosen.iter().map(|function| &function.name).unique_by(|name| &name.full).counts_by(|name| &name.plain);

    let line = |name: &str, source: Option<String>, remark: String| {
        let fields = [name, &file.binary.file_name(), source.as_deref().unwrap_or("-"), &remark];
        fields.map(printable).join("\t").trim_end().to_owned()
    };
    let probed = chosen.iter().map(|function| {
        let name = &function.name;
        let remark = match &function.body {
            Err(reason) => format!("cannot be probed: {reason}"),
            Ok(_) if inlined.contains(&*name.full) || inlined.contains(&*name.plain) => {
                crate::model::Doubt::Inlined.to_string()
            }
            Ok(body) if body.entry.instruction.handling == Handling::Stepped => {
                "dear: its entry is single-stepped".into()
            }
            Ok(_) => String::new(),
        };
        let source = debug.sources.get(&function.address).map(ToString::to_string);
        line(if overloads[&name.plain] > 1 { &name.full } else { &name.plain }, source, remark)
    });
    let gone = debug.inlined.iter().filter(|function| !own.contains(&*function.name.full)).map(|function| {
        let source = function.source.as_ref().map(ToString::to_string);
        line(&function.name.plain, source, format!("cannot be probed: {}", InlinedFunction::REASON))
    });
    probed.chain(gone).collect()
}
