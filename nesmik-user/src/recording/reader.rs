use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::chunk::{self, Kind, Place};
use super::{Decoder, EXTENSION, Entry, FOLDER, Sample, Tables};
use crate::model::printable;
use crate::symbols::open_regular;

/// How far apart the wall clocks of one run's nodes may be.
const MAX_SKEW: u64 = 10_000_000_000;

pub struct Recording {
    pub tables: Tables,
    pub(super) file: File,
    /// The chunks of events and of samples.
    pub(super) timeline: Vec<(Kind, Place)>,
}

impl Recording {
    /// The recordings of all nodes in an output folder.
    pub fn open_all(output: &Path) -> Result<Vec<Self>> {
        let folder = output.join(FOLDER);
        let advice = || format!("{} holds no recording; name the output folder of a run", output.display());
        let paths: Vec<_> =
            std::fs::read_dir(&folder).with_context(advice)?.map_ok(|entry| entry.path()).try_collect()?;
        let paths = paths.into_iter().filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).sorted();
        let open =
            |path: std::path::PathBuf| Self::open(&path).with_context(|| format!("cannot read {}", path.display()));
        // Each stays open.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let (recordings, failures): (Vec<Self>, Vec<_>) = paths.map(open).partition_result();
        // One node's damage must not cost the others.
        for error in failures {
            if recordings.is_empty() {
                return Err(error);
            }
            crate::progress::warn(format_args!("{error:#}; the results lack that node"));
        }
        ensure!(!recordings.is_empty(), advice());
        ensure_one_run(&recordings)
            .with_context(|| format!("{} holds several runs; give each a folder of its own", folder.display()))?;
        Ok(recordings)
    }

    /// Reads up to the first damage. What comes of that is marked as unfinished.
    pub fn open(path: &Path) -> Result<Self> {
        let mut recording = Self { tables: Tables::default(), file: open_regular(path)?, timeline: Vec::new() };
        chunk::check_header(&recording.file)?;
        let mut offset = chunk::HEADER_BYTES;
        let mut pending = Vec::new();
        while let Some((kind, place)) = chunk::locate(&recording.file, offset) {
            if recording.add(kind, place, &mut pending).is_err() {
                recording.tables.state.is_finished = false;
                break;
            }
            offset += place.length as u64;
        }
        recording.tables.threads.values_mut().for_each(|thread| Arc::make_mut(&mut thread.tree).shrink_to_fit());
        ensure!(recording.tables.run.started > 0, "it is damaged, or ends before its first checkpoint");
        Ok(recording)
    }

    fn add(&mut self, kind: Kind, place: Place, pending: &mut Vec<Entry>) -> Result<()> {
        let stored = chunk::read(&self.file, place)?;
        if kind != Kind::Entries {
            self.timeline.push((kind, place));
            return Ok(());
        }
        let content = chunk::unpack(&stored)?;
        let mut rest = &*content;
        while !rest.is_empty() {
            pending.push(rmp_serde::from_read(&mut rest)?);
            // A checkpoint ends with the state, and counts whole or not at all.
            if let Some(Entry::State(_)) = pending.last() {
                pending.drain(..).try_for_each(|entry| self.tables.apply(entry))?;
            }
        }
        Ok(())
    }

    fn contents(&self, kind: Kind) -> impl Iterator<Item = Result<(u64, Vec<u8>)>> {
        let read =
            |&(_, place): &(Kind, Place)| Ok((place.length as u64, chunk::unpack(&chunk::read(&self.file, place)?)?));
        self.timeline.iter().filter(move |chunk| chunk.0 == kind).map(read)
    }

    /// The timeline's chunks, each with its size in the file.
    pub fn chunks(&self) -> impl Iterator<Item = Result<(u64, Decoder)>> {
        self.contents(Kind::Timeline).map_ok(|(bytes, content)| (bytes, Decoder::new(content)))
    }

    pub fn samples(&self) -> impl Iterator<Item = Result<Sample>> {
        self.contents(Kind::Samples).map_ok(|(_, content)| Sample::decode(content)).flatten_ok()
    }

    pub fn timeline_bytes(&self) -> u64 {
        self.timeline.iter().map(|(_, place)| place.length as u64).sum()
    }
}

/// Nodes that were started together say so. Others belong together if they ran at the same time.
fn ensure_one_run(recordings: &[Recording]) -> Result<()> {
    let all = || recordings.iter().map(|recording| &recording.tables);
    let end = |tables: &&Tables| tables.run.started.saturating_add(tables.state.end);
    let Some(last) = all().max_by_key(|tables| tables.run.started) else { return Ok(()) };
    for other in all() {
        let [a, b] = [other, last].map(|tables| printable(&tables.run.host));
        ensure!(other.run.id == last.run.id, "{a} and {b} were not started together");
        ensure!(
            !last.run.id.is_empty() || last.run.started <= end(&other).saturating_add(MAX_SKEW),
            "{a} had ended before {b} began"
        );
    }
    ensure!(all().map(|tables| &tables.run.host).all_unique(), "a host has two recordings");
    Ok(())
}
