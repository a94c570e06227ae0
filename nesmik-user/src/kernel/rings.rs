//! Gathers the records, each once, from the rings and the journals.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, PerCpuArray, RingBuf};
use nesmik_common::record::{Kind, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::journals::{Glimpse, Journals};
use super::maps::{take, total};
use crate::model::Nanos;

/// Holds a quarter of a second of one thread that does nothing but hit probes.
pub(super) const RING_BYTES: u32 = 16 << 20;

pub struct Rings {
    /// Each with the time of its last record.
    rings: Vec<(RingBuf<MapData>, Nanos)>,
    journals: Journals,
    /// By CPU.
    cursors: Vec<Cursor>,
    glimpses: Vec<Glimpse>,
    lost: PerCpuArray<MapData, u64>,
}

/// How far we have read what a CPU has written.
#[derive(Clone, Copy, Default)]
struct Cursor {
    bytes: u64,
    time: Nanos,
}

impl Cursor {
    /// Takes what is new in a part that begins at byte `start`. Returns false if an earlier part is missing.
    fn read(&mut self, start: u64, part: &[u8], batch: &mut Batch) -> bool {
        let Some(known) = self.bytes.checked_sub(start) else { return false };
        let new = part.get(known as usize..).unwrap_or_default();
        self.bytes += new.len() as u64;
        self.time = batch.extend(new).unwrap_or(self.time);
        true
    }
}

impl Rings {
    pub(super) fn take(ebpf: &mut Ebpf, count: u32) -> Result<Self> {
        let rings = (0..count).map(|index| Ok((take(ebpf, &format!("RING{index}"))?, 0))).collect::<Result<_>>()?;
        let journals = Journals::map(ebpf)?;
        let (cursors, glimpses) = (vec![Cursor::default(); journals.cpus()], vec![Glimpse::default(); journals.cpus()]);
        Ok(Self { rings, journals, cursors, glimpses, lost: take(ebpf, "LOST_EVENTS")? })
    }

    pub fn lost(&self) -> u64 {
        total(&self.lost)
    }

    /// A thread's records are in order once sorted by time. Returns the time up to which none is still hidden: a thread that is
    /// preempted in the middle of writing to a ring holds up all behind it.
    pub fn drain(&mut self, batch: &mut Batch) -> Nanos {
        // First, so that the pages before them are in the rings.
        for (cpu, (cursor, glimpse)) in self.cursors.iter().zip(&mut self.glimpses).enumerate() {
            self.journals.glimpse(cpu, cursor.bytes, glimpse);
        }
        let mut seen_until = Nanos::MAX;
        for (ring, last) in &mut self.rings {
            let mut read_item = |ring: &mut RingBuf<MapData>| {
                let item = ring.next()?;
                *last = read(&item, &mut self.cursors, batch).unwrap_or(*last);
                Some(item.len())
            };
            // A quick writer must not keep us from the other rings.
            let mut bytes = 0;
            while bytes < RING_BYTES as usize
                && let Some(more) = read_item(ring)
            {
                bytes += more;
            }
            if poll(&mut [PollFd::new(ring, PollFlags::IN)], Some(&Timespec::default())) != Ok(0) {
                // It may have had its first item just now.
                read_item(ring);
                seen_until = seen_until.min(*last);
            }
        }
        for (cursor, glimpse) in self.cursors.iter_mut().zip(&self.glimpses) {
            if !cursor.read(glimpse.start, bytemuck::cast_slice(&glimpse.words), batch) {
                seen_until = seen_until.min(cursor.time);
            }
        }
        seen_until
    }
}

/// A ring's item is a page or a record. Returns the time of its last record.
fn read(item: &[u8], cursors: &mut [Cursor], batch: &mut Batch) -> Option<Nanos> {
    let (head, page) = Record::split(item)?;
    if head.kind != Kind::Page as u8 {
        return batch.extend(item);
    }
    let cursor = cursors.get_mut(head.region as usize)?;
    cursor.read(head.position, page, batch).then_some(cursor.time)
}

/// Records, each with its pieces.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// The time, start and length of each.
    pub index: Vec<(Nanos, u32, u32)>,
}

impl Batch {
    /// Adds records that are padded to words, and returns the time of the last.
    fn extend(&mut self, records: &[u8]) -> Option<Nanos> {
        let (mut start, mut last) = (self.bytes.len(), None);
        self.bytes.extend_from_slice(records);
        while let Some((record, _)) = self.bytes.get(start..).and_then(Record::split) {
            let length = size_of::<Record>() + usize::from(record.length);
            self.index.push((record.time, start as u32, length as u32));
            (start, last) = (start + length.next_multiple_of(8), Some(record.time));
        }
        last
    }

    /// Takes out the first records of the index, so many at a time.
    pub fn take(&mut self, count: usize, at_once: usize) -> impl Iterator<Item = Vec<u8>> {
        let (mut entries, bytes) = (self.index.drain(..count), &self.bytes);
        std::iter::from_fn(move || {
            let mut taken = Vec::with_capacity(entries.len().min(at_once) * size_of::<Record>());
            entries
                .by_ref()
                .take(at_once)
                .for_each(|(_, start, length)| taken.extend_from_slice(&bytes[start as usize..][..length as usize]));
            Some(taken).filter(|taken| !taken.is_empty())
        })
    }

    /// Frees the room of what was taken.
    pub fn shrink(&mut self) {
        let first = self.index.iter().map(|&(_, start, _)| start).min().unwrap_or(self.bytes.len() as u32);
        self.bytes.drain(..first as usize);
        self.index.iter_mut().for_each(|(_, start, _)| *start -= first);
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn glimpses_and_pages_give_each_record_once(steps in prop::collection::vec((0..30u16, any::<[bool; 2]>()), 0..60)) {
            let (mut cursors, mut batch) = ([Cursor::default()], Batch::default());
            let (mut start, mut page, mut written) = (0, Vec::new(), Vec::new());
            for (time, (length, [is_glimpsed, is_turned])) in (0..).zip(steps.into_iter().chain([(0, [true; 2])])) {
                let record = [bytemuck::bytes_of(&Record { time, length, ..Record::zeroed() }), &vec![7; length.into()]].concat();
                page.extend(&record);
                page.resize(page.len().next_multiple_of(8), 0xff);
                written.extend(record);
                prop_assert!(!cursors[0].read(start + page.len() as u64, &[], &mut batch), "a gap went unnoticed");
                if is_glimpsed {
                    prop_assert!(cursors[0].read(start, &page, &mut batch));
                }
                if is_turned {
                    let head = Record { position: start, kind: Kind::Page as u8, ..Record::zeroed() };
                    prop_assert_eq!(read(&[bytemuck::bytes_of(&head), &page].concat(), &mut cursors, &mut batch), Some(time));
                    start += std::mem::take(&mut page).len() as u64;
                }
            }
            prop_assert_eq!(batch.take(batch.index.len(), 5).flatten().collect::<Vec<_>>(), written);
        }
    }
}
