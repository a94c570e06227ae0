//! What DWARF adds to the symbols: where functions are defined, and which were inlined.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, NativeEndian, UnitRef, constants as dw};
use object::{Object, ObjectSection};

use super::binary::{Elf, cache};
use super::{Binary, source_name};
use crate::model::{Name, Source};

/// zlib cannot shrink data further than this, and no real DWARF comes near it with zstd.
const MAX_COMPRESSION_RATIO: u64 = 1032;
/// How many references and scopes we follow from one entry; they could form a circle.
const MAX_HOPS: usize = 32;

type Slice<'a> = EndianSlice<'a, NativeEndian>;
/// An entry's offset in `.debug_info`.
type EntryId = usize;

pub struct InlinedFunction {
    pub name: Name,
    pub source: Option<Source>,
}

impl InlinedFunction {
    /// Why one without code of its own is not measured.
    pub const REASON: &str = "it is inlined wherever it is called";
}

#[derive(Default)]
pub struct DebugInfo {
    /// By the address at which a function's code starts.
    pub sources: HashMap<u64, Source>,
    /// The functions of which some copy lies inside another function.
    pub inlined: Vec<InlinedFunction>,
}

/// A function, or a scope that may hold one.
#[derive(Default)]
struct Entry<'a> {
    name: Option<Slice<'a>>,
    symbol: Option<Slice<'a>>,
    file: Option<Rc<str>>,
    line: Option<u32>,
    /// The declaration or abstract instance that tells what this entry leaves out.
    origin: Option<EntryId>,
    scope: Option<EntryId>,
    is_fortran: bool,
}

#[derive(Default)]
struct Index<'a> {
    entries: HashMap<EntryId, Entry<'a>>,
    starts: Vec<(u64, EntryId)>,
    inlined: BTreeSet<EntryId>,
    /// Of the functions that a compiler has made, which are declared nowhere.
    first_lines: HashMap<u64, Source>,
}

impl DebugInfo {
    pub fn read(binary: &Binary) -> Result<Self> {
        Self::parse(binary).with_context(|| format!("cannot read the debug information of {}", binary.path.display()))
    }

    fn parse(binary: &Binary) -> Result<Self> {
        let data = cache(binary.debug_file.as_ref().unwrap_or(&binary.file));
        let elf = Elf::parse(&data)?;
        let sections = gimli::DwarfSections::load(|id| -> Result<Cow<[u8]>> {
            let wanted = !matches!(id.name(), ".debug_loc" | ".debug_loclists" | ".debug_macro" | ".debug_types");
            let Some(section) = elf.section_by_name(id.name()).filter(|_| wanted) else { return Ok(Cow::default()) };
            let packed = section.compressed_data()?;
            let plausible = packed.uncompressed_size / MAX_COMPRESSION_RATIO <= packed.data.len() as u64;
            ensure!(plausible, "{} claims an impossible size", id.name());
            Ok(packed.decompress()?)
        })?;
        let dwarf = sections.borrow(|section| EndianSlice::new(section, NativeEndian));
        let mut index = Index::default();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            index.add_unit(dwarf.unit(header)?.unit_ref(&dwarf))?;
        }
        Ok(index.finish(binary))
    }
}

