//! Reads what a probe has copied from a call.

use nesmik_common::capture::{Capture, HEAD_BYTES, READS};

#[derive(Default)]
pub struct Captured {
    sections: [Vec<u8>; 1 + 2 * READS],
    pub capture: Capture,
}

impl Captured {
    /// Keeps the memory, as a thread needs it for call after call.
    pub fn clear(&mut self) {
        self.sections.iter_mut().for_each(Vec::clear);
    }

    pub fn add(&mut self, mut pieces: &[u8]) {
        while let Some((&[section, _, low, high], rest)) = pieces.split_first_chunk::<HEAD_BYTES>()
            && let Some((bytes, rest)) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())
        {
            self.sections
                .get_mut(usize::from(section))
                .into_iter()
                .for_each(|section| section.extend_from_slice(bytes));
            pieces = rest;
        }
    }

    /// The pieces for a section, as a probe would write them.
    pub fn pieces(section: u8, bytes: &[u8]) -> impl Iterator<Item = u8> {
        let piece = move |part: &[u8]| [&[section, 0][..], &(part.len() as u16).to_le_bytes(), part].concat();
        bytes.chunks(u16::MAX.into()).flat_map(piece)
    }

    pub fn has_arguments(&self) -> bool {
        !self.sections[0].is_empty()
    }

    /// Argument 0 holds a topology's numbers of neighbours.
    pub fn argument(&self, number: u8) -> u64 {
        self.sections[0].as_chunks().0.get(usize::from(number)).map_or(0, |&bytes| u64::from_ne_bytes(bytes))
    }

    pub fn int(&self, number: u8) -> i32 {
        self.argument(number) as i32
    }

    /// What was read through an argument, on entry or on exit.
    pub fn memory(&self, number: u8) -> &[u8] {
        let reads = [self.capture.on_entry, self.capture.on_exit];
        let index = reads.as_flattened().iter().position(|read| read.argument == number && number != 0);
        index.map_or(&[], |index| &self.sections[1 + index])
    }

    pub fn result(&self) -> Option<u64> {
        self.sections[1 + READS].first_chunk().map(|&bytes| u64::from_ne_bytes(bytes))
    }

    /// The element at `index` of an array of numbers that have `size` bytes: 4 or 8.
    pub fn number(&self, argument: u8, size: u32, index: usize) -> Option<u64> {
        match size {
            4 => self.memory(argument).as_chunks().0.get(index).map(|&bytes| u32::from_ne_bytes(bytes).into()),
            _ => self.memory(argument).as_chunks().0.get(index).map(|&bytes| u64::from_ne_bytes(bytes)),
        }
    }
}
