//! The folder that back ends write into. A file appears whole or not at all.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use serde::{Serialize, Serializer};

use super::Settings;

const BUFFER_BYTES: usize = 256 << 10;
const CACHED_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Output<'a> {
    pub folder: PathBuf,
    /// The last part of that, in a run with several worlds.
    pub part: String,
    pub settings: &'a Settings,
    /// See [`super::Conversion::labels`].
    pub labels: &'a BTreeSet<String>,
}

impl Output<'_> {
    pub fn file(&self, name: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<Draft>) -> Result<()>) -> Result<()> {
        write_file(&self.folder.join(name), write)
    }

    pub fn text(&self, name: &str, text: &str) -> Result<()> {
        self.file(name, |file| Ok(file.write_all(text.as_bytes())?))
    }

    pub fn json(&self, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        self.file(name, |file| {
            serde_json::to_writer_pretty(&mut *file, value)?;
            Ok(writeln!(file)?)
        })
    }

    /// A file without a name, on the outputs' disk.
    pub fn scratch(&self) -> Result<File> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::tempfile_in(&self.folder))
            .with_context(|| self.failure())
    }

    /// Fills a folder, which then takes the place of an earlier one.
    pub fn subfolder(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let create = || {
            std::fs::create_dir_all(&self.folder)?;
            let draft = tempfile::tempdir_in(&self.folder)?;
            std::fs::create_dir(draft.path().join("new"))?;
            fill(&draft.path().join("new"))?;
            // The earlier one goes with the draft.
            let _ = std::fs::rename(self.folder.join(name), draft.path().join("old"));
            anyhow::Ok(std::fs::rename(draft.path().join("new"), self.folder.join(name))?)
        };
        create().with_context(|| self.failure())
    }

    /// Removes an earlier output that would not fit the new ones.
    pub fn remove(&self, name: &str) {
        let _ = std::fs::remove_file(self.folder.join(name));
    }

    fn failure(&self) -> String {
        format!("cannot write into {}", self.folder.display())
    }
}

/// A list that is made as it is written: those of a large job would not fit in memory as values.
pub struct List<F>(pub F);

impl<F: Fn() -> I, I: IntoIterator<Item: Serialize>> Serialize for List<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// The same for pairs of a key and a value.
pub struct Object<F>(pub F);

impl<F: Fn() -> I, I: IntoIterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize for Object<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

/// A file that does not fill the page cache: the memory is the job's, and fresh pages cost more than the writing does.
pub struct Draft<'a> {
    file: &'a File,
    written: u64,
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (count, before) = (self.file.write(bytes)?, self.written);
        self.written += count as u64;
        // This starts the write-back, and frees the pages that an earlier one has reached.
        if self.written / CACHED_BYTES > before / CACHED_BYTES {
            let _ = fadvise(self.file, self.written.saturating_sub(4 * CACHED_BYTES), None, Advice::DontNeed);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub fn write_file(path: &Path, write: impl FnOnce(&mut BufWriter<Draft>) -> Result<()>) -> Result<()> {
    let create = || {
        let folder = std::path::absolute(path)?.parent().context("it names no file")?.to_owned();
        std::fs::create_dir_all(&folder)?;
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, Draft { file: draft.as_file(), written: 0 });
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        draft.persist(path)?;
        anyhow::Ok(())
    };
    create().with_context(|| format!("cannot write {}", path.display()))
}
