//! The folder that back ends write into. A file appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Output<'a> {
    folder: &'a Path,
}

impl<'a> Output<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder }
    }

    pub fn file(&self, name: &str, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
        let path = self.folder.join(name);
        let create = || {
            std::fs::create_dir_all(self.folder)?;
            let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(self.folder)?;
            let mut writer = BufWriter::with_capacity(BUFFER_BYTES, draft.as_file());
            write(&mut writer)?;
            writer.flush()?;
            drop(writer);
            draft.persist(&path)?;
            anyhow::Ok(())
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn json(&self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        self.file(name, |file| {
            serde_json::to_writer_pretty(&mut *file, value)?;
            Ok(writeln!(file)?)
        })
    }
}
