//! Picks the functions of a file that are to be regions.

use std::collections::{BTreeMap, HashSet};
use std::panic::resume_unwind;

use anyhow::{Result, anyhow};
use nesmik_common::arch::REGISTER_ARGUMENTS;
use nesmik_common::capture::Abi;
use serde::{Deserialize, Serialize};

use super::Alarms;
use super::body::{Body, Freedom, instructions};
use super::objects::{Class, Loaded};
use crate::apis::annotations::{Custom, Marker};
use crate::apis::{Meaning, mpi, openmp};
use crate::model::{Filter, Name, Pattern};
use crate::symbols::{Binary, DebugInfo, Part, Symbol, SymbolKind, may_spell, part_of, source_name};

/// What the linker adds to every program.
const STARTUP_CODE: &[&str] = &[
    "_start",
    "_init",
    "_fini",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "_dl_relocate_static_pie",
    "__libc_csu_init",
    "__libc_csu_fini",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub annotations: Vec<Custom>,
    pub filter: Filter,
    pub alarms: Alarms,
}

/// One piece of code of a selected function.
pub struct Chosen {
    pub name: Name,
    pub meaning: Meaning,
    pub address: u64,
    /// The names by which other files may call it.
    pub exports: Vec<String>,
    /// See [`Part::Stage`].
    pub stage: u8,
    /// Or why it cannot be probed.
    pub body: Result<Body>,
}

#[derive(Clone, Default)]
pub struct Selector {
    selection: Selection,
    /// Per included pattern.
    matched: Vec<bool>,
    /// The patterns that have turned out to be some function's own name, and so are no globs.
    literal: HashSet<String>,
}

impl Selector {
    pub fn new(selection: Selection) -> Self {
        Self { matched: vec![false; selection.include.len()], selection, literal: HashSet::new() }
    }

    pub(super) fn alarms(&self) -> &Alarms {
        &self.selection.alarms
    }

    /// The patterns that have found nothing, and have not been taken before.
    pub fn take_unmatched(&mut self) -> Vec<Pattern> {
        let patterns = self.selection.include.iter().zip(&mut self.matched);
        patterns.filter_map(|(pattern, matched)| (!std::mem::replace(matched, true)).then(|| pattern.clone())).collect()
    }

    /// Whether the pattern looks into this file at all.
    pub fn searches(pattern: &Pattern, file: &Loaded) -> bool {
        let kept_out = file.class != Class::Application && pattern.has_wildcard() && !pattern.names_object();
        !kept_out && names_file(pattern, &file.binary)
    }

    pub fn searches_any(&self, file: &Loaded) -> bool {
        self.selection.include.iter().any(|pattern| Self::searches(pattern, file))
    }

    /// Whether the user asks for this function. Notes which patterns have found something.
    pub fn wants(&mut self, file: &Loaded, name: &Name) -> bool {
        let is_plumbing =
            STARTUP_CODE.contains(&&*name.symbol) || file.binary.is_go && name.symbol.starts_with("runtime");
        let mut wanted = false;
        for (pattern, matched) in self.selection.include.iter().zip(&mut self.matched) {
            let as_glob = !is_plumbing && !self.literal.contains(pattern.text());
            if (pattern.is(name) || as_glob && pattern.matches(name)) && Self::searches(pattern, file) {
                (wanted, *matched) = (true, true);
            }
        }
        wanted && !self.excludes(file, name) && self.selection.filter.admits(name, None)
    }

    /// Whether some pattern matches the name, in whatever file.
    pub fn names(&self, name: &Name) -> bool {
        self.selection.include.iter().any(|pattern| pattern.matches(name))
    }

    pub(super) fn excludes(&self, file: &Loaded, name: &Name) -> bool {
        self.selection.exclude.iter().any(|pattern| pattern.matches(name) && names_file(pattern, &file.binary))
    }

    /// By address. Aliases come once, under the name that users are most likely to know.
    pub fn choose(&mut self, file: &Loaded) -> Vec<Chosen> {
        let binary = &*file.binary;
        let mut picks: BTreeMap<u64, (Name, Meaning, &Symbol)> = BTreeMap::new();
        for (symbol, name, meaning) in self.runtime_calls(binary) {
            // They need not be asked for, but a pattern that names one has found something.
            for (pattern, matched) in self.selection.include.iter().zip(&mut self.matched) {
                *matched |= meaning == Meaning::Mpi && pattern.matches(&name);
            }
            if !self.excludes(file, &name) {
                picks.entry(symbol.address).or_insert((name, meaning, symbol));
            }
        }

        let mut candidates = self.candidates(file);
        for pattern in self.selection.include.iter().filter(|pattern| pattern.has_wildcard()) {
            if candidates.iter().any(|(_, name)| pattern.is(name)) {
                self.literal.insert(pattern.text().into());
            }
        }
        candidates.retain(|(_, name)| self.wants(file, name));
        if self.selection.filter.looks_at_files() && !candidates.is_empty() {
            let sources = DebugInfo::read(binary).unwrap_or_default().sources;
            candidates.retain(|(symbol, name)| {
                self.selection.filter.admits(name, sources.get(&symbol.address).map(|it| &*it.file))
            });
        }
        candidates
            .sort_by_key(|(symbol, name)| (symbol.kind != SymbolKind::Resolver, !symbol.is_global, name.plain.len()));
        let mut unresolved = Vec::new();
        for (symbol, name) in candidates {
            let addresses = if symbol.kind == SymbolKind::Resolver {
                implementations(binary, symbol)
            } else {
                vec![symbol.address]
            };
            if addresses.is_empty() {
                unresolved.push((symbol, name.clone()));
            }
            for address in addresses {
                picks.entry(address).or_insert_with(|| (name.clone(), Meaning::Function, symbol));
            }
        }

        let describe = |symbol: &Symbol, name, meaning, address, body| {
            let aliases = || binary.symbols_around(symbol.address);
            let exports = aliases().filter(|it| it.is_global).map(|it| binary.name(it).to_owned()).collect();
            let stage = aliases().filter_map(|it| stage(binary.name(it))).max().unwrap_or(0);
            Chosen { name, meaning, address, exports, stage, body }
        };
        let class = file.class;
        let found = in_parallel(&picks.into_iter().collect::<Vec<_>>(), |&(address, (ref name, meaning, symbol))| {
            let arguments = usize::from(meaning.capture(&name.plain).arguments).min(REGISTER_ARGUMENTS);
            let freedom = match meaning {
                _ if class == Class::System => Freedom::PastMarker,
                Meaning::Function if !binary.is_go => Freedom::Any,
                _ => Freedom::Keeping((1 << arguments) - 1),
            };
            describe(symbol, name.clone(), meaning, address, Body::analyse(binary, address, freedom))
        });
        let unresolved = unresolved.into_iter().map(|(symbol, name)| {
            let reason = anyhow!("it is an IFUNC whose implementations are not in this file");
            describe(symbol, name, Meaning::Function, symbol.address, Err(reason))
        });
        found.into_iter().chain(unresolved).collect()
    }

