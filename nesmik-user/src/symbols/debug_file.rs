//! Finds the separate debug file of a stripped binary, where GDB would.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::binary::{Elf, cache};
use super::open_regular;

const DEBUG_FOLDER: &str = "usr/lib/debug";

pub(super) fn find(elf: &Elf, path: &Path, root: &Path) -> Option<File> {
    if elf.has_debug_symbols() {
        return None;
    }
    let build_id = elf.build_id().ok().flatten().filter(|id| (2..=64).contains(&id.len()));
    let link = elf.gnu_debuglink().ok().flatten();

    let mut candidates: Vec<PathBuf> = Vec::new();
    if let Some(id) = build_id {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into());
    }
    if let Some(name) = link.and_then(|(name, _)| Path::new(std::ffi::OsStr::from_bytes(name)).file_name()) {
        let folder = path.parent()?.strip_prefix("/").ok()?;
        let folders = [folder.into(), folder.join(".debug"), Path::new(DEBUG_FOLDER).join(folder)];
        candidates.extend(folders.map(|folder: PathBuf| folder.join(name)));
    }

    // Symbols of another build would put probes in the middle of instructions.
    let belongs = |file: &File| match build_id {
        Some(id) => Elf::parse(&cache(file)).is_ok_and(|debug| debug.build_id() == Ok(Some(id))),
        None => link.is_some_and(|(_, expected)| checksum(file) == Some(expected)),
    };
    let paths = candidates.iter().flat_map(|candidate| [root.join(candidate), Path::new("/").join(candidate)]);
    paths.filter_map(|path| open_regular(&path).ok()).find(belongs)
}

fn checksum(file: &File) -> Option<u32> {
    // Files in `/proc` claim to be empty, and some never end.
    Elf::parse(&cache(file)).ok()?;
    let mut reader = BufReader::with_capacity(1 << 20, file);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf().ok()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Some(hasher.finalize())
}
