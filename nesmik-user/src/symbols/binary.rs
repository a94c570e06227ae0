//! An ELF file's symbols and code. Addresses are the file's own, before relocation.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache, RelocationTarget, elf,
};

use super::{FrameInfo, debug_file, names};
use crate::arch;

/// The most that we read of one function or table.
pub(super) const MAX_READ_BYTES: u64 = 1 << 30;
/// Symbols may share their text, so a small file could name without end. Real ones stay below 2.
const MAX_NAME_BYTES_PER_FILE_BYTE: u64 = 8;

/// Reads at a position of its own, so that threads can share a file.
pub(super) struct Reader<'a>(&'a File, u64);
pub(super) type Cache<'a> = ReadCache<Reader<'a>>;
pub(super) type Elf<'a> = ElfFile64<'a, Endianness, &'a Cache<'a>>;

pub(super) fn cache(file: &File) -> Cache<'_> {
    ReadCache::new(Reader(file, 0))
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.1 = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(change) => self.1.saturating_add_signed(change),
            SeekFrom::End(change) => self.0.metadata()?.len().saturating_add_signed(change),
        };
        Ok(self.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// An IFUNC: its code picks the implementation at load time.
    Resolver,
    Data,
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub kind: SymbolKind,
    pub is_global: bool,
    name: Range<usize>,
}

struct Segment {
    addresses: Range<u64>,
    offset: u64,
    is_code: bool,
}

pub struct Binary {
    pub path: PathBuf,
    pub file: File,
    /// The file that holds its DWARF, if that is another.
    pub(super) debug_file: Option<File>,
    pub has_fortran: bool,
    pub is_go: bool,
    /// Not a library.
    pub is_program: bool,
    segments: Vec<Segment>,
    /// By address.
    symbols: Vec<Symbol>,
    names: String,
    frames: OnceLock<FrameInfo>,
}

impl Binary {
    /// `path` is the file's name under `root`, where its debug file is looked for.
    pub fn read(file: File, path: &Path, root: &Path) -> Result<Self> {
        let size = file.metadata()?.len();
        let handle = file.try_clone()?;
        let data = cache(&handle);
        let elf = Elf::parse(&data).context("it is not a whole 64-bit ELF file")?;
        ensure!(elf.architecture() == arch::ELF_ARCHITECTURE, "it is built for another processor");
        let segments = elf.segments().filter_map(|segment| {
            let (offset, length) = segment.file_range();
            let end = segment.address().checked_add(length.min(size.checked_sub(offset)?))?;
            Some(Segment { addresses: segment.address()..end, offset, is_code: segment.permissions().executable() })
        });
        let mut binary = Self {
            path: path.into(),
            file,
            debug_file: debug_file::find(&elf, path, root),
            has_fortran: false,
            is_go: elf.section_by_name(".go.buildinfo").is_some(),
            is_program: elf.section_by_name(".interp").is_some() || elf.kind() == object::ObjectKind::Executable,
            segments: segments.collect(),
            symbols: Vec::new(),
            names: String::new(),
            frames: OnceLock::new(),
        };
        binary.add_symbols(&elf, size)?;
        if elf.symbol_table().is_none()
            && let Some(debug_file) = binary.debug_file.as_ref().map(File::try_clone).transpose()?
        {
            binary.add_symbols(&Elf::parse(&cache(&debug_file))?, size + debug_file.metadata()?.len())?;
        }
        let Self { symbols, names, .. } = &mut binary;
        symbols.sort_unstable_by(|a, b| (a.address, &names[a.name.clone()]).cmp(&(b.address, &names[b.name.clone()])));
        symbols.dedup_by(|a, b| a.address == b.address && names[a.name.clone()] == names[b.name.clone()]);
        Ok(binary)
    }

    fn add_symbols(&mut self, elf: &Elf, file_size: u64) -> Result<()> {
        let mut budget = file_size.saturating_mul(MAX_NAME_BYTES_PER_FILE_BYTE);
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let name = symbol.name_bytes().unwrap_or_default();
            budget = budget.checked_sub(name.len() as u64).context("its symbol table is damaged")?;
            let name = String::from_utf8_lossy(name);
            self.has_fortran |= names::betrays_fortran(&name);
            let kind = match symbol.elf_symbol().st_type() {
                _ if symbol.is_undefined() || name.is_empty() => continue,
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                elf::STT_OBJECT if symbol.is_global() => SymbolKind::Data,
                _ => continue,
            };
            let start = self.names.len();
            // `.symtab` spells a versioned symbol `name@VERSION`.
            self.names.push_str(if self.is_go { &name } else { name.split('@').next().unwrap_or_default() });
            let (address, size, is_global) = (symbol.address(), symbol.size(), symbol.is_global());
            self.symbols.push(Symbol { address, size, kind, is_global, name: start..self.names.len() });
        }
        Ok(())
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    pub fn name(&self, symbol: &Symbol) -> &str {
        &self.names[symbol.name.clone()]
    }

