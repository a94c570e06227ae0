//! The cost of a call of real programs' most called functions, each traced alone.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;

use super::calls::bpftrace_script;
use super::{Bench, number_after, source};

const FUNCTIONS: usize = 50;
/// The machine's speed drifts, so the untraced time is the median of so many runs, the last just before the traced ones.
const BASELINES: usize = 5;
/// In a virtual machine a single step costs 20 empty hits. Half of that tells whether most calls take one.
const STEPPED_HITS: f64 = 10.0;
const GOOGLETEST: &str = "/usr/src/googletest/googletest";

struct Program {
    what: &'static str,
    target: &'static str,
    /// A copy of our own, so that no other process meets bpftrace's probes.
    file: &'static str,
    prepare: String,
    /// The number of rounds follows. They are many and short, so that the probes stand out.
    line: &'static str,
    rounds: u64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let melt = "sed 's/0 10 0 10 0 10/0 2 0 2 0 2/; s/every 20/every 1/; s/^thermo.*/thermo 1/; s/^run.*/run ${rounds}/' /usr/share/lammps/examples/melt/in.melt >in.tiny";
    let sources = format!(
        "{GOOGLETEST}/src/gtest-all.cc {GOOGLETEST}/samples/sample[124].cc {GOOGLETEST}/samples/sample[1-4]_unittest.cc"
    );
    let programs = [
        Program {
            what: "LAMMPS",
            target: "2 at least",
            file: "liblammps.so.0",
            prepare: format!("cp /usr/lib/x86_64-linux-gnu/liblammps.so.0 .; {melt}"),
            line: "/usr/bin/lmp -in in.tiny -log none -var rounds",
            rounds: 10_000,
        },
        Program {
            what: "Python",
            target: "2 at least",
            file: "python3",
            prepare: format!("cp /usr/bin/python3 {} .", source("words.py")),
            line: "./python3 words.py",
            rounds: 15_000,
        },
        Program {
            what: "GoogleTest's samples, built with `-fcf-protection`",
            target: "5 at least",
            file: "samples",
            prepare: format!(
                "g++ -O2 -fcf-protection -I {GOOGLETEST} -I {GOOGLETEST}/include {sources} {} -o samples",
                source("samples.cpp")
            ),
            line: "./samples",
            rounds: 2000,
        },
    ];
    programs.iter().try_for_each(|program| program.compare(bench))
}

impl Program {
    fn output(&self, bench: &Bench, line: &str) -> Result<String> {
        bench.sh(&format!(
            "export LD_LIBRARY_PATH=$PWD OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 PYTHONHOME=/usr; {line}"
        ))
    }

    fn traced(&self, bench: &Bench, pattern: &str, rounds: u64) -> Result<String> {
        self.output(
            bench,
            &format!(
                "{} -f '{pattern}@{}' -x 'MPI_*' -x 'GOMP_*' -- {} {rounds}",
                bench.trace_all(),
                self.file,
                self.line
            ),
        )
    }

    /// By symbol.
    fn calls(&self, bench: &Bench, rounds: u64) -> Result<HashMap<String, u64>> {
        self.traced(bench, "*", rounds)?;
        let profile = bench.json("out/profile.json")?;
        let regions = profile["regions"].as_array().into_iter().flatten().filter(|region| region["kind"] == "function");
        Ok(regions.filter_map(|region| Some((region["symbol"].as_str()?.into(), region["calls"].as_u64()?))).collect())
    }

    fn compare(&self, bench: &Bench) -> Result<()> {
        bench.sh(&self.prepare)?;
        // What starting up calls is not timed.
        let at_start = self.calls(bench, 0)?;
        let mut calls: Vec<_> = self
            .calls(bench, self.rounds)?
            .into_iter()
            .map(|(it, calls)| (calls.saturating_sub(*at_start.get(&it).unwrap_or(&0)), it))
            .collect();
        calls.sort_by_key(|(calls, symbol)| (Reverse(*calls), symbol.clone()));

        let (line, seconds) =
            (format!("{} {}", self.line, self.rounds), |output: String| number_after(&output, "Loop time of"));
        let baseline = || seconds(self.output(bench, &line)?);
        let mut baselines = (1..BASELINES).map(|_| baseline()).collect::<Result<Vec<_>>>()?;
        let floor = super::calls::empty_hit(bench)?;
        let mut costs = Vec::new();
        for (calls, symbol) in calls {
            if costs.len() == FUNCTIONS {
                break;
            }
            baselines.push(baseline()?);
            let mut recent = baselines[baselines.len() - BASELINES..].to_vec();
            let untraced = *recent.select_nth_unstable_by(BASELINES / 2, f64::total_cmp).1;
            let script = bpftrace_script(&format!("./{}", self.file), &format!("\"{symbol}\""));
            let Ok(theirs) = self.output(bench, &format!("bpftrace -e '{script}' -c '{line}'")) else {
                eprintln!("skipped: bpftrace cannot trace {symbol}");
                continue;
            };
            // Noise must not make a call cheaper than its traps: two for bpftrace, and at least one for us.
            let cost =
                |output, hits: f64| seconds(output).map(|it| ((it - untraced) * 1e6 / calls as f64).max(hits * floor));
            let pair = [cost(theirs, 2.0)?, cost(self.traced(bench, &symbol, self.rounds)?, 1.0)?];
            eprintln!("{:7.2} {:7.2} µs, {calls} calls of {symbol}", pair[0], pair[1]);
            costs.push(pair);
        }
        let what = format!("The {} most called functions of {}, geometric mean", costs.len(), self.what);
        show_means(&format!("{what}: bpftrace / ours"), self.target, &costs);
        let is_stepped = |cost: f64| cost > STEPPED_HITS * floor;
        for (what, theirs, ours) in [
            ("only bpftrace single-steps", Some(true), false),
            ("neither single-steps", Some(false), false),
            ("we single-step", None, true),
        ] {
            let fits = |it: &&[f64; 2]| is_stepped(it[1]) == ours && theirs.is_none_or(|own| is_stepped(it[0]) == own);
            let part: Vec<_> = costs.iter().filter(fits).copied().collect();
            if !part.is_empty() {
                show_means(&format!("Of those, the {} that {what}", part.len()), "", &part);
            }
        }
        Ok(())
    }
}

fn show_means(what: &str, target: &str, costs: &[[f64; 2]]) {
    let means = [0, 1].map(|side| (costs.iter().map(|pair| pair[side].ln()).sum::<f64>() / costs.len() as f64).exp());
    let ratios = || costs.iter().map(|[theirs, ours]| theirs / ours);
    let range = [ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max)];
    super::print_row(what, means[0] / means[1], range, means, "µs", target);
}
