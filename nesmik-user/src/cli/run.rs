//! A measurement, from the arguments to its start.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::client::NO_PRIVILEGE;
use super::cluster::{self, Node, Orders};
use super::launch::Launched;
use super::session::{Session, Source};
use super::setup::{Setup, new_folder};
use super::unprivileged::Unprivileged;
use super::user::become_caller;
use super::{Collector, Usage, arguments};
use crate::backends::{self, Printer};
use crate::collector::{Job, Measuring, Mode};
use crate::counters::Plan;
use crate::kernel::Options;
use crate::measure::Measurement;
use crate::model::Pid;
use crate::progress::warn;
use crate::recording::{Run, Writer};
use crate::targets::{self, Criterion, Targets};

pub fn run(mut arguments: arguments::Run, options: Options) -> Result<ExitCode> {
    if let Some(job) = cluster::job_to_spread_over(&arguments) {
        return cluster::measure(job, &arguments);
    }
    let node = arguments.choice.as_node.then(Node::default);
    let orders = match &node {
        Some(node) => node.orders(),
        None => Some(Orders::own(&arguments)?),
    };
    let Some(orders) = orders else { return Ok(ExitCode::FAILURE) };
    if node.is_some() {
        (arguments.record_only, arguments.command) = (true, Vec::new());
    }
    measure(&arguments, orders, node.as_ref(), options)
}

/// What to call the run.
pub fn program(arguments: &arguments::Run, targets: &Targets) -> String {
    match (arguments.command.first(), targets.criterion()) {
        (Some(program), _) => Path::new(program).file_name().unwrap_or_default().display().to_string(),
        (_, Some(Criterion::Job(id))) => format!("job {id}"),
        (_, Some(Criterion::Cgroup(path))) => path.file_name().unwrap_or_default().display().to_string(),
        (_, Some(_)) => "MPI".into(),
        (_, None) => {
            targets.named().iter().find_map(|&pid| targets::live_thread(pid)).map(targets::program).unwrap_or_default()
        }
    }
}

fn dry_run(setup: Setup, plan: &Plan, targets: &Targets) -> Result<()> {
    super::print(&super::counters::describe(&setup.wishes, plan))?;
    let pids: Vec<u32> = targets.now(Pid(std::process::id()))?.into_iter().map(|pid| pid.0).collect();
    if pids.is_empty() { Ok(()) } else { super::list::dry_run(&pids, setup.selection) }
}

fn measure(arguments: &arguments::Run, orders: Orders, node: Option<&Node>, options: Options) -> Result<ExitCode> {
    let Orders { targets, output, program, id, nodes } = orders;
    let (direct, environment) = if arguments.dry_run || arguments.unprivileged {
        (None, become_caller()?)
    } else {
        Collector::start_directly()?
    };
    let mut setup = Setup::read(arguments)?;
    let plan = Plan::of(&setup.wishes).map_err(Usage)?;
    if arguments.dry_run {
        return dry_run(setup, &plan, &targets).map(|()| ExitCode::SUCCESS);
    }
    if arguments.counters.wants_energy() && !plan.sampled.iter().any(|it| it.gauge.quantity.is_energy()) {
        warn("energy is unavailable: this machine shows no RAPL counters; `nesmik-trace doctor` tells more");
    }
    let is_live = !arguments.record_only && setup.backends.contains(&backends::DEFAULT);
    setup.backends.retain(|backend| !(is_live && *backend == backends::DEFAULT));

    let mut source = match (!arguments.unprivileged).then(|| Collector::or_through_sudo(direct)).flatten() {
        Some(collector) => Source::Collector(collector),
        None => {
            ensure!(setup.wishes.are_any() || arguments.unprivileged, NO_PRIVILEGE);
            let own = Unprivileged::start(&setup.wishes, &targets, &program, arguments.duration)?;
            warn(
                "regions and MPI calls need privilege (sudo); without it, the sockets and the command as a whole are measured",
            );
            setup.backends.retain(|backend| arguments.backends.are_named() || *backend != backends::TALP);
            Source::Unprivileged(Box::new(own))
        }
    };
    let (host, output) = (targets::node_name(), output.unwrap_or_else(|| new_folder(&program)));
    let writer = Writer::create(&output, &host, arguments.max_size.map(|size| size.0))?;
    let run = Run {
        host,
        program,
        id,
        nodes,
        cpus: targets::node_cpus(),
        level: setup.level,
        has_timeline: setup.keeps_timeline(),
        is_late: targets != Targets::Launched,
        is_unprobed: matches!(source, Source::Unprivileged(_)),
        ..Run::default()
    };

    let (launched, is_watching) = (Launched::default(), targets.criterion().is_some());
    let asked = launched.handle_signals(source.stopper()).and_then(|()| {
        let Source::Collector(collector) = &mut source else { return Ok(()) };
        let mode = if node.is_some() { Mode::Together } else { Mode::Alone };
        let measuring = Measuring {
            selection: setup.selection.clone(),
            wishes: setup.wishes.clone(),
            duration: arguments.duration,
            mode,
        };
        collector.ask(
            Options { exit_alarms: !setup.selection.alarms.exits.is_empty(), ..options },
            Job::Measure(targets, measuring.into()),
        )
    });
    let mut session = Session {
        source,
        measurement: Measurement::new(writer, run, setup.control.directives.clone(), arguments.budget.max_overhead),
        command: &arguments.command,
        environment,
        launched,
        duration: arguments.duration,
        printer: is_live.then(Printer::default),
        node,
        unmatched: Vec::new(),
        is_watching,
        has_begun: false,
    };
    let measured = asked.and_then(|()| session.follow());
    session.finish(measured, &output, (!arguments.record_only).then_some(&setup))
}