    /// By address, so aliases are neighbours.
    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.symbols.iter().filter(|symbol| symbol.kind != SymbolKind::Data)
    }

    pub fn find(&self, name: &str) -> Option<&Symbol> {
        self.symbols.iter().find(|symbol| self.name(symbol) == name)
    }

    /// The names of the function that holds `address`.
    pub fn symbols_around(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address)];
        let start = before.last().map(|symbol| symbol.address);
        let aliases = before.iter().rev().take_while(move |symbol| Some(symbol.address) == start);
        aliases.filter(move |symbol| symbol.kind != SymbolKind::Data && address - symbol.address < symbol.size)
    }

    /// The symbols that start below `address`, nearest first.
    pub fn symbols_before(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        self.symbols[..self.symbols.partition_point(|symbol| symbol.address < address)].iter().rev()
    }

    /// The extent of the function that holds `address`, even if it has no name.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let named = self.symbols_around(address).map(|it| it.address..it.address.saturating_add(it.size)).next();
        named.or_else(|| self.frames().function_around(address))
    }

    /// The extents of all functions, in order and without overlap.
    pub fn extents(&self) -> Vec<Range<u64>> {
        let named = self.functions().map(|it| it.address..it.address.saturating_add(it.size));
        let mut extents: Vec<_> = named.chain(self.frames().functions()).filter(|it| !it.is_empty()).collect();
        extents.sort_by_key(|extent| extent.start);
        extents.dedup_by(|next, kept| next.start < kept.end);
        extents
    }

    pub fn frames(&self) -> &FrameInfo {
        self.frames.get_or_init(|| {
            let data = cache(&self.file);
            let read = || {
                let elf = Elf::parse(&data).ok()?;
                let section = elf.section_by_name(".eh_frame").filter(|it| it.size() <= MAX_READ_BYTES)?;
                Some(FrameInfo::new(section.data().ok()?.to_vec(), section.address()))
            };
            read().unwrap_or_default()
        })
    }

    /// The slots that the loader fills with the addresses of named symbols.
    pub fn imports(&self) -> HashMap<u64, String> {
        let data = cache(&self.file);
        let Ok(elf) = Elf::parse(&data) else { return HashMap::new() };
        let (Some(relocations), Some(table)) = (elf.dynamic_relocations(), elf.dynamic_symbol_table()) else {
            return HashMap::new();
        };
        let named = relocations.filter_map(|(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let name = table.symbol_by_index(index).ok()?.name().ok()?;
            (name.len() <= names::MAX_SYMBOL_BYTES).then(|| (slot, name.to_owned()))
        });
        named.collect()
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    /// What is loaded from the file.
    pub fn image(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().map(|segment| segment.addresses.clone())
    }

    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().filter(|segment| segment.is_code).map(|segment| segment.addresses.clone())
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment(address).is_some_and(|segment| segment.is_code)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segment(address).map(|segment| address - segment.addresses.start + segment.offset)
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let address = segment.addresses.start.checked_add(offset.checked_sub(segment.offset)?)?;
            segment.addresses.contains(&address).then_some(address)
        })
    }

    /// Fills as much of `buffer` as the file has from `offset`, and returns how much that is.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.file.read_at(buffer, offset).unwrap_or(0)
    }

    /// The bytes at `addresses`, or as many of them as the file holds.
    pub fn bytes(&self, addresses: Range<u64>) -> Vec<u8> {
        let Some(segment) = self.segment(addresses.start) else { return Vec::new() };
        let length = addresses.end.min(segment.addresses.end).saturating_sub(addresses.start).min(MAX_READ_BYTES);
        let mut bytes = vec![0; length as usize];
        let offset = addresses.start - segment.addresses.start + segment.offset;
        self.file.read_exact_at(&mut bytes, offset).map_or_else(|_| Vec::new(), |()| bytes)
    }
}
