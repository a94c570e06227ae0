//! A measurement, from the arguments to the outputs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::client::NO_PRIVILEGE;
use super::launch::Launched;
use super::unprivileged::Unprivileged;
use super::user::{Environment, become_caller};
use super::watch::Watch;
use super::{Collector, Usage, arguments};
use crate::backends::{self, Conversion, Printer};
use crate::collector::{Job, Report, Targets};
use crate::control::{Control, Level};
use crate::counters::{Plan, Wishes};
use crate::kernel::Options;
use crate::measure::Measurement;
use crate::model::{Filter, Pattern, Pid, printable};
use crate::plan::Selection;
use crate::progress::{say, warn};
use crate::recording::{Run, Writer};
use crate::targets;

/// How long a command's descendants may outlive it before we explain why we are still here.
const LINGERING: Duration = Duration::from_secs(2);

/// Where the reports come from.
enum Source {
    Collector(Collector),
    Unprivileged(Box<Unprivileged>),
}

struct Session {
    source: Source,
    measurement: Measurement,
    command: Vec<OsString>,
    environment: Environment,
    launched: Launched,
    duration: Option<Duration>,
    /// `Default`, when it follows the run.
    printer: Option<Printer>,
    /// The control file's names that are no function's, and what to say of each.
    unmatched: Vec<(Pattern, String)>,
    has_begun: bool,
}

pub fn run(arguments: arguments::Run, options: Options) -> Result<ExitCode> {
    let (mut backends, settings) = (arguments.backends.get(), &arguments.backends.settings);
    let (direct, environment) = if arguments.dry_run || arguments.unprivileged {
        (None, become_caller()?)
    } else {
        Collector::start_directly()?
    };
    let control = arguments.config.as_deref().map(Control::read).transpose().map_err(Usage)?.unwrap_or_default();
    let pids: Vec<Pid> = arguments.pid.iter().map(|&id| targets::find(id)).try_collect()?;
    let filter = arguments.scorep_filter.as_deref().filter(|_| backends.contains(&backends::SCOREP));
    let filter = filter.map(Filter::read).transpose().map_err(Usage)?.unwrap_or_default();
    let mut selection = Selection { filter, ..arguments.functions.into() };
    selection.include.extend(control.directives.iter().map(|it| &it.region).unique_by(|it| it.text()).cloned());
    let memory = settings.memory().map_err(Usage)?;
    let mut wishes = Wishes::read(&arguments.counters).map_err(Usage)?;
    wishes.energy |= backends.contains(&backends::MERIC);
    wishes.ipc &= backends.iter().any(|backend| backend.shows_ipc());
    if settings.mess_config.is_some() && wishes.uncore.is_empty() {
        wishes.uncore.push("UNC_M_CAS_COUNT:ALL".into());
    }
    let plan = Plan::of(&wishes).map_err(Usage)?;
    if arguments.dry_run {
        super::print(&super::counters::describe(&wishes, &plan))?;
        return (!pids.is_empty())
            .then(|| super::list::dry_run(&arguments.pid, selection))
            .transpose()
            .map(|_| ExitCode::SUCCESS);
    }
    if arguments.counters.wants_energy() && !plan.sampled.iter().any(|it| it.gauge.quantity.is_energy()) {
        warn("energy is unavailable: this machine shows no RAPL counters; `nesmik-trace doctor` tells more");
    }

    let is_live = !arguments.record_only && backends.contains(&backends::DEFAULT);
    let used = backends.iter().map(|backend| backend.uses(settings)).chain(wishes.are_any().then_some(Level::Profile));
    let level = control.initial.or(arguments.level).or(used.max()).unwrap_or_default();
    backends.retain(|backend| !(is_live && *backend == backends::DEFAULT));
    let has_timeline =
        level == Level::Trace || control.asks_for(Level::Trace) || backends.iter().any(|it| it.needs_timeline());
    let program = match arguments.command.first() {
        Some(program) => Path::new(program).file_name().unwrap_or_default().display().to_string(),
        None => pids.iter().find_map(|&pid| targets::live_thread(pid)).map(targets::program).unwrap_or_default(),
    };

    let is_late = !pids.is_empty();
    let mut source = match (!arguments.unprivileged).then(|| Collector::or_through_sudo(direct)).flatten() {
        Some(collector) => Source::Collector(collector),
        None => {
            ensure!(wishes.are_any() || arguments.unprivileged, NO_PRIVILEGE);
            let own = Unprivileged::start(&wishes, pids.clone(), &program, arguments.duration)?;
            warn(
                "regions and MPI calls need privilege (sudo); without it, the sockets and the command as a whole are measured",
            );
            backends.retain(|backend| arguments.backends.are_named() || *backend != backends::TALP);
            Source::Unprivileged(Box::new(own))
        }
    };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let output = arguments.output.unwrap_or_else(|| new_folder(&program));
    let writer = Writer::create(&output, &host, arguments.max_size.map(|size| size.0))?;
    let is_unprobed = matches!(source, Source::Unprivileged(_));
    let run =
        Run { host, program, cpus: targets::node_cpus(), level, has_timeline, is_late, is_unprobed, ..Run::default() };

    let launched = Launched::default();
    let asked = match &mut source {
        Source::Unprivileged(own) => launched.handle_signals(own.stopper.clone()),
        Source::Collector(collector) => launched.handle_signals(collector.stopper()).and_then(|()| {
            let targets = if is_late { Targets::Running(pids) } else { Targets::Launched };
            collector.ask(options, Job::Measure { targets, selection, wishes, duration: arguments.duration })
        }),
    };
    let mut session = Session {
        source,
        measurement: Measurement::new(writer, run, control.directives),
        command: arguments.command,
        environment,
        launched,
        duration: arguments.duration,
        printer: is_live.then(Printer::default),
        unmatched: Vec::new(),
        has_begun: false,
    };
    let measured = asked.and_then(|()| session.follow());
    let conversion = Conversion {
        backends: &backends,
        settings,
        memory: &memory,
        cut: Default::default(),
        labels: Default::default(),
    };
    session.finish(measured, &output, (!arguments.record_only).then_some(conversion))
}

