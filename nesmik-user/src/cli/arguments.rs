use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{StringValueParser, TypedValueParser};
use clap::{Arg, ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::analysis::Cut;
use crate::apis::annotations::Custom;
use crate::backends::{self, Backend, Settings};
use crate::control::Level;
use crate::kernel;
use crate::measure::Limit;
use crate::model::Pattern;
use crate::model::parse_duration;
use crate::plan::Selection;
use crate::targets::{self, Criterion, Targets};

const EXAMPLES: &str = "Examples:
  sudo nesmik-trace --pid 4242 --duration 30s
  sudo nesmik-trace --job 812345 --duration 30s -b TALP,HTML
  nesmik-trace -f 'Solver::*' -o run1 -- mpirun -n 4 ./app
  nesmik-trace convert run1 -b TALP";

/// Measures unmodified, even already running, MPI programs
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true, subcommand_value_name = "SUBCOMMAND")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub options: KernelOptions,
}

impl Arguments {
    /// A variable that is set to nothing counts as not set.
    pub fn read() -> Self {
        fn without_empty_variables(command: clap::Command) -> clap::Command {
            let is_empty =
                |argument: &Arg| argument.get_env().and_then(std::env::var_os).is_some_and(|it| it.is_empty());
            command
                .mut_args(|it| if is_empty(&it) { it.env(None) } else { it })
                .mut_subcommands(without_empty_variables)
        }
        Self::from_arg_matches(&without_empty_variables(Self::command()).get_matches())
            .unwrap_or_else(|error| error.exit())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write outputs from the recordings of earlier runs
    Convert(Convert),
    /// Show the functions of a file or process, and why any cannot be probed
    List(List),
    /// Show where each rank of a job is, without setting a probe
    Status(Status),
    /// Show this node's MPI jobs as they run
    Top(Top),
    /// Add MESS's memory metrics to a Paraver trace, as mess-prv does
    Mess(Mess),
    /// Check what this machine offers, and say how to get what it lacks
    Doctor,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Manual,
    #[command(hide = true)]
    Collect,
}

#[derive(Args)]
#[command(group = ArgGroup::new("one").args(["pid", "job", "cgroup", "all"]))]
pub struct Choice {
    /// Running processes, with their threads and descendants
    #[arg(short, long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// A Slurm job, with all its nodes and steps
    #[arg(short, long, value_name = "ID")]
    pub job: Option<u32>,
    /// The processes of a cgroup, and of those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every MPI process of this node
    #[arg(long)]
    pub all: bool,
    /// Stay on this node, even in a Slurm job
    #[arg(long)]
    pub local: bool,
    /// How long to wait for a node to begin or to finish
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "60s")]
    pub node_timeout: Duration,
    /// Be one of a job's nodes, and take orders from standard input
    #[arg(long, hide = true)]
    pub as_node: bool,
}

impl Choice {
    /// On this node.
    pub fn targets(&self) -> anyhow::Result<Targets> {
        let cgroup = self.cgroup.as_deref().map(Criterion::cgroup).transpose()?;
        Ok(match self.job.map(Criterion::Job).or(cgroup).or(self.all.then_some(Criterion::Mpi)) {
            Some(criterion) => Targets::Watched { criterion, user: None },
            None if self.pid.is_empty() => Targets::Launched,
            None => Targets::Running(self.pid.iter().map(|&id| targets::find(id)).collect::<anyhow::Result<_>>()?),
        })
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("task").args(["pid", "job", "cgroup", "all"]).required(true))]
pub struct Status {
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Budget {
    /// The share of a thread's time that probes may take, after a first 0.1 s; `off` measures every call
    #[arg(long, value_name = "LIMIT", default_value = "5%")]
    pub max_overhead: Limit,
}

#[derive(Args)]
pub struct Top {
    /// The time between updates
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    pub interval: Duration,
    /// End after this many
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub updates: Option<u64>,
    /// Keep the figures in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    pub prometheus: Option<PathBuf>,
    #[command(flatten)]
    pub budget: Budget,
    /// Show nothing
    #[arg(short, long, requires = "prometheus")]
    pub quiet: bool,
    /// Attach anew this often, which frees all that was gathered
    #[arg(long, hide = true, value_parser = parse_duration, default_value = "10min")]
    pub renew: Duration,
}

#[derive(Args)]
#[command(group = ArgGroup::new("task").args(["pid", "job", "cgroup", "all", "command", "dry_run"]).multiple(true).required(true))]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub functions: Functions,
    /// Tool-control file
    #[arg(short, long, value_name = "FILE", env = "NESMIK_CONFIG_FILE")]
    pub config: Option<PathBuf>,
    /// The first level, unless the control file sets one [default: the highest that the back ends use]
    #[arg(long, env = "NESMIK_MEASUREMENT_LEVEL", ignore_case = true)]
    pub level: Option<Level>,
    /// Output folder [default: nesmik-<program>-<time>]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Detach after this long, such as 30s or 5min
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub budget: Budget,
    /// Stop the timeline where the recording would outgrow this, such as 500MB
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<bytesize::ByteSize>,
    /// Leave the back ends to `convert`
    #[arg(long)]
    pub record_only: bool,
    /// Show what would be probed and counted, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not try sudo: measure the sockets, and the command as a whole
    #[arg(long)]
    pub unprivileged: bool,
    /// A program to launch and measure, with its arguments
    #[arg(last = true, conflicts_with_all = ["pid", "cgroup", "all"])]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub backends: Backends,
    /// SCOREP: a Score-P filter file, which narrows the selected functions
    #[arg(long, value_name = "FILE", env = "SCOREP_FILTERING_FILE")]
    pub scorep_filter: Option<PathBuf>,
    #[command(flatten)]
    pub counters: crate::counters::Arguments,
}

