//! Text with holes that are filled later, in bounded memory. A state's record stands at its start, but has its end.
//!
//! Most holes are filled while their text is still in memory. Text behind one that stays open for longer goes to a
//! scratch file, and from there to the output at the end.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

/// How much text waits for its holes, and how much of it leaves at a time.
const WINDOW_BYTES: usize = 8 << 20;
const BATCH_BYTES: usize = 256 << 10;

pub type Hole = u64;

#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    /// Where each hole is in `text`, and where its filling is in `fillings`.
    holes: Vec<(u32, Option<(u32, u32)>)>,
    fillings: Vec<u8>,
    first_hole: Hole,
}

pub struct Spool<'a> {
    output: &'a mut dyn Write,
    scratch: BufWriter<File>,
    scratch_bytes: u64,
    /// The holes in the scratch file, with where they are and their fillings.
    late: Vec<(Hole, u64, Vec<u8>)>,
    waiting: VecDeque<Batch>,
    current: Batch,
    joined: Vec<u8>,
}

impl<'a> Spool<'a> {
    pub fn new(output: &'a mut dyn Write, scratch: File) -> Self {
        let (scratch_bytes, late, waiting, current, joined) = Default::default();
        Self { output, scratch: BufWriter::new(scratch), scratch_bytes, late, waiting, current, joined }
    }

    pub fn text(&mut self) -> &mut Vec<u8> {
        &mut self.current.text
    }

    pub fn hole(&mut self) -> Hole {
        self.current.holes.push((self.current.text.len() as u32, None));
        self.current.first_hole + self.current.holes.len() as Hole - 1
    }

    pub fn fill(&mut self, hole: Hole, write: impl FnOnce(&mut Vec<u8>)) {
        match std::iter::once(&mut self.current)
            .chain(self.waiting.iter_mut().rev())
            .find(|batch| batch.first_hole <= hole)
        {
            Some(batch) => {
                let start = batch.fillings.len() as u32;
                write(&mut batch.fillings);
                batch.holes[(hole - batch.first_hole) as usize].1 = Some((start, batch.fillings.len() as u32));
            }
            None => {
                let index = self.late.partition_point(|&(other, ..)| other < hole);
                write(&mut self.late[index].2);
            }
        }
    }

    /// Call between records.
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.current.text.len() + self.current.holes.len() < BATCH_BYTES {
            return Ok(());
        }
        self.end_batch();
        let is_due = |waiting: &VecDeque<Batch>| {
            waiting.len() > WINDOW_BYTES / BATCH_BYTES
                || waiting.front().is_some_and(|it| it.holes.iter().all(|(_, filling)| filling.is_some()))
        };
        while is_due(&self.waiting) {
            self.pass_on()?;
        }
        Ok(())
    }

    fn end_batch(&mut self) {
        let next = Batch { first_hole: self.current.first_hole + self.current.holes.len() as Hole, ..Batch::default() };
        self.waiting.push_back(std::mem::replace(&mut self.current, next));
    }

    fn pass_on(&mut self) -> io::Result<()> {
        let Some(batch) = self.waiting.pop_front() else { return Ok(()) };
        self.joined.clear();
        let mut done = 0;
        for (hole, &(at, filling)) in (batch.first_hole..).zip(&batch.holes) {
            self.joined.extend_from_slice(&batch.text[std::mem::replace(&mut done, at as usize)..at as usize]);
            match filling {
                Some((start, end)) => self.joined.extend_from_slice(&batch.fillings[start as usize..end as usize]),
                None => self.late.push((hole, self.scratch_bytes + self.joined.len() as u64, Vec::new())),
            }
        }
        self.joined.extend_from_slice(&batch.text[done..]);
        if self.late.is_empty() {
            return self.output.write_all(&self.joined);
        }
        self.scratch_bytes += self.joined.len() as u64;
        self.scratch.write_all(&self.joined)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_batch();
        while !self.waiting.is_empty() {
            self.pass_on()?;
        }
        let mut scratch = BufReader::with_capacity(BATCH_BYTES, self.scratch.into_inner()?);
        scratch.rewind()?;
        let mut done = 0;
        for (_, at, filling) in self.late.into_iter().chain([(0, self.scratch_bytes, Vec::new())]) {
            io::copy(&mut scratch.by_ref().take(at - std::mem::replace(&mut done, at)), self.output)?;
            self.output.write_all(&filling)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..crate::seeded() })]

        #[test]
        fn fillings_land_in_their_holes_however_late(steps in prop::collection::vec((0..2_000_000usize, 0..30usize), 1..30)) {
            let (mut output, mut expected, mut open) = (Vec::new(), Vec::new(), Vec::new());
            let mut spool = Spool::new(&mut output, tempfile::tempfile().unwrap());
            for (index, &(bytes, delay)) in steps.iter().enumerate() {
                open.push((spool.hole(), index, index + delay));
                spool.text().extend(std::iter::repeat_n(b'.', bytes));
                expected.extend([index as u8].into_iter().chain(std::iter::repeat_n(b'.', bytes)));
                spool.make_room().unwrap();
                let due = open.extract_if(.., |&mut (.., due)| due == index || index + 1 == steps.len());
                due.for_each(|(hole, own, _)| spool.fill(hole, |text| text.push(own as u8)));
            }
            spool.finish().unwrap();
            prop_assert!(output == expected);
        }
    }
}