fn new_folder(program: &str) -> PathBuf {
    let program = program.replace(|it: char| !it.is_alphanumeric() && !"._+-".contains(it), "_");
    let name = format!(
        "nesmik-{}-{}",
        program.chars().take(48).collect::<String>(),
        jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S")
    );
    let names = (1..).map(|number| PathBuf::from(if number == 1 { name.clone() } else { format!("{name}-{number}") }));
    // Creating it claims it. Any other failure is explained when the recording is created.
    let is_taken =
        |name: &PathBuf| std::fs::create_dir(name).is_err_and(|it| it.kind() == std::io::ErrorKind::AlreadyExists);
    names.into_iter().find(|name| !is_taken(name)).unwrap_or_default()
}

impl Session {
    fn next(&mut self) -> Result<Option<Report>> {
        match &mut self.source {
            Source::Collector(collector) => collector.next(),
            Source::Unprivileged(own) => own.next(&mut self.launched),
        }
    }

    fn follow(&mut self) -> Result<()> {
        let mut watch = Watch::new(self.duration, self.printer.is_some() || !self.command.is_empty());
        let mut last_alive = Some(Instant::now());
        while let Some(report) = self.next()? {
            match &report {
                Report::Warning(text) => watch.aside(|| warn(text)),
                // An annotation may yet turn out to have that name.
                Report::Unmatched(pattern, text) if self.measurement.is_directed(pattern) => {
                    self.unmatched.push((pattern.clone(), text.clone()))
                }
                Report::Unmatched(_, text) => watch.aside(|| warn(text)),

                Report::Reached(_) if self.has_begun => {
                    watch.update(self.measurement.records, self.measurement.writer().size());
                    if self.launched.has_ended() != Some(true) {
                        last_alive = Some(Instant::now());
                    } else if last_alive.take_if(|time| time.elapsed() > LINGERING).is_some() {
                        watch.aside(|| say("the command has ended, but processes that it started go on; Ctrl-C stops measuring them"));
                    }
                }
                _ => {}
            }
            let is_start = matches!(report, Report::Attached { .. });
            self.measurement.add(report)?;
            if is_start {
                watch = Watch::new(self.duration, self.printer.is_some() || !self.command.is_empty());
                self.begin()?;
            }
            self.print_events();
        }
        ensure!(self.measurement.tables().state.is_finished, "the collector has died; the job runs on without probes");
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        let tables = self.measurement.tables();
        let until = match (self.duration, self.command.is_empty()) {
            (Some(duration), _) => format!("for {}", humantime::format_duration(duration)),
            (None, true) => "until it ends, or Ctrl-C".into(),
            (None, false) => "from its start".into(),
        };
        say(format_args!("attached; measuring {} {until}", printable(&tables.run.program)));
        self.launched.start(&self.command, &self.environment)?;
        self.has_begun = true;
        Ok(())
    }

    fn print_events(&mut self) {
        let Some(printer) = self.printer.as_mut().filter(|_| !self.measurement.events().is_empty()) else { return };
        for event in self.measurement.events() {
            if let Some((process, tid)) = self.measurement.thread(event.thread) {
                printer.print(event.time, process, tid, &event.step, self.measurement.regions());
            }
        }
        printer.flush();
    }

    /// Writes what there is, whatever has gone wrong, and then leaves the last word to a launched command.
    fn finish(mut self, measured: Result<()>, output: &Path, conversion: Option<Conversion>) -> Result<ExitCode> {
        drop(self.source);
        if !self.has_begun {
            self.measurement.discard();
            return measured.map(|()| ExitCode::FAILURE);
        }
        let (recording, recorded) = self.measurement.finish();
        let is_found = |pattern: &Pattern| recording.tables.regions.iter().any(|region| pattern.matches(&region.name));
        self.unmatched.iter().filter(|(pattern, _)| !is_found(pattern)).for_each(|(_, text)| warn(text));
        let has_regions = !recording.tables.regions.is_empty() || !recording.tables.run.gauges.is_empty();
        let recordings = [recording];
        let next = if conversion.is_some() { "results are" } else { "the recording for `nesmik-trace convert` is" };
        let labels = Conversion::labels_of(&recordings).collect();
        let written = conversion.map_or(Ok(()), |it| Conversion { labels, ..it }.write(&recordings, output));
        let failures: Vec<_> = [measured, recorded, written].into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| say(format_args!("error: {error:#}")));
        say(format_args!("detached; {next} in {}", output.display()));
        let own = if failures.is_empty() && (has_regions || !self.command.is_empty()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
        Ok(self.launched.wait()?.filter(|&status| status != ExitCode::SUCCESS).unwrap_or(own))
    }
}
