//! Writes a recording so that it can be read whenever we die, and goes on when there is no room.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::chunk::{self, Kind, Place};
use super::timeline::Encoder;
use super::{EXTENSION, Entry, Event, FOLDER, Recording, Sample, Tables};
use crate::model::Nanos;

/// Merging holds one of each node.
const CHUNK_BYTES: usize = 128 << 10;
/// Outdated checkpoints may take this much, or as much as all else in the file.
const STALE_BYTES: u64 = 256 << 10;
/// Disk space that we keep for the totals and the outputs.
const RESERVE_BYTES: u64 = 4 << 20;

pub struct Writer {
    recording: Recording,
    path: PathBuf,
    size: u64,
    max_size: u64,
    /// How much of the file was not timeline when it was last written anew.
    compact_tables: u64,
    /// What the file lacks; `None` once that is too much to keep track of.
    pending: Option<Vec<Entry>>,
    events: Encoder,
    samples: Vec<u8>,
    /// The time of the first of those events and samples.
    events_since: Nanos,
    reserve: Option<File>,
    /// Why the file is not up to date.
    failure: Option<io::Error>,
}

impl Writer {
    pub fn create(output: &Path, host: &str, max_size: Option<u64>) -> Result<Self> {
        let folder = output.join(FOLDER);
        let path = folder.join(format!("{}.{EXTENSION}", host.replace('/', "_")));
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}; choose another with -o", folder.display()))?;
        let file = match File::options().read(true).write(true).create_new(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                bail!("{} holds an earlier recording; choose another folder with -o, or remove it", output.display())
            }
            opened => {
                opened.with_context(|| format!("cannot create {}; choose another folder with -o", path.display()))?
            }
        };
        if let Err(error) = file.write_all_at(&chunk::header(), 0) {
            let _ = std::fs::remove_file(&path);
            return Err(error)
                .with_context(|| format!("cannot write {}; choose another folder with -o", path.display()));
        }
        Ok(Self {
            recording: Recording { tables: Tables::default(), file, timeline: Vec::new() },
            size: chunk::HEADER_BYTES,
            max_size: max_size.unwrap_or(u64::MAX),
            compact_tables: 0,
            pending: Some(Vec::new()),
            events: Encoder::default(),
            samples: Vec::new(),
            events_since: 0,
            reserve: reserve(&folder),
            failure: None,
            path,
        })
    }

    /// Leaves no trace of a run that never began.
    pub fn discard(self) {
        let _ = std::fs::remove_file(&self.path);
        let _ = self.path.ancestors().skip(1).take(2).try_for_each(std::fs::remove_dir);
    }

    pub fn tables(&self) -> &Tables {
        &self.recording.tables
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn state(&mut self) -> &mut super::State {
        &mut self.recording.tables.state
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        self.pending.iter_mut().for_each(|pending| pending.push(entry.clone()));
        self.recording.tables.apply(entry)
    }

    pub fn add_event(&mut self, event: &Event) {
        self.add_timed(event.time, |writer| writer.events.push(event));
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        self.add_timed(sample.time, |writer| sample.encode(&mut writer.samples));
    }

    #[inline]
    fn add_timed(&mut self, time: Nanos, add: impl FnOnce(&mut Self)) {
        if !self.tables().run.has_timeline || self.tables().state.timeline_cut.is_some() {
            return;
        }
        if self.events.bytes.is_empty() && self.samples.is_empty() {
            self.events_since = time;
        }
        add(self);
        if self.events.bytes.len() + self.samples.len() >= CHUNK_BYTES.min((self.max_size / 16) as usize) {
            self.write_events();
        }
    }

    fn write_events(&mut self) {
        let contents = [
            (Kind::Timeline, std::mem::take(&mut self.events).bytes),
            (Kind::Samples, std::mem::take(&mut self.samples)),
        ];
        for (kind, content) in contents.into_iter().filter(|(_, content)| !content.is_empty()) {
            let chunk = chunk::pack(kind, &content);
            // The totals go on, and need some room.
            let fits = self.size + chunk.len() as u64 <= self.max_size - self.max_size / 5;
            match fits.then(|| self.append(&chunk).ok()).flatten() {
                Some(place) => self.recording.timeline.push((kind, place)),
                None => self.state().timeline_cut = Some(self.events_since),
            }
        }
    }

    fn append(&mut self, chunk: &[u8]) -> io::Result<Place> {
        if let Err(error) = self.recording.file.write_all_at(chunk, self.size) {
            let _ = self.recording.file.set_len(self.size);
            return Err(error);
        }
        self.size += chunk.len() as u64;
        Ok(Place { offset: self.size - chunk.len() as u64, length: chunk.len() })
    }

    /// Makes all that was added readable.
    pub fn checkpoint(&mut self) {
        self.write_events();
        let state = Entry::State(self.tables().state.clone());
        let chunks = match self.pending.take() {
            Some(pending) => pack(pending.into_iter().chain([state])),
            None => pack(self.tables().entries()),
        };
        let stale =
            (self.size + chunks.len() as u64 - self.recording.timeline_bytes()).saturating_sub(self.compact_tables);
        let is_over = self.size + chunks.len() as u64 > self.max_size && stale > self.max_size / 20;
        let is_wasteful = is_over || stale > STALE_BYTES.max(self.size / 2);
        let mut written = if is_wasteful && self.compact().is_ok() { Ok(()) } else { self.append(&chunks).map(drop) };
        if written.is_err() && self.reserve.take().is_some() {
            let end = self.tables().state.end;
            let has_timeline = self.tables().run.has_timeline;
            self.state().timeline_cut = self.state().timeline_cut.or(has_timeline.then_some(end));
            written = self.append(&pack(self.tables().entries())).map(drop);
        }
        self.failure = written.err();
        self.pending = self.failure.is_none().then(Vec::new);
    }

    /// Replaces the file by one without outdated checkpoints.
    fn compact(&mut self) -> Result<()> {
        // After a failure too, the next try waits until as much again is stale.
        self.compact_tables = self.size - self.recording.timeline_bytes();
        let new = tempfile::NamedTempFile::new_in(self.path.parent().context("no folder")?)?;
        new.as_file().set_permissions(self.recording.file.metadata()?.permissions())?;
        let tables = [chunk::header(), pack(self.tables().entries())].concat();
        new.as_file().write_all_at(&tables, 0)?;
        let (mut size, mut timeline) = (tables.len() as u64, Vec::new());
        for &(kind, place) in &self.recording.timeline {
            new.as_file().write_all_at(&chunk::read(&self.recording.file, place)?, size)?;
            timeline.push((kind, Place { offset: size, ..place }));
            size += place.length as u64;
        }
        new.as_file().sync_data()?;
        self.recording.file = new.persist(&self.path)?;
        (self.recording.timeline, self.size, self.compact_tables) = (timeline, size, tables.len() as u64);
        Ok(())
    }

    /// Returns the whole recording even if the file has less of it, and then also why.
    pub fn finish(mut self) -> (Recording, Result<()>) {
        self.checkpoint();
        let written = self.failure.map_or(Ok(()), Err);
        (self.recording, written.with_context(|| format!("{} lacks the end of the run", self.path.display())))
    }
}

