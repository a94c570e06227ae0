//! Follows a measurement on this node, from the first report to the outputs.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Collector;
use super::client::Stopper;
use super::cluster::Node;
use super::launch::Launched;
use super::setup::Setup;
use super::unprivileged::Unprivileged;
use super::user::Environment;
use super::watch::Watch;
use crate::backends::Printer;
use crate::collector::Report;
use crate::measure::Measurement;
use crate::model::{Pattern, printable};
use crate::progress::{say, warn};

/// How long a command's descendants may outlive it before we explain why we are still here.
const LINGERING: Duration = Duration::from_secs(2);

/// Where the reports come from.
pub enum Source {
    Collector(Collector),
    Unprivileged(Box<Unprivileged>),
}

pub struct Session<'a> {
    pub source: Source,
    pub measurement: Measurement,
    pub command: &'a [OsString],
    pub environment: Environment,
    pub launched: Launched,
    pub duration: Option<Duration>,
    /// `Default`, when it follows the run.
    pub printer: Option<Printer>,
    /// Where another process speaks for the whole job.
    pub node: Option<&'a Node>,
    /// The control file's names that are no function's, and what to say of each.
    pub unmatched: Vec<(Pattern, String)>,
    /// Whether processes become targets by what they are, and not only by descent.
    pub is_watching: bool,
    pub has_begun: bool,
}

impl Source {
    pub fn stopper(&self) -> Stopper {
        match self {
            Self::Collector(collector) => collector.stopper(),
            Self::Unprivileged(own) => own.stopper.clone(),
        }
    }
}

pub fn say_attached(what: &str, duration: Option<Duration>, is_launched: bool) {
    let until = match (duration, is_launched) {
        (Some(duration), _) => format!("for {}", humantime::format_duration(duration)),
        (None, false) => "until it ends, or Ctrl-C".into(),
        (None, true) => "from its start".into(),
    };
    say(format_args!("attached; measuring {} {until}", printable(what)));
}

pub fn say_detached(output: &Path, has_results: bool) {
    let what = if has_results { "results are" } else { "the recording for `nesmik-trace convert` is" };
    say(format_args!("detached; {what} in {}", output.display()));
}

impl Session<'_> {
    fn next(&mut self) -> Result<Option<Report>> {
        match &mut self.source {
            Source::Collector(collector) => collector.next(),
            Source::Unprivileged(own) => own.next(&mut self.launched),
        }
    }

    pub fn follow(&mut self) -> Result<()> {
        let mut watch = Watch::new(self.duration, self.printer.is_some() || !self.command.is_empty());
        let (mut last_alive, mut may_warn) = (Some(Instant::now()), !self.is_watching);
        while let Some(report) = self.next()? {
            match &report {
                Report::Warning(text) => watch.aside(|| warn(text)),
                // An annotation may yet turn out to have that name.
                Report::Unmatched(pattern, text) if self.measurement.is_directed(pattern) => {
                    self.unmatched.push((pattern.clone(), text.clone()))
                }
                Report::Unmatched(_, text) => watch.aside(|| warn(text)),

                Report::Ready => self.node.into_iter().for_each(|node| node.await_start(self.source.stopper())),
                Report::Attached { .. } => self.measurement.set_tardy(self.node.is_some_and(Node::is_tardy)),
                Report::Process(process) if process.program == "srun" && std::mem::take(&mut may_warn) => {
                    watch.aside(|| {
                        warn("what srun starts is not its descendant, and is not measured; name the job with --job")
                    })
                }
                Report::Reached(_) if self.has_begun => {
                    watch.update(self.measurement.records(), self.measurement.writer().size());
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
            self.measurement.take_orders().iter().for_each(|order| self.source.stopper().order(order));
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
        match self.node {
            Some(node) => node.say_measuring(),
            None => say_attached(&self.measurement.tables().run.program, self.duration, !self.command.is_empty()),
        }
        self.launched.start(self.command, &self.environment)?;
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
    pub fn finish(mut self, measured: Result<()>, output: &Path, setup: Option<&Setup>) -> Result<ExitCode> {
        drop(self.source);
        if !self.has_begun {
            self.measurement.discard();
            return measured.map(|()| ExitCode::FAILURE);
        }
        let (recording, recorded) = self.measurement.finish();
        let is_found = |pattern: &Pattern| recording.tables.regions.iter().any(|region| pattern.matches(&region.name));
        self.unmatched.iter().filter(|(pattern, _)| !is_found(pattern)).for_each(|(_, text)| warn(text));
        let has_regions = !recording.tables.regions.is_empty() || !recording.tables.run.gauges.is_empty();
        let written = setup.map_or(Ok(()), |setup| setup.convert(&[recording], output));
        let failures: Vec<_> = [measured, recorded, written].into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| say(format_args!("error: {error:#}")));
        if self.node.is_none() {
            say_detached(output, setup.is_some());
        }
        let own = if failures.is_empty() && (has_regions || self.is_watching || !self.command.is_empty()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
        Ok(self.launched.wait()?.filter(|&status| status != ExitCode::SUCCESS).unwrap_or(own))
    }
}
