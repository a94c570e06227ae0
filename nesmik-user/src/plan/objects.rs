//! The files that the targets run, each read once, and where they lie in each process.

use std::collections::HashMap;
use std::fs::Metadata;
use std::ops::{Index, Range};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use wildmatch::WildMatch;

use crate::symbols::Binary;
use crate::targets::{AddressSpace, FileMapping};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The C library and the loader. Every process of the node uses them, and they hold hand-written code that
    /// jumps into the middle of other functions.
    System,
    /// A language runtime or OpenMP's.
    Runtime,
    /// MPI and what it rests on.
    Mpi,
    /// Starts the program, and is no part of it.
    Launcher,
    Application,
}

const CLASSES: &[(Class, &str)] = &[
    (
        Class::System,
        "libc.so* libc-2.* ld-linux* ld-2.* ld.so* ld-musl* libpthread.* libpthread-2.* libdl.* libdl-2.* librt.* librt-2.*",
    ),
    (
        Class::Runtime,
        "libm.so* libm-2.* libmvec.* libmvec-2.* libutil.* libutil-2.* libresolv.* libresolv-2.* libnss_* libstdc++.* libc++.* libc++abi.* \
         libgcc_s.* libgcc_s-* libunwind.* libunwind-* libatomic.* libgfortran.* libgfortran-* libquadmath.* libquadmath-* libflang* libifcore* libifport* \
         libimf.* libsvml.* libintlc.* libirng.* libgomp.* libgomp-* libomp.* libomp-* libiomp5.*",
    ),
    (
        Class::Mpi,
        "libmpi.so* libmpi_abi.* libmpi_cxx.* libmpi_mpifh.* libmpi_usempi* libmpich* libmpicxx.* libmpifort* \
         libopen-pal.* libopen-rte.* libompitrace.* libprrte.* libpmix.* libpmi.* libpmi2.* mca_* libmca_* pmix_mca_* \
         libucp.* libucs.* libuct.* libuct_* libucm.* libfabric.* libpsm2.* libpsm_infinipath.* libinfinipath.* \
         libibverbs.* librdmacm.* libhwloc.* hwloc_* libevent_core* libevent_pthreads*",
    ),
    (
        Class::Launcher,
        "mpirun mpirun.* mpiexec mpiexec.* orterun orted prterun prted hydra_* srun slurmstepd sh bash dash zsh ksh \
         tcsh csh env sudo taskset numactl timeout bwrap nesmik-trace",
    ),
];

