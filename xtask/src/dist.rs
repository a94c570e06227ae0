//! Packages: a tarball and a `.deb` of the same files, around one static binary.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::target_dir;

const NAME: &str = "nesmik-trace";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Below the prefix, each with the arguments that print it.
const GENERATED: [(&str, &[&str]); 4] = [
    ("share/man/man1/nesmik-trace.1", &["manual"]),
    ("share/bash-completion/completions/nesmik-trace", &["completions", "bash"]),
    ("share/zsh/vendor-completions/_nesmik-trace", &["completions", "zsh"]),
    ("share/fish/vendor_completions.d/nesmik-trace.fish", &["completions", "fish"]),
];
const DOCUMENTS: [&str; 5] = ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE", "docs"];

pub fn run(shell: &Shell, profile: &str) -> Result<()> {
    cmd!(shell, "cargo rustc --locked --package {NAME} --bin {NAME} --profile {profile} -- -C target-feature=+crt-static -C strip=symbols").run()?;
    let built = target_dir().join(if profile == "dev" { "debug" } else { profile }).join(NAME);
    let (dist, folder) = (target_dir().join("dist"), format!("{NAME}-{VERSION}-x86_64-linux"));
    let (prefix, package) = (dist.join(&folder), dist.join("deb"));
    shell.remove_path(&dist)?;
    let tool = prefix.join("bin").join(NAME);
    cmd!(shell, "install -D {built} {tool}").run()?;
    for (path, arguments) in GENERATED {
        shell.write_file(prefix.join(path), cmd!(shell, "{tool} {arguments...}").read()? + "\n")?;
    }
    let [documents, data] = ["share/doc", "share"].map(|folder| prefix.join(folder).join(NAME));
    cmd!(shell, "mkdir -p {documents} {data} {package}/DEBIAN").run()?;
    cmd!(shell, "cp -r {DOCUMENTS...} {documents}").run()?;
    cmd!(shell, "cp -r configs {data}").run()?;
    cmd!(shell, "gzip -9n {prefix}/share/man/man1/{NAME}.1").run()?;
    cmd!(shell, "chmod -R u=rwX,go=rX {dist}").run()?;
    cmd!(shell, "tar --owner=0 --group=0 -C {dist} -czf {dist}/{folder}.tar.gz {folder}").run()?;

    cmd!(shell, "mv {prefix} {package}/usr").run()?;
    let control = format!(
        "Package: {NAME}\nVersion: {VERSION}\nArchitecture: amd64\nSection: devel\nPriority: optional\n\
         Maintainer: The {NAME} developers\nSuggests: sudo, slurm-client\n\
         Description: tracer for unmodified, even already running, MPI and OpenMP programs\n \
         It gives POP efficiencies, and traces for Paraver, Vampir, Cube and Perfetto.\n"
    );
    shell.write_file(package.join("DEBIAN/control"), control)?;
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip --build {package} {dist}").run()?;
    Ok(shell.remove_path(package)?)
}