fn reserve(folder: &Path) -> Option<File> {
    let file = tempfile::tempfile_in(folder).ok()?;
    let space = rustix::fs::fstatvfs(&file).ok()?;
    let bytes = RESERVE_BYTES.min(space.f_bavail.saturating_mul(space.f_frsize) / 2);
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes).ok().map(|()| file)
}

fn pack(entries: impl Iterator<Item = Entry>) -> Vec<u8> {
    let (mut chunks, mut content) = (Vec::new(), Vec::new());
    let mut entries = entries.peekable();
    while let Some(entry) = entries.next() {
        rmp_serde::encode::write(&mut content, &entry).expect("a vector takes any entry");
        if content.len() >= CHUNK_BYTES || entries.peek().is_none() {
            chunks.extend(chunk::pack(Kind::Entries, &std::mem::take(&mut content)));
        }
    }
    chunks
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Process, Region, RegionId};
    use crate::recording::{Node, Run, Step, ThreadId, ThreadSummary};

    /// Writes `seconds` checkpoints, each after one call.
    fn record(output: &Path, seconds: u64, has_timeline: bool) -> PathBuf {
        let mut writer = Writer::create(output, "node", None).unwrap();
        let (thread, region) = (ThreadId(0), RegionId(0));
        writer.add(Entry::Run(Run { started: 1, has_timeline, ..Run::default() })).unwrap();
        writer.add(Entry::Region(region, Region::default())).unwrap();
        writer.add(Entry::Process(Process::default())).unwrap();
        for time in 1..=seconds {
            writer.add_event(&Event { time, thread, step: Step::Enter(region) });
            writer.add(Entry::Thread(thread, ThreadSummary::default())).unwrap();
            writer.add(Entry::Node(thread, 0, Node { calls: time, ..Node::default() })).unwrap();
            writer.state().end = time;
            writer.checkpoint();
        }
        writer.state().is_finished = true;
        let path = writer.path.clone();
        writer.finish().1.unwrap();
        path
    }

    #[test]
    fn days_of_checkpoints_stay_small_and_lose_nothing() {
        for (has_timeline, limit) in [(false, 2 * STALE_BYTES), (true, 4 << 20)] {
            let folder = tempfile::tempdir().unwrap();
            let path = record(folder.path(), 20_000, has_timeline);
            assert!(path.metadata().unwrap().len() < limit);
            let recording = Recording::open(&path).unwrap();
            assert_eq!(recording.tables.threads[&ThreadId(0)].tree[0].calls, 20_000);
            let mut events = Vec::new();
            recording.chunks().for_each(|chunk| chunk.unwrap().1.read(usize::MAX, &mut events));
            assert_eq!(events.len(), if has_timeline { 20_000 } else { 0 });
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_gives_an_error_or_a_true_beginning(at: prop::sample::Index, flip: Option<std::num::NonZeroU8>) {
            let folder = tempfile::tempdir().unwrap();
            let path = record(folder.path(), 8, true);
            let mut bytes = std::fs::read(&path).unwrap();
            let at = at.index(bytes.len());
            match flip {
                Some(bits) => bytes[at] ^= bits.get(),
                None => bytes.truncate(at),
            }
            std::fs::write(&path, bytes).unwrap();
            if let Ok(Recording { tables, .. }) = Recording::open(&path) {
                prop_assert!(!tables.state.is_finished);
                prop_assert_eq!(tables.threads[&ThreadId(0)].tree[0].calls, tables.state.end);
            }
        }
    }
}
