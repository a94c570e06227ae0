//! Finds all that could lead to a function: calls, jumps, pointers, relocations and exports alike.
//!
//! Nothing is decoded, so bytes that only look like its address count too. That costs a check, and never a result.

use rustc_hash::FxHashMap;

use crate::arch;
use crate::symbols::Binary;

/// Threads may be waiting meanwhile. This much takes about a tenth of a second.
const MAX_IMAGE_BYTES: u64 = 32 << 20;
const MAX_MENTIONS: usize = 64;
const NO_CALL: u64 = u64::MAX;

/// By function: where the bytes end that name it. For a call, that is its return address.
#[derive(Default)]
pub struct Mentions(FxHashMap<u64, Vec<u64>>);

impl Mentions {
    pub fn find(binary: &Binary, functions: impl Iterator<Item = u64>) -> Self {
        let size = binary.image().fold(0, |sum: u64, part| sum.saturating_add(part.end - part.start));
        if size > MAX_IMAGE_BYTES || binary.image().any(|part| part.end > u32::MAX.into()) {
            return Self::default();
        }
        let mut found: FxHashMap<u64, Vec<u64>> = functions.map(|start| (start, Vec::new())).collect();
        let span = found.keys().copied().min().unwrap_or(1)..=found.keys().copied().max().unwrap_or(0);
        let mut take = |target, end| {
            if span.contains(&target)
                && let Some(ends) = found.get_mut(&target).filter(|ends| ends.len() <= MAX_MENTIONS)
            {
                ends.push(end);
            }
        };
        // If so, each whole address is in a table for the loader, or aligned.
        let is_movable = binary.image().any(|part| part.start == 0);
        for part in binary.image() {
            let bytes = binary.bytes(part.clone());
            if bytes.len() as u64 != part.end - part.start {
                return Self::default();
            }
            if is_movable {
                let aligned = bytes.get(part.start.wrapping_neg() as usize % 8..).unwrap_or_default();
                aligned.as_chunks().0.iter().for_each(|&word| take(u64::from_ne_bytes(word), NO_CALL));
            } else {
                bytes.array_windows().for_each(|&word| take(u32::from_ne_bytes(word).into(), NO_CALL));
            }
            if binary.is_code(part.start) {
                arch::distances(&bytes, part.start, &mut take);
            }
        }
        found.retain(|_, ends| ends.len() <= MAX_MENTIONS);
        Self(found)
    }

    /// `None` if they are not all known.
    pub fn of(&self, function: u64) -> Option<&[u64]> {
        self.0.get(&function).map(Vec::as_slice)
    }
}
