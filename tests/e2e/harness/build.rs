use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{GUEST, checkout};

#[derive(Clone, Copy, Debug, Hash)]
pub struct Build {
    /// For C, C++ and Fortran.
    pub compilers: [&'static str; 3],
    pub flags: &'static str,
}

pub const GCC: Build = Build { compilers: ["gcc", "g++", "gfortran"], flags: "-O2 -fcf-protection" };
pub const CLANG: Build = Build { compilers: ["clang", "clang++", ""], ..GCC };

/// The ways in which compilers shape a function's entry and exits.
pub fn builds() -> Vec<Build> {
    if std::env::var_os(GUEST).is_some() {
        return vec![GCC];
    }
    let flags = ["-O0 -fcf-protection=none", "-O0 -fcf-protection", "-O2 -fcf-protection=none", "-O2 -fcf-protection"];
    [GCC, CLANG].into_iter().flat_map(|build| flags.map(|flags| build.with(flags))).collect()
}

#[derive(Clone, Copy)]
pub struct Mpi {
    pub build: Build,
    /// The number of ranks follows.
    pub launcher: &'static str,
}

pub const OPEN_MPI: Mpi = Mpi {
    build: Build { compilers: ["mpicc.openmpi", "mpicxx.openmpi", "mpifort.openmpi"], ..GCC },
    launcher: "mpirun.openmpi --oversubscribe -n",
};
pub const MPICH: Mpi = Mpi {
    build: Build { compilers: ["mpicc.mpich", "mpicxx.mpich", "mpifort.mpich"], ..GCC },
    launcher: "mpiexec.hydra -n",
};
pub const MPIS: [Mpi; 2] = [OPEN_MPI, MPICH];

impl Mpi {
    /// One that `cargo xtask test` has installed beside Debian's. Its wrappers are told to use our compilers.
    pub fn installed(name: &str, options: &str) -> Self {
        let path = |program: &str| super::installed(&format!("{name}/bin/{program}"));
        let libraries = path("../lib");
        let settings = "OMPI_CC=gcc OMPI_CXX=g++ OMPI_FC=gfortran MPICH_CC=gcc MPICH_CXX=g++ MPICH_FC=gfortran";
        let compilers = ["mpicc", "mpicxx", "mpifort"]
            .map(|wrapper| &*format!("{settings} {} -Wl,-rpath={libraries}", path(wrapper)).leak());
        Self { build: Build { compilers, ..GCC }, launcher: format!("{} {options} -n", path("mpiexec")).leak() }
    }

    pub fn with(self, flags: &'static str) -> Self {
        Self { build: self.build.with(flags), ..self }
    }

    /// The line that runs a program.
    pub fn job(self, ranks: u64, name: &str) -> String {
        format!("{} {ranks} {}", self.launcher, self.build.program(name))
    }
}

pub fn source(name: &str) -> PathBuf {
    checkout().join("tests/programs").join(name)
}

pub fn program_cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(if std::env::var_os(GUEST).is_some() { "guest" } else { "programs" })
}

impl Build {
    pub fn with(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }

    /// Compiles a file of `tests/programs`, or one given by its whole path, unless that is done already.
    pub fn program(self, name: &str) -> String {
        let path = source(name);
        let mut hasher = DefaultHasher::new();
        (self, [&path, &source("own.h")].map(|file| std::fs::read(file).unwrap())).hash(&mut hasher);
        let folder = program_cache().join(format!(
            "{}{}-{:x}",
            self.compilers[0].rsplit('/').next().unwrap(),
            self.flags.replace([' ', '='], ""),
            hasher.finish()
        ));
        let program = folder.join(path.file_stem().unwrap());
        if !program.exists() {
            std::fs::create_dir_all(&folder).unwrap();
            let draft = tempfile::tempdir_in(&folder).unwrap();
            let native = |compiler| format!("{compiler} -g -pthread -I {} \"$0\" {}", source("").display(), self.flags);
            let line = match path.extension().unwrap().to_str().unwrap() {
                "c" => native(self.compilers[0]),
                "cpp" => native(self.compilers[1]),
                "f90" | "F90" => native(self.compilers[2]),
                "rs" => format!("rustc {} \"$0\"", self.flags),
                _ => "go build -o built \"$0\" #".into(),
            };
            let built = Command::new("sh")
                .arg("-c")
                .arg(format!("{line} -o built"))
                .arg(&path)
                .current_dir(&draft)
                .output()
                .unwrap();
            assert!(built.status.success(), "{line}: {}", String::from_utf8_lossy(&built.stderr));
            std::fs::rename(draft.path().join("built"), &program).unwrap();
        }
        program.display().to_string()
    }
}
