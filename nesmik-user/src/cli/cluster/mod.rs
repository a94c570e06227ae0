//! One command for all nodes of a Slurm job. `srun` starts this program on each, and carries the few lines between us;
//! the recordings come through the shared file system.

mod node;
mod slurm;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use node::Stage;
pub use node::{Node, Orders, Word};
use slurm::{Job, Line, Step};

use super::arguments::{self, Choice};
use super::launch::Launched;
use super::session::{say_attached, say_detached};
use super::setup::{Setup, new_folder};
use super::status::Sighting;
use super::user::{Environment, become_caller};
use crate::model::{printable, wall_now};
use crate::progress::{print, say, warn};
use crate::recording::{FOLDER, Recording};
use crate::targets::{self, Criterion, Targets};

const TICK: Duration = Duration::from_millis(20);
/// The controller is asked whether the job has ended after a tenth of the time so far, within these limits.
const POLL_PERIODS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

/// The job that the user has named, or the one in whose allocation the command starts ranks elsewhere.
pub fn job_to_spread_over(arguments: &arguments::Run) -> Option<u32> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let uses = |start: &str| {
        arguments
            .command
            .iter()
            .filter_map(|word| Path::new(word).file_name()?.to_str())
            .any(|it| it.starts_with(start))
    };
    let is_spread = uses("srun") || number("SLURM_JOB_NUM_NODES") > Some(1) && (uses("mpirun") || uses("mpiexec"));
    let Choice { job, local, as_node, .. } = arguments.choice;
    job.or(number("SLURM_JOB_ID").filter(|_| is_spread)).filter(|_| !local && !as_node && !arguments.dry_run)
}

struct Nodes {
    step: Step,
    stages: BTreeMap<String, Stage>,
    sightings: Vec<Sighting>,
    /// What many nodes say is shown once.
    shown: HashSet<String>,
    timeout: Duration,
}

impl Nodes {
    fn start(job: &Job, nodes: &[String], arguments: &[OsString], timeout: Duration) -> Result<Self> {
        let stages = nodes.iter().map(|node| (node.clone(), Stage::Absent)).collect();
        Ok(Self {
            step: job.start_step(nodes, arguments)?,
            stages,
            sightings: Vec::new(),
            shown: HashSet::new(),
            timeout,
        })
    }

    /// srun passes on no input until it has reached every node, so one that is down takes a second step without it.
    fn start_reachable(job: &Job, arguments: &[OsString], timeout: Duration) -> Result<Self> {
        let mut all = Self::start(job, &job.nodes, arguments, timeout)?;
        all.pass(Stage::Absent);
        match all.those(|stage| stage != Stage::Absent) {
            reached if reached.len() == job.nodes.len() => Ok(all),
            reached if reached.is_empty() => {
                bail!("srun has reached none of the job's nodes; this program must have the same path on all")
            }
            reached => Self::start(job, &reached, arguments, timeout),
        }
    }

    fn tell(&self, value: &impl serde::Serialize) -> Result<()> {
        let line = serde_json::to_string(value)?;
        // If srun has failed, its own message says why.
        let _ = self.step.input.tell(|input| Ok(writeln!(input, "{line}")?));
        Ok(())
    }

    /// Listens for a moment. Returns whether srun is still there.
    fn listen(&mut self) -> bool {
        match self.step.lines.recv_timeout(TICK) {
            Ok(Line::Output(line)) => match serde_json::from_str(&line) {
                Ok(Word::Reached(node, stage)) => self.stages.get_mut(&node).into_iter().for_each(|own| *own = stage),
                Ok(Word::Saw(sighting)) => self.sightings.push(sighting),
                Err(_) => {}
            },
            Ok(Line::Message(line)) if self.shown.insert(line.clone()) => print(printable(&line)),
            Ok(Line::Message(_)) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return false,
        }
        true
    }

    fn those(&self, is_wanted: impl Fn(Stage) -> bool) -> Vec<String> {
        self.stages.iter().filter(|(_, stage)| is_wanted(**stage)).map(|(node, _)| node.clone()).collect()
    }

