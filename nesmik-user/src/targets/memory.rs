//! A process's mappings and memory, for reading only.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

use crate::model::Tid;
use crate::symbols::open_regular;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// As the process sees it; the file may be gone from there.
    pub path: PathBuf,
    pub device: (i32, i32),
    pub inode: u64,
    /// Executable, private and not writable: the only kind in which the kernel sets probes.
    pub is_code: bool,
}

#[derive(Debug, Default)]
pub struct AddressSpace {
    pub thread: Tid,
    pub files: Vec<FileMapping>,
    /// Executable mappings in which no probe can be set.
    pub other_code: Vec<Range<u64>>,
    pub vdso: Option<Range<u64>>,
}

impl AddressSpace {
    pub fn of(thread: Tid) -> anyhow::Result<Self> {
        let text = std::fs::read(format!("/proc/{thread}/maps"))?;
        let mut space = Self { thread, ..Self::default() };
        for map in MemoryMaps::from_buf_read(String::from_utf8_lossy(&text).as_bytes())? {
            let addresses = map.address.0..map.address.1;
            let executable = map.perms.contains(MMPermissions::EXECUTE);
            let fixed = !map.perms.intersects(MMPermissions::WRITE | MMPermissions::SHARED);
            let is_code = executable && fixed && matches!(map.pathname, MMapPath::Path(_));
            if executable && !is_code {
                space.other_code.push(addresses.clone());
            }
            match map.pathname {
                MMapPath::Vdso => space.vdso = Some(addresses),
                MMapPath::Path(path) => {
                    let path = path.to_string_lossy().trim_end_matches(" (deleted)").into();
                    let (offset, device, inode) = (map.offset, map.dev, map.inode);
                    space.files.push(FileMapping { addresses, offset, path, device, inode, is_code });
                }
                _ => {}
            }
        }
        Ok(space)
    }

    /// The root folder as the process sees it.
    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.thread).into()
    }

    /// Opens the very file that is mapped, be it deleted, replaced or in another mount namespace.
    pub fn open(&self, mapping: &FileMapping) -> io::Result<File> {
        let Range { start, end } = mapping.addresses;
        open_regular(format!("/proc/{}/map_files/{start:x}-{end:x}", self.thread).as_ref()).or_else(|error| {
            // `map_files` needs a capability even for one's own processes.
            let file = open_regular(&self.root().join(mapping.path.strip_prefix("/").unwrap_or(&mapping.path)))?;
            if file.metadata()?.ino() == mapping.inode { Ok(file) } else { Err(error) }
        })
    }
}

pub struct Memory(File);

impl Memory {
    pub fn of(thread: Tid) -> io::Result<Self> {
        File::open(format!("/proc/{thread}/mem")).map(Self)
    }

    /// Fills as much of `buffer` as is mapped, and returns how much that is.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address).unwrap_or(0)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes) == bytes.len()).then(|| u64::from_ne_bytes(bytes))
    }
}
