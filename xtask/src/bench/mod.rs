//! Times the tool beside its peers. Each row is a ratio of two things that take turns within one run.

mod attach;
mod calls;
mod convert;
mod jobs;
mod report;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build_tool, install, root};

type Benchmark = fn(&Bench) -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("calls", calls::run),
    ("attach", attach::run),
    ("old-kernel", attach::run_in_guest),
    ("lammps", jobs::lammps),
    ("convert", convert::run),
    ("report", report::run),
];

pub fn run(shell: &Shell, filter: &str) -> Result<()> {
    install::test_tools(shell)?;
    let tool = build_tool(shell)?;
    let scratch = shell.create_temp_dir()?;
    let bench = Bench { tool: tool.display().to_string(), folder: scratch.path().into() };
    println!("Linux {}, {} CPUs\n", cmd!(shell, "uname -r").read()?, std::thread::available_parallelism()?);
    println!("| What | Ratio | Range | Medians | Target |\n|---|---|---|---|---|");
    BENCHMARKS.iter().filter(|(name, _)| name.contains(filter)).try_for_each(|(_, run)| run(&bench))
}

struct Bench {
    tool: String,
    folder: PathBuf,
}

/// A job in the background, which ends when this is dropped.
struct Job(Child);

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Bench {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-ec", line]).current_dir(&self.folder).stdin(Stdio::null());
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        command
    }

    /// Runs a line of shell, and returns its output.
    fn sh(&self, line: &str) -> Result<String> {
        let output = self.command(line).output()?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        ensure!(output.status.success(), "{line}: {}{}", text(&output.stdout), text(&output.stderr));
        Ok(text(&output.stdout))
    }

    fn spawn(&self, line: &str) -> Result<Job> {
        Ok(Job(self.command(line).stdout(Stdio::null()).spawn()?))
    }

    fn seconds(&self, line: &str) -> Result<f64> {
        let start = Instant::now();
        self.sh(line).map(|_| start.elapsed().as_secs_f64())
    }

    /// The start of a line that runs the tool.
    fn trace(&self) -> String {
        format!("rm -rf out; {} -o out --max-overhead off", self.tool)
    }
}

fn source(name: &str) -> String {
    root().join(Path::new("xtask/programs").join(name)).display().to_string()
}

/// The number that follows `label` in a program's output.
fn number_after(output: &str, label: &str) -> Result<f64> {
    let word = output.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word.with_context(|| format!("no `{label}` in: {output}"))?.parse()?)
}

/// Prints how many times the first of two figures is the second.
fn compare(
    what: &str,
    unit: &str,
    target: &str,
    rounds: usize,
    mut measure: impl FnMut() -> Result<[f64; 2]>,
) -> Result<()> {
    let pairs = (0..rounds).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    let sorted = |figure: fn(&[f64; 2]) -> f64| {
        let mut figures: Vec<f64> = pairs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let (ratios, middle) = (sorted(|pair| pair[0] / pair[1]), rounds / 2);
    let medians = format!("{:.2} / {:.2} {unit}", sorted(|pair| pair[0])[middle], sorted(|pair| pair[1])[middle]);
    println!(
        "| {what} | {:.2} | {:.2} to {:.2} | {medians} | {target} |",
        ratios[middle],
        ratios[0],
        ratios[rounds - 1]
    );
    Ok(())
}