    /// The entry points of MPI, OpenMP and the annotation interfaces. Every binding of MPI passes through C's once.
    fn runtime_calls<'a>(&self, binary: &'a Binary) -> Vec<(&'a Symbol, Name, Meaning)> {
        let (has_mpi, has_openmp) = (mpi_abi(binary).is_some(), binary.find(openmp::SIGN).is_some());
        let customs = self.selection.annotations.iter().enumerate().flat_map(|(index, custom)| {
            custom
                .0
                .iter()
                .map(move |(name, mark)| (may_spell(name), Pattern::anywhere(name), Marker::custom(index, *mark)))
        });
        let customs: Vec<_> = customs.collect();
        let recognise = |symbol: &str| {
            let mpi_call = symbol.strip_prefix("PMPI_").filter(|call| has_mpi && call.contains(char::is_lowercase));
            if let Some(call) = mpi_call {
                let meaning = if call == "Pcontrol" { Meaning::Switch } else { Meaning::Mpi };
                return (!mpi::is_trivial(call)).then(|| (Name::verbatim(&symbol[1..]), meaning));
            }
            let is_named = |pattern: &Pattern| pattern.is(&source_name(symbol, binary.has_fortran));
            let custom = customs.iter().find(|(may_spell, pattern, _)| may_spell(symbol) && is_named(pattern));
            let marker = custom.map(|(.., marker)| *marker).or_else(|| Marker::of_symbol(symbol));
            let meaning = marker
                .map(Meaning::Annotation)
                .or_else(|| openmp::entry_point(symbol).filter(|_| has_openmp).map(Meaning::OpenMp))?;
            Some((source_name(symbol, false), meaning))
        };
        let whole = binary.functions().filter(|symbol| !binary.name(symbol).contains('.'));
        whole
            .filter_map(|symbol| recognise(binary.name(symbol)).map(|(name, meaning)| (symbol, name, meaning)))
            .collect()
    }

    /// The functions that some pattern might match.
    fn candidates<'a>(&self, file: &'a Loaded) -> Vec<(&'a Symbol, Name)> {
        let binary = &*file.binary;
        let patterns = self.selection.include.iter().filter(|pattern| Self::searches(pattern, file));
        let filters: Vec<_> = patterns.map(|pattern| may_spell(pattern.text())).collect();
        binary
            .functions()
            .map(|symbol| (symbol, binary.name(symbol)))
            .filter(|(_, name)| filters.iter().any(|may_spell| may_spell(name)))
            .filter(|(_, name)| stage(name).is_some() && openmp::outlined_from(name).is_none())
            .map(|(symbol, name)| (symbol, source_name(name, binary.has_fortran)))
            .collect()
    }
}

fn stage(symbol: &str) -> Option<u8> {
    if let Part::Stage(stage) = part_of(symbol) { Some(stage) } else { None }
}

fn names_file(pattern: &Pattern, binary: &Binary) -> bool {
    pattern.allows_object(&binary.file_name()) || pattern.allows_object(&binary.path.to_string_lossy())
}

/// The functions between which an IFUNC chooses: those whose address its resolver takes.
fn implementations(binary: &Binary, resolver: &Symbol) -> Vec<u64> {
    let extent = binary.function_around(resolver.address);
    let code = extent.and_then(|extent| instructions(binary, &extent).ok()).unwrap_or_default();
    let is_function = |&address: &u64| binary.function_around(address).is_some_and(|extent| extent.start == address);
    code.iter().filter_map(|instruction| instruction.reference).filter(is_function).collect()
}

/// The interface of an MPI library.
pub fn mpi_abi(binary: &Binary) -> Option<Abi> {
    ["PMPI_Init", "PMPI_Init_thread"].iter().find_map(|name| binary.find(name))?;
    Some(match binary.find("ompi_mpi_comm_world") {
        _ if binary.file_name().starts_with("libmpi_abi") => Abi::Standard,
        Some(_) => Abi::OpenMpi,
        None => Abi::Mpich,
    })
}

/// A launched job waits meanwhile. One that runs should not lose many CPUs.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    const MAX_THREADS: usize = 8;
    const MIN_ITEMS: usize = 256;
    std::thread::scope(|scope| {
        let parts = items.chunks(items.len().div_ceil(MAX_THREADS).max(MIN_ITEMS));
        let threads: Vec<_> = parts.map(|part| scope.spawn(|| part.iter().map(&work).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
