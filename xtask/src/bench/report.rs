//! The HTML report of 256 ranks and 10 million events, in a browser without a graphics card.

use anyhow::Result;

use super::{Bench, compare, number_after, show};
use crate::{install, root};

/// Each rank has 12 entries and exits in a round.
const JOB: &str = "--nodes 8 --ranks 32 --rounds 3256 --timeline";
const FRAME_MS: f64 = 1e3 / 60.0;

pub fn run(bench: &Bench) -> Result<()> {
    bench.generate("large", JOB)?;
    let convert = |backend| bench.seconds(&format!("{} convert large -b {backend}", bench.tool));
    let what = |figure| format!("Report of 256 ranks and 10 million events: {figure}");
    compare(&what("writing it / `Perfetto`"), "s", "", 1, || Ok([convert("HTML")?, convert("Perfetto")?]))?;
    let megabytes = bench.folder.join("large/report.html").metadata()?.len() as f64 / 1e6;
    show(&what("size / limit"), "MB", "1 at most", &[[megabytes, 20.0]]);

    let (python, script) = (install::tools_dir().join("python/bin/python"), root().join("tests/report/frames.py"));
    let line = format!("{} -B {} large/report.html", python.display(), script.display());
    let outputs = (0..5).map(|_| bench.sh(&line)).collect::<Result<Vec<_>>>()?;
    for (label, figure, unit, yardstick, target) in [
        ("drawn:", "first drawn / limit", "s", 2.0, "1 at most"),
        ("half:", "a frame of panning over half the run / one at 60 Hz", "ms", FRAME_MS, "2 at most"),
        ("close:", "the same over a 32nd of it", "ms", FRAME_MS, "2 at most"),
    ] {
        let pairs =
            outputs.iter().map(|output| Ok([number_after(output, label)?, yardstick])).collect::<Result<Vec<_>>>()?;
        show(&what(figure), unit, target, &pairs);
    }
    Ok(())
}