impl<'a> Index<'a> {
    fn add_unit(&mut self, unit: UnitRef<'_, Slice<'a>>) -> gimli::Result<()> {
        let mut files: HashMap<u64, Option<Rc<str>>> = HashMap::new();
        let mut scopes: Vec<(isize, EntryId)> = Vec::new();
        let mut is_fortran = false;
        let mut undeclared = BTreeSet::new();
        let mut cursor = unit.entries();
        while let Some(die) = cursor.next_dfs()? {
            scopes.truncate(scopes.partition_point(|(depth, _)| *depth < die.depth()));
            let scope = scopes.last().map(|(_, id)| *id);
            match die.tag() {
                dw::DW_TAG_compile_unit => {
                    let language = die.attr_value(dw::DW_AT_language);
                    is_fortran =
                        matches!(language, Some(AttributeValue::Language(it)) if it.to_string().contains("Fortran"));
                }
                dw::DW_TAG_inlined_subroutine => self.inlined.extend(origin(unit, die)),
                dw::DW_TAG_subprogram
                | dw::DW_TAG_namespace
                | dw::DW_TAG_module
                | dw::DW_TAG_class_type
                | dw::DW_TAG_structure_type
                | dw::DW_TAG_union_type => {
                    let id = die.offset().to_unit_section_offset(&unit.header).0;
                    let text = |name| unit.attr_string(die.attr_value(name)?).ok();
                    let number = |name| die.attr(name)?.udata_value();
                    let file = number(dw::DW_AT_decl_file).filter(|_| die.tag() == dw::DW_TAG_subprogram);
                    let entry = Entry {
                        name: text(dw::DW_AT_name),
                        symbol: text(dw::DW_AT_linkage_name).or_else(|| text(dw::DW_AT_MIPS_linkage_name)),
                        file: file.and_then(|file| files.entry(file).or_insert_with(|| file_path(unit, file)).clone()),
                        line: number(dw::DW_AT_decl_line).map(|line| line as u32),
                        origin: origin(unit, die),
                        scope,
                        is_fortran,
                    };
                    let is_declared = entry.line.is_some() || entry.origin.is_some();
                    self.entries.insert(id, entry);
                    scopes.push((die.depth(), id));
                    let mut ranges = unit.die_ranges(die)?;
                    // The hot and the cold part; either may come first.
                    for _ in 0..2 {
                        let start = ranges.next()?.map(|range| range.begin);
                        self.starts.extend(start.map(|start| (start, id)));
                        undeclared.extend(start.filter(|_| !is_declared));
                    }
                }
                _ => {}
            }
        }
        let Some(mut rows) = unit.line_program.clone().filter(|_| !undeclared.is_empty()).map(|it| it.rows()) else {
            return Ok(());
        };
        while let Some((_, row)) = rows.next_row()? {
            if !row.end_sequence()
                && undeclared.remove(&row.address())
                && let Some((file, line)) = file_path(unit, row.file_index()).zip(row.line())
            {
                self.first_lines.insert(row.address(), Source { file: file.to_string(), line: line.get() as u32 });
            }
        }
        Ok(())
    }

    /// The entry and those that it refers to, ending with the declaration.
    fn chain(&self, id: EntryId) -> impl Iterator<Item = &Entry<'a>> {
        std::iter::successors(self.entries.get(&id), |entry| self.entries.get(&entry.origin?)).take(MAX_HOPS)
    }

    fn source(&self, id: EntryId) -> Option<Source> {
        let file = self.chain(id).find_map(|entry| entry.file.as_deref())?;
        Some(Source { file: file.into(), line: self.chain(id).find_map(|entry| entry.line)? })
    }

    fn name(&self, id: EntryId, has_fortran: bool) -> Option<Name> {
        if let Some(symbol) = self.chain(id).find_map(|entry| entry.symbol) {
            return Some(source_name(&symbol.to_string_lossy(), has_fortran));
        }
        let declaration = self.chain(id).last().filter(|entry| entry.name.is_some())?;
        let scopes = std::iter::successors(Some(declaration), |entry| self.chain(entry.scope?).last()).take(MAX_HOPS);
        let mut words: Vec<_> =
            scopes.map(|it| it.name.map_or("(anonymous namespace)".into(), |name| name.to_string_lossy())).collect();
        words.reverse();
        Some(Name { any_case: declaration.is_fortran, ..Name::verbatim(&words.join("::")) })
    }

    fn finish(self, binary: &Binary) -> DebugInfo {
        let describe = |id| Some(InlinedFunction { name: self.name(id, binary.has_fortran)?, source: self.source(id) });
        DebugInfo {
            sources: self
                .starts
                .iter()
                .filter_map(|&(address, id)| {
                    Some((address, self.source(id).or_else(|| self.first_lines.get(&address).cloned())?))
                })
                .collect(),
            inlined: self.inlined.iter().copied().filter_map(describe).collect(),
        }
    }
}

fn origin<'a>(unit: UnitRef<'_, Slice<'a>>, die: &DebuggingInformationEntry<Slice<'a>>) -> Option<EntryId> {
    match die.attr_value(dw::DW_AT_abstract_origin).or_else(|| die.attr_value(dw::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) if offset.is_in_bounds(&unit.header) => {
            Some(offset.to_unit_section_offset(&unit.header).0)
        }
        AttributeValue::DebugInfoRef(offset) => Some(offset.0),
        _ => None,
    }
}

fn file_path(unit: UnitRef<'_, Slice>, index: u64) -> Option<Rc<str>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let path: PathBuf = parts.into_iter().flatten().map(|part| part.to_string_lossy().into_owned()).collect();
    Some(path.components().collect::<PathBuf>().to_string_lossy().into())
}
