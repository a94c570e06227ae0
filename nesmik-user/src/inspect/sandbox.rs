//! A private copy of a process's memory, in which its functions can be called.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use crate::arch::{Bus, Cpu, Slot};
use crate::plan::{FileId, Files, Layout};
use crate::targets::Memory;

const PAGE: u64 = 4096;
/// Our own memory lies where no process has any: thread-local storage, then the stack, then the heap.
const OWN: u64 = 0xffff_8000_0000_0000;
const THREAD_POINTER: u64 = OWN + (8 << 20);
const STACK_TOP: u64 = OWN + (32 << 20);
const MAX_PAGES: usize = 16 << 10;
/// Some tens of milliseconds, for which a thread waits.
const MAX_STEPS: u64 = 4_000_000;

/// Per file, the names of the slots that the loader fills.
pub type Imports = HashMap<FileId, HashMap<u64, String>>;

pub struct Sandbox<'a> {
    files: &'a Files,
    layout: &'a Layout,
    imports: &'a mut Imports,
    memory: Memory,
    /// Where symbols most likely are.
    library: FileId,
    pages: FxHashMap<u64, Box<[u8; PAGE as usize]>>,
    heap: u64,
    steps: u64,
    /// The addresses and values of the target's data that the last call has loaded, while this is `Some`.
    pub loads: Option<Vec<(u64, u64)>>,
}

impl<'a> Sandbox<'a> {
    pub fn new(
        files: &'a Files,
        layout: &'a Layout,
        imports: &'a mut Imports,
        memory: Memory,
        library: FileId,
    ) -> Self {
        Self {
            files,
            layout,
            imports,
            memory,
            library,
            pages: FxHashMap::default(),
            heap: STACK_TOP,
            steps: 0,
            loads: None,
        }
    }

    pub fn symbol(&self, name: &str) -> Result<u64> {
        self.layout.symbol(self.files, self.library, name).with_context(|| format!("there is no {name}"))
    }

    /// Zeroed.
    pub fn allocate(&mut self, bytes: u64) -> Result<u64> {
        ensure!(bytes < MAX_PAGES as u64 * PAGE, "it allocates too much");
        self.heap += bytes.next_multiple_of(64) + 64;
        Ok(self.heap - bytes.next_multiple_of(64))
    }

    pub fn call(&mut self, name: &str, arguments: &[u64]) -> Result<u64> {
        self.store(THREAD_POINTER, 8, THREAD_POINTER.into())?;
        let mut cpu = Cpu::calling(self.symbol(name)?, arguments, STACK_TOP, THREAD_POINTER, self)?;
        while !cpu.has_returned() {
            self.steps += 1;
            ensure!(self.steps < MAX_STEPS, "{name} takes too long");
            if let Some(slot) = cpu.step(self).with_context(|| format!("in {name}"))? {
                self.import(&mut cpu, slot)?;
            }
        }
        Ok(cpu.result())
    }

    /// The code has gone through a slot, which the loader may not have filled yet, or to a function that we stand in for.
    fn import(&mut self, cpu: &mut Cpu, slot: Slot) -> Result<()> {
        let Some((file, from)) = self.layout.locate(self.files, slot.user) else { return Ok(()) };
        let imports = self.imports.entry(file).or_insert_with(|| self.files[file].binary.imports());
        let Some(name) = imports.get(&slot.address.wrapping_sub(slot.user).wrapping_add(from)).cloned() else {
            return Ok(());
        };
        let [first, second, third] = cpu.arguments();
        let result = match &*name {
            "malloc" => self.allocate(first)?,
            "calloc" => self.allocate(first.saturating_mul(second))?,
            "realloc" => {
                let new = self.allocate(second)?;
                // It may well be shorter.
                let _ = self.copy(new, first, second);
                new
            }
            "memcpy" | "memmove" | "__memcpy_chk" => self.copy(first, second, third).map(|()| first)?,
            "memset" => {
                (0..third).try_for_each(|at| self.store(first.wrapping_add(at), 1, second.into())).map(|()| first)?
            }
            "__tls_get_addr" => {
                THREAD_POINTER.wrapping_add(self.load(first.wrapping_add(8), 8)? as u64).wrapping_add(PAGE)
            }
            "pthread_self" | "__errno_location" => THREAD_POINTER + 64,
            _ if name == "free" || name.starts_with("pthread_") => 0,
            _ => {
                let target = self.layout.locate(self.files, cpu.next());
                let is_bound = target
                    .is_some_and(|(to, at)| to != file || self.files[to].binary.symbols_around(at).next().is_some());
                return if is_bound { Ok(()) } else { self.symbol(&name).map(|address| cpu.jump(address)) };
            }
        };
        cpu.return_with(result, self)
    }

    fn copy(&mut self, to: u64, from: u64, bytes: u64) -> Result<()> {
        ensure!(bytes < MAX_PAGES as u64 * PAGE, "it copies too much");
        let mut buffer = vec![0; bytes as usize];
        self.access(from, &mut buffer, |page, part| part.copy_from_slice(page))?;
        self.access(to, &mut buffer, |page, part| page.copy_from_slice(part))
    }

    fn page(&mut self, start: u64) -> Result<&mut [u8; PAGE as usize]> {
        ensure!(self.pages.len() < MAX_PAGES, "it touches too much memory");
        let vacant = match self.pages.entry(start) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let mut page = Box::new([0; PAGE as usize]);
        // In memory, code has our breakpoints.
        let is_read = match self.layout.code.iter().find(|placed| placed.addresses.contains(&start)) {
            Some(placed) => {
                self.files[placed.file].binary.read_at(placed.offset + (start - placed.addresses.start), &mut *page) > 0
            }
            None => start >= OWN || self.memory.read(start, &mut *page) > 0,
        };
        if !is_read {
            bail!("there is no memory at {start:#x}");
        }
        Ok(vacant.insert(page))
    }

    fn access(
        &mut self,
        mut address: u64,
        mut buffer: &mut [u8],
        transfer: impl Fn(&mut [u8], &mut [u8]),
    ) -> Result<()> {
        while !buffer.is_empty() {
            let offset = (address % PAGE) as usize;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PAGE as usize - offset));
            transfer(&mut self.page(address - offset as u64)?[offset..offset + part.len()], part);
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Ok(())
    }
}

impl Bus for Sandbox<'_> {
    fn load(&mut self, address: u64, bytes: usize) -> Result<u128> {
        let mut value = [0; 16];
        self.access(address, value.get_mut(..bytes).context("an operand is too wide")?, |page, part| {
            part.copy_from_slice(page)
        })?;
        let value = u128::from_le_bytes(value);
        self.loads
            .iter_mut()
            .filter(|_| address < OWN && bytes <= 8)
            .for_each(|loads| loads.push((address, value as u64)));
        Ok(value)
    }

    fn store(&mut self, address: u64, bytes: usize, value: u128) -> Result<()> {
        let mut value = value.to_le_bytes();
        self.access(address, value.get_mut(..bytes).context("an operand is too wide")?, |page, part| {
            page.copy_from_slice(part)
        })
    }
}
