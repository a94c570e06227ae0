//! Picks the functions of a file that are to be regions.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, anyhow};

use super::body::{Body, Freedom, instructions};
use super::objects::{Class, Loaded};
use crate::model::{Name, Pattern, RegionKind, Selection};
use crate::symbols::{Binary, Part, Symbol, SymbolKind, may_spell, part_of, source_name};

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

/// One piece of code of a selected function.
pub struct Chosen {
    pub name: Name,
    pub kind: RegionKind,
    pub address: u64,
    /// The names by which other files may call it.
    pub exports: Vec<String>,
    /// See [`Part::Stage`].
    pub stage: u8,
    /// Or why it cannot be probed.
    pub body: Result<Body>,
}

#[derive(Clone)]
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
        wanted && !self.excludes(file, name)
    }

    /// Whether some pattern matches the name, in whatever file.
    pub fn names(&self, name: &Name) -> bool {
        self.selection.include.iter().any(|pattern| pattern.matches(name))
    }

    fn excludes(&self, file: &Loaded, name: &Name) -> bool {
        self.selection.exclude.iter().any(|pattern| pattern.matches(name) && names_file(pattern, &file.binary))
    }

    /// By address. Aliases come once, under the name that users are most likely to know.
    pub fn choose(&mut self, file: &Loaded) -> Vec<Chosen> {
        let binary = &*file.binary;
        let mut picks: BTreeMap<u64, (Name, RegionKind, &Symbol)> = BTreeMap::new();
        for (symbol, name) in mpi_calls(binary) {
            let name = Name::verbatim(name);
            // MPI calls need not be asked for, but a pattern that names one has found something.
            for (pattern, matched) in self.selection.include.iter().zip(&mut self.matched) {
                *matched |= pattern.matches(&name);
            }
            if !self.excludes(file, &name) {
                picks.entry(symbol.address).or_insert((name, RegionKind::Mpi, symbol));
            }
        }

        let mut candidates = self.candidates(file);
        for pattern in self.selection.include.iter().filter(|pattern| pattern.has_wildcard()) {
            if candidates.iter().any(|(_, name)| pattern.is(name)) {
                self.literal.insert(pattern.text().into());
            }
        }
        candidates.retain(|(_, name)| self.wants(file, name));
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
                picks.entry(address).or_insert_with(|| (name.clone(), RegionKind::Function, symbol));
            }
        }

        let describe = |symbol: &Symbol, name, kind, address, body| {
            let aliases = || binary.symbols_around(symbol.address);
            let exports = aliases().filter(|it| it.is_global).map(|it| binary.name(it).to_owned()).collect();
            let stage = aliases().filter_map(|it| stage(binary.name(it))).max().unwrap_or(0);
            Chosen { name, kind, address, exports, stage, body }
        };
        let freedom = if file.class == Class::System { Freedom::PastMarker } else { Freedom::Keeping(0) };
        let found = picks.into_iter().map(|(address, (name, kind, symbol))| {
            describe(symbol, name, kind, address, Body::analyse(binary, address, freedom))
        });
        let unresolved = unresolved.into_iter().map(|(symbol, name)| {
            let reason = anyhow!("it is an IFUNC whose implementations are not in this file");
            describe(symbol, name, RegionKind::Function, symbol.address, Err(reason))
        });
        found.chain(unresolved).collect()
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
            .filter(|(_, name)| stage(name).is_some())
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

pub fn is_mpi_library(binary: &Binary) -> bool {
    ["PMPI_Init", "PMPI_Init_thread"].iter().any(|name| binary.find(name).is_some())
}

/// The C entry points of an MPI library. Every language binding passes through them once.
fn mpi_calls(binary: &Binary) -> impl Iterator<Item = (&Symbol, &str)> {
    // Not communication, and either called very often or added by the bindings. TALP leaves them out too.
    let is_trivial = |call: &str| {
        ["Wtime", "Wtick", "Pcontrol", "Aint_add", "Aint_diff"].contains(&call)
            || call.starts_with("T_")
            || ["_c2f", "_f2c", "_c2f08", "_f082c", "_f2f08", "_f082f", "_toint", "_fromint", "_f", "_f08"]
                .iter()
                .any(|suffix| call.ends_with(suffix))
    };
    let functions = is_mpi_library(binary).then(|| binary.functions()).into_iter().flatten();
    functions.filter_map(move |symbol| {
        let name = binary.name(symbol);
        let call = name.strip_prefix("PMPI_")?;
        let is_c = call.contains(|it: char| it.is_ascii_lowercase()) && !call.contains('.');
        (is_c && !is_trivial(call)).then(|| (symbol, &name[1..]))
    })
}