    fn listen_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) && start.elapsed() < self.timeout && self.listen() {}
    }

    /// Waits until every node is beyond this stage.
    fn pass(&mut self, stage: Stage) {
        self.listen_until(|nodes| nodes.step.input.has_stopped() || nodes.stages.values().all(|&own| own > stage));
    }

    /// Returns once those that are ready measure.
    fn begin(&mut self, job: &Job, orders: &Orders) -> Result<()> {
        self.tell(orders)?;
        self.pass(Stage::Started);
        let absent = job.nodes.iter().filter(|node| self.stages.get(*node) != Some(&Stage::Ready)).collect_vec();
        ensure!(absent.len() < job.nodes.len() && !self.step.input.has_stopped(), "no node has begun to measure");
        self.tell(&absent)?;
        if !absent.is_empty() {
            warn(format_args!("not ready, so measuring begins without: {}", absent.iter().format(", ")));
        }
        self.listen_until(|nodes| !nodes.stages.values().contains(&Stage::Ready));
        Ok(())
    }

    fn finish(mut self) {
        self.step.input.stop();
        self.listen_until(|_| false);
    }
}

pub fn measure(id: u32, arguments: &arguments::Run) -> Result<ExitCode> {
    let job = Job::find(id)?;
    let same_arguments = std::iter::once("--as-node".into()).chain(std::env::args_os().skip(1)).collect_vec();
    let mut nodes = Nodes::start_reachable(&job, &same_arguments, arguments.choice.node_timeout)?;
    let mut launched = Launched::default();
    let prepared = prepare(&job, arguments).and_then(|(setup, orders, environment)| {
        launched.handle_signals(nodes.step.input.clone())?;
        nodes.begin(&job, &orders)?;
        say_attached(
            &format!("{} on {} nodes", orders.program, job.nodes.len()),
            arguments.duration,
            !arguments.command.is_empty(),
        );
        launched.start(&arguments.command, &environment)?;
        Ok((setup, orders.output.unwrap_or_default()))
    });
    if prepared.is_ok() {
        follow(&job, &mut nodes, &launched, arguments.duration);
    }
    nodes.finish();
    let (setup, output) = prepared?;

    let shared = "the nodes have left no recording here; the output folder must be on a file system that they share";
    let recordings = Recording::open_all(&output).context(shared);
    let written = recordings.and_then(|all| if arguments.record_only { Ok(()) } else { setup.convert(&all, &output) });
    let own = written
        .map_err(|error| say(format_args!("error: {error:#}")))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    say_detached(&output, !arguments.record_only);
    Ok(launched.wait()?.filter(|&status| status != ExitCode::SUCCESS).unwrap_or(own))
}

fn prepare<'a>(job: &Job, arguments: &'a arguments::Run) -> Result<(Setup<'a>, Orders, Environment)> {
    let mut environment = become_caller()?;
    let setup = Setup::read(arguments)?;
    let id = format!("job {} at {}", job.id, wall_now());
    environment.push((targets::MARK.into(), id.clone().into()));
    let criterion = if arguments.command.is_empty() { Criterion::Job(job.id) } else { Criterion::Marked(id.clone()) };
    let targets = Targets::Watched { criterion, user: Some(job.user) };
    let program = super::run::program(arguments, &targets);
    let output = std::path::absolute(arguments.output.clone().unwrap_or_else(|| new_folder(&program)))?;
    let is_used = output.join(FOLDER).read_dir().is_ok_and(|mut files| files.next().is_some());
    ensure!(!is_used, "{} holds an earlier recording; choose another folder with -o, or remove it", output.display());
    Ok((setup, Orders { targets, output: Some(output), program, id, nodes: job.nodes.join(",") }, environment))
}

/// The nodes keep the duration themselves.
fn follow(job: &Job, nodes: &mut Nodes, launched: &Launched, duration: Option<Duration>) {
    let (start, mut polled) = (Instant::now(), Instant::now());
    let is_time_up = || duration.is_some_and(|duration| start.elapsed() > duration);
    while nodes.listen() && !nodes.step.input.has_stopped() && !is_time_up() && launched.has_ended() != Some(true) {
        if launched.has_ended().is_none()
            && polled.elapsed() > (start.elapsed() / 10).clamp(POLL_PERIODS[0], POLL_PERIODS[1])
        {
            if job.has_ended() {
                return;
            }
            polled = Instant::now();
        }
    }
}

/// Where the job's threads are, on all its nodes.
pub fn sightings(id: u32, timeout: Duration) -> Result<Vec<Sighting>> {
    let job = Job::find(id)?;
    let mut nodes = Nodes::start(
        &job,
        &job.nodes,
        &["status", "--as-node", "--job", &id.to_string()].map(OsString::from),
        timeout,
    )?;
    become_caller()?;
    nodes.listen_until(|_| false);
    let silent = nodes.those(|stage| stage != Stage::Gone);
    if !silent.is_empty() {
        warn(format_args!("no answer from {}", silent.iter().format(", ")));
    }
    Ok(std::mem::take(&mut nodes.sightings))
}