impl Class {
    pub fn of(binary: &Binary) -> Self {
        let name = binary.file_name();
        let matches = |glob| WildMatch::new(glob).matches(&name);
        let listed = CLASSES.iter().find(|(_, globs)| globs.split_whitespace().any(matches));
        listed.map_or(Self::Application, |(class, _)| *class)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

#[derive(Clone)]
pub struct Loaded {
    pub binary: Arc<Binary>,
    pub class: Class,
    version: Version,
}

/// A file's size and modification time.
type Version = (u64, i64, i64);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl Loaded {
    pub fn new(binary: Binary) -> Result<Self> {
        Ok(Self { class: Class::of(&binary), version: version(&binary.file.metadata()?), binary: binary.into() })
    }

    /// A file that the user has named is searched like the program's own.
    pub fn into_application(self) -> Self {
        Self { class: Class::Application, ..self }
    }

    pub fn is_application(&self) -> bool {
        self.class == Class::Application
    }

    /// Whether the file was overwritten in place, so that what we know of its code is wrong.
    pub fn is_stale(&self) -> bool {
        self.binary.file.metadata().is_ok_and(|metadata| version(&metadata) != self.version)
    }
}

#[derive(Default)]
pub struct Files {
    files: Vec<Loaded>,
    /// By what `/proc/PID/maps` says; `None` for a file that could not be read.
    by_mapping: HashMap<((i32, i32), u64, PathBuf), Option<FileId>>,
    /// By device and inode, which we keep from being reused by keeping the file open.
    by_inode: HashMap<(u64, u64), FileId>,
    /// Files that could not be read, and why. The owner takes them.
    pub failures: Vec<(PathBuf, anyhow::Error)>,
}

impl Index<FileId> for Files {
    type Output = Loaded;

    fn index(&self, id: FileId) -> &Loaded {
        &self.files[id.0 as usize]
    }
}

impl Files {
    pub fn iter(&self) -> impl Iterator<Item = (FileId, &Loaded)> {
        (0..).map(FileId).zip(&self.files)
    }

    /// Reads whichever of the process's files are new.
    pub fn layout(&mut self, space: &AddressSpace) -> Layout {
        let mut layout = Layout { vdso: space.vdso.clone(), ..Layout::default() };
        for mapping in &space.files {
            // A program that has moved its code elsewhere keeps the start of its file mapped right below.
            let mut moved =
                space.other_code.iter().filter(|code| mapping.offset == 0 && code.start == mapping.addresses.end);
            let moved = moved.next().cloned();
            let Some(file) = (mapping.is_code || moved.is_some()).then(|| self.load(space, mapping)).flatten() else {
                continue;
            };
            if mapping.is_code {
                layout.code.push(Placed { addresses: mapping.addresses.clone(), offset: mapping.offset, file });
            }
            if !layout.files.contains(&file) {
                layout.files.push(file);
                layout.moved.extend(self.moved_code(file, mapping, space));
            }
        }
        layout
    }

    /// The file's code that this process runs from other memory, in the file's addresses.
    fn moved_code(&self, file: FileId, mapping: &FileMapping, space: &AddressSpace) -> Vec<(FileId, Range<u64>)> {
        let binary = &self[file].binary;
        let Some(address) = binary.address_of(mapping.offset) else { return Vec::new() };
        let bias = mapping.addresses.start.wrapping_sub(address);
        let others = space.other_code.iter().map(|code| code.start.wrapping_sub(bias)..code.end.wrapping_sub(bias));
        let overlaps =
            others.flat_map(|other| binary.code().map(move |own| own.start.max(other.start)..own.end.min(other.end)));
        overlaps.filter(|overlap| !overlap.is_empty()).map(|overlap| (file, overlap)).collect()
    }

    fn load(&mut self, space: &AddressSpace, mapping: &FileMapping) -> Option<FileId> {
        let key = (mapping.device, mapping.inode, mapping.path.clone());
        if let Some(&known) = self.by_mapping.get(&key).filter(|it| it.is_none_or(|id| !self[id].is_stale())) {
            return known;
        }
        let file = match space.open(mapping) {
            // The process has just ended or unmapped it.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => return None,
            opened => opened,
        };
        let read = || -> Result<FileId> {
            let file = file?;
            let inode = file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))?;
            if let Some(&id) = self.by_inode.get(&inode).filter(|&&id| !self[id].is_stale()) {
                return Ok(id);
            }
            let id = FileId(self.files.len() as u32);
            self.files.push(Loaded::new(Binary::read(file, &mapping.path, &space.root())?)?);
            self.by_inode.insert(inode, id);
            Ok(id)
        };
        let id = read().map_err(|error| self.failures.push((mapping.path.clone(), error))).ok();
        self.by_mapping.insert(key, id);
        id
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
}

/// Where code lies in one process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub files: Vec<FileId>,
    pub code: Vec<Placed>,
    /// Code that runs from a copy, where no probe fires.
    pub moved: Vec<(FileId, Range<u64>)>,
    pub vdso: Option<Range<u64>>,
}

impl Layout {
    /// Looks as the loader does: in the program first, which may hold copies of a library's data.
    pub fn symbol(&self, files: &Files, likely: FileId, name: &str) -> Option<u64> {
        let programs = self.files.iter().filter(|&&file| files[file].binary.is_program);
        programs.chain([&likely]).chain(&self.files).find_map(|&file| {
            let binary = &files[file].binary;
            let symbol = binary.find(name).filter(|symbol| symbol.is_global)?;
            let placed = self.code.iter().find(|placed| placed.file == file)?;
            Some(placed.addresses.start.wrapping_sub(binary.address_of(placed.offset)?).wrapping_add(symbol.address))
        })
    }

    /// Turns an address of the process into one of a file.
    pub fn locate(&self, files: &Files, address: u64) -> Option<(FileId, u64)> {
        let placed = self.code.iter().find(|placed| placed.addresses.contains(&address))?;
        let offset = (address - placed.addresses.start).checked_add(placed.offset)?;
        Some((placed.file, files[placed.file].binary.address_of(offset)?))
    }
}