#[derive(Args)]
pub struct Mess {
    /// A trace with memory counters, ours or Extrae's
    #[arg(value_name = "IN.prv")]
    pub input: PathBuf,
    #[arg(value_name = "OUT.prv")]
    pub output: PathBuf,
    /// MESS's configuration for the machine that made the trace
    #[arg(value_name = "CONFIG.json")]
    pub config: PathBuf,
    /// MESS's data folder, or one system's curves; without it there is neither latency nor stress
    #[arg(long, value_name = "DIR")]
    pub curves: Option<PathBuf>,
    /// Judge each memory controller, and not each socket
    #[arg(short, long)]
    pub memory_channel: bool,
    /// Keep the program's own records
    #[arg(short, long)]
    pub keep_original: bool,
    /// Print no warnings
    #[arg(short = 'w', long)]
    pub no_warnings: bool,
    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
pub struct Convert {
    /// Output folders of runs; their Paraver traces get one numbering
    #[arg(required = true, value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    /// Where to write, for one run [default: its own folder]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Leave out what is earlier, counted from the attach
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Leave out what is later
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
    /// Keep only these ranks, such as 0-3,8
    #[arg(long, value_delimiter = ',', value_parser = ranks)]
    ranks: Vec<RangeInclusive<u32>>,
    #[command(flatten)]
    pub backends: Backends,
}

impl Convert {
    pub fn cut(&self) -> Cut {
        let [from, to] = [self.from, self.to].map(|time| time.map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX)));
        Cut { from, to, ranks: self.ranks.clone() }
    }
}

fn ranks(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write ranks like 0-3,8".into())
}

#[derive(Args, Clone)]
pub struct Functions {
    /// Functions to measure as regions: a glob on source names, optionally with one on library names
    #[arg(short, long, value_name = "PATTERN[@OBJECT]", value_parser = pattern())]
    function: Vec<Pattern>,
    /// Functions to leave out
    #[arg(short = 'x', long, value_name = "PATTERN[@OBJECT]", value_parser = pattern())]
    exclude: Vec<Pattern>,
    /// The program's own functions that start and stop a named region; N is the argument with the name
    #[arg(long, value_name = "START[:N],STOP[:N]")]
    annotation: Vec<Custom>,
}

impl From<Functions> for Selection {
    fn from(functions: Functions) -> Self {
        Self {
            include: functions.function,
            exclude: functions.exclude,
            annotations: functions.annotation,
            ..Self::default()
        }
    }
}

#[derive(Args)]
pub struct Backends {
    /// Outputs to write [default: TALP]
    #[arg(short, long, value_name = "NAME", env = "NESMIK_BACKEND", value_delimiter = ',', value_parser = backends::find)]
    backend: Vec<&'static Backend>,
    #[command(flatten)]
    pub settings: Settings,
}

impl Backends {
    pub fn are_named(&self) -> bool {
        !self.backend.is_empty()
    }

    pub fn get(&self) -> Vec<&'static Backend> {
        if self.backend.is_empty() { vec![backends::TALP] } else { self.backend.clone() }
    }
}

#[derive(Args)]
pub struct List {
    /// An executable or library, unless --pid is given; then patterns, as for -f
    #[arg(value_name = "FILE|PATTERN", required_unless_present_any = ["pid", "counters"])]
    pub words: Vec<OsString>,
    /// Show this machine's counters instead
    #[arg(long, conflicts_with = "pid")]
    pub counters: bool,
    /// Processes, with their descendants
    #[arg(short, long, value_delimiter = ',')]
    pub pid: Vec<u32>,
    #[command(flatten)]
    pub functions: Functions,
}

#[derive(Args)]
#[command(next_help_heading = None)]
pub struct KernelOptions {
    /// Log what the collector and its eBPF programs do
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Attach as on kernels without `uprobe_multi`
    #[arg(long, global = true, hide = true, env = "NESMIK_WITHOUT_UPROBE_MULTI")]
    without_uprobe_multi: bool,
}

impl From<KernelOptions> for kernel::Options {
    fn from(KernelOptions { verbose, without_uprobe_multi }: KernelOptions) -> Self {
        Self { verbose, without_uprobe_multi, ..Self::default() }
    }
}

fn pattern() -> impl TypedValueParser<Value = Pattern> {
    StringValueParser::new().map(Pattern::from)
}
