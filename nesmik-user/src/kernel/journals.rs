//! Reads the page that each CPU is still writing.

use std::os::fd::AsFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use nesmik_common::journal::Journal;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub(super) fn possible_cpus() -> Result<u32> {
    Ok(aya::util::nr_cpus().map_err(|(_, error)| error).context("cannot count the CPUs")? as u32)
}

/// A copy of the start of a page.
#[derive(Clone, Default)]
pub(super) struct Glimpse {
    /// How many bytes its CPU has written before.
    pub start: u64,
    pub words: Vec<u64>,
}

pub(super) struct Journals(NonNull<[Journal]>);

// SAFETY: the mapping is ours alone, and any thread may read and unmap it.
unsafe impl Send for Journals {}

impl Journals {
    pub fn map(ebpf: &Ebpf) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.map("JOURNALS") else { bail!("the eBPF object has no journals") };
        let count = possible_cpus()? as usize;
        let (bytes, access) = (count * size_of::<Journal>(), ProtFlags::READ);
        // SAFETY: a new mapping, at a place of the kernel's choice.
        let start = unsafe { mmap(null_mut(), bytes, access, MapFlags::SHARED, map.fd().as_fd(), 0) }?;
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).context("mapped at 0")?, count)))
    }

    pub fn cpus(&self) -> usize {
        self.0.len()
    }

    /// Copies what a CPU has written from byte `seen` on, unless its page begins later. All before that is in the ring.
    pub fn glimpse(&self, cpu: usize, seen: u64, glimpse: &mut Glimpse) {
        assert!(cpu < self.cpus());
        // SAFETY: the journal is within the mapping. It changes under us, so it is only read as atomic words, which
        // relaxed loads may do in memory that is read-only.
        let (start, used, words) = unsafe {
            let journal = self.0.cast::<Journal>().add(cpu).as_ptr();
            let words = &raw mut (*journal).words;
            (
                AtomicU64::from_ptr(&raw mut (*journal).head.position),
                AtomicU64::from_ptr(&raw mut (*journal).used),
                &*(words as *const [u64] as *const [AtomicU64]),
            )
        };
        let load = |word: &AtomicU64| {
            fence(Ordering::Acquire);
            (word.load(Ordering::Relaxed), fence(Ordering::Acquire)).0
        };
        let (first, used) = (load(start), load(used));
        let known = seen.saturating_sub(first).min(used);
        let new = words.get(known as usize / 8..used as usize / 8).unwrap_or_default();
        glimpse.start = first + known;
        glimpse.words.clear();
        glimpse.words.extend(new.iter().map(|word| word.load(Ordering::Relaxed)));
        if let later = load(start)
            && later != first
        {
            glimpse.start = later;
            glimpse.words.clear();
        }
    }
}

impl Drop for Journals {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.cpus() * size_of::<Journal>()) };
    }
}
