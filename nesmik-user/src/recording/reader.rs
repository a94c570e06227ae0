use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::chunk::{self, Kind, Place};
use super::{Decoder, EXTENSION, Entry, FOLDER, Sample, Tables};
use crate::symbols::open_regular;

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
        let recordings: Vec<Self> = paths.map(open).try_collect()?;
        ensure!(!recordings.is_empty(), advice());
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
