//! How each back end and subcommand grows with its input.

use anyhow::Result;

use super::{Bench, compare, show};
use crate::root;

const BACKENDS: &str = "Default Detection TALP TALP::Tree CaPI CaPIColl OTF-CPT Paraver OTF2 NSYS Perfetto MERIC HTML";

pub fn backends(bench: &Bench) -> Result<()> {
    bench.generate("small", "--nodes 1 --ranks 4 --rounds 200 --timeline")?;
    bench.generate("large", "--nodes 2 --ranks 32 --rounds 1250 --timeline")?;
    for backend in BACKENDS.split(' ') {
        let convert = |folder| {
            bench.seconds(&format!("{} convert {folder} -b {backend} >/dev/null", bench.tool)).map(|it| it * 1e3)
        };
        compare(&format!("`{backend}`: a million events of two nodes / 10,000 of one"), "ms", "", 3, || {
            Ok([convert("large")?, convert("small")?])
        })?;
    }
    Ok(())
}

pub fn subcommands(bench: &Bench) -> Result<()> {
    let [one, crowd] = [1, 200].map(|count| bench.spawn(&format!("for _ in $(seq {count}); do sleep 20 & done; wait")));
    let [one, crowd] = [one?, crowd?];
    let milliseconds = |arguments: &str| bench.seconds(&format!("{} {arguments}", bench.tool)).map(|it| it * 1e3);
    let library = "/usr/lib/x86_64-linux-gnu/liblammps.so.0";
    for (what, large, small) in [
        ("`list`: liblammps / libz", format!("list {library}"), "list /usr/lib/x86_64-linux-gnu/libz.so.1".into()),
        (
            "`status`: 200 processes / 1",
            format!("status --pid {}", crowd.0.id()),
            format!("status --pid {}", one.0.id()),
        ),
        (
            "Launching: LAMMPS with all of liblammps selected / `true`",
            "-f '*@liblammps' -- lmp -h".into(),
            "-- true".into(),
        ),
        ("`top`, to its first view / `doctor`", "top -n 1 -i 100ms".into(), "doctor".into()),
    ] {
        compare(what, "ms", "", 3, || Ok([milliseconds(&large)?, milliseconds(&small)?]))?;
    }
    let data = root().with_file_name("shared/reference/data/mess");
    if !data.exists() {
        eprintln!("skipped: MESS's traces are absent");
        return Ok(());
    }
    let mess = format!("mess -q {0}/input/lulesh.prv mess.prv {0}/configs/epeec.json --curves {0}", data.display());
    compare("`mess` on `lulesh`: mess-prv's published time / ours", "ms", "10 at least", 5, || {
        Ok([600.0, milliseconds(&mess)?])
    })
}

/// Nodes of 112 ranks, whose clocks are 50 ms apart.
pub fn nodes(bench: &Bench) -> Result<()> {
    for (what, options, backend, target) in [
        ("The summary", "--rounds 3", "TALP", "10, in 2,000 MB"),
        ("A Paraver trace of 20 rounds", "--rounds 20 --timeline", "Paraver", ""),
    ] {
        let convert = |nodes| {
            bench.generate("nodes", &format!("--nodes {nodes} --ranks 112 --skew 50000 --drift 50 {options}"))?;
            bench.seconds_and_megabytes(&format!("{} convert nodes -b {backend}", bench.tool))
        };
        let ((large, peak), (small, _)) = (convert(1000)?, convert(100)?);
        show(&format!("{what}: 1,000 nodes, in {peak:.0} MB / 100 nodes"), "s", target, &[[large, small]]);
    }
    Ok(())
}
