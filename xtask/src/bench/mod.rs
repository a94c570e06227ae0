//! Times the tool beside its peers. Each row is a ratio of two things that take turns within one run.

mod attach;
mod calls;
mod convert;
mod functions;
mod jobs;
mod report;
mod sizes;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build_tool, install, root};

type Benchmark = fn(&Bench) -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("calls", calls::run),
    ("functions", functions::run),
    ("counters", calls::counters),
    ("collector", calls::collector),
    ("lammps", jobs::lammps),
    ("library", jobs::whole_library),
    ("hpcc", jobs::hpcc),
    ("attach", attach::run),
    ("old-kernel", attach::run_in_guest),
    ("convert", convert::run),
    ("nodes", sizes::nodes),
    ("report", report::run),
    ("backends", sizes::backends),
    ("subcommands", sizes::subcommands),
];

pub fn names() -> Vec<&'static str> {
    BENCHMARKS.iter().map(|&(name, _)| name).collect()
}

pub fn run(shell: &Shell, names: &[String]) -> Result<()> {
    install::test_tools(shell)?;
    install::debian_packages(shell, "uftrace googletest")?;
    let tool = build_tool(shell)?;
    let scratch = shell.create_temp_dir()?;
    let bench = Bench { tool: tool.display().to_string(), folder: scratch.path().into() };
    println!("Linux {}, {} CPUs\n", cmd!(shell, "uname -r").read()?, std::thread::available_parallelism()?);
    println!("| What | Ratio | Range | Figures | Target |\n|---|---|---|---|---|");
    BENCHMARKS
        .iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name))
        .try_for_each(|(_, run)| run(&bench))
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

    fn seconds_and_megabytes(&self, line: &str) -> Result<(f64, f64)> {
        let output = self.sh(&format!("/usr/bin/time -f 'seconds: %e peak: %M' {line} 2>&1"))?;
        Ok((number_after(&output, "seconds:")?, number_after(&output, "peak:")? / 1e3))
    }

    fn json(&self, name: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&std::fs::read(self.folder.join(name))?)?)
    }

    /// The start of a line that runs the tool.
    fn trace(&self) -> String {
        format!("rm -rf out; {} -o out", self.tool)
    }

    /// The same without a budget.
    fn trace_all(&self) -> String {
        self.trace() + " --max-overhead off"
    }

    /// Makes the recordings of a job that never ran.
    fn generate(&self, folder: &str, options: &str) -> Result<()> {
        let generator = Path::new(&self.tool).with_file_name("examples/synthetic");
        self.sh(&format!("rm -rf {folder}; {} {folder} {options}", generator.display())).map(drop)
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
    show(what, unit, target, &(0..rounds).map(|_| measure()).collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn show(what: &str, unit: &str, target: &str, pairs: &[[f64; 2]]) {
    let sorted = |figure: fn(&[f64; 2]) -> f64| {
        let mut figures: Vec<f64> = pairs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let (ratios, middle) = (sorted(|pair| pair[0] / pair[1]), pairs.len() / 2);
    let medians = [sorted(|pair| pair[0])[middle], sorted(|pair| pair[1])[middle]];
    print_row(what, ratios[middle], [ratios[0], ratios[pairs.len() - 1]], medians, unit, target);
}

fn print_row(what: &str, ratio: f64, [least, most]: [f64; 2], [first, second]: [f64; 2], unit: &str, target: &str) {
    let range = if least == most { String::new() } else { format!("{least:.2} to {most:.2}") };
    println!("| {what} | {ratio:.2} | {range} | {first:.2} / {second:.2} {unit} | {target} |");
}
