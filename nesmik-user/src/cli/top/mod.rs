//! `top`: the node's MPI jobs as they run.

mod metrics;
mod screen;
mod text;

use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use screen::Screen;

use super::Collector;
use super::arguments::Top;
use super::launch::Launched;
use crate::analysis::{Efficiencies, Pop, Share};
use crate::backends::write_file;
use crate::collector::{Job, Measuring, Mode, Report};
use crate::counters::{Pmus, Wishes, memory_gauges};
use crate::kernel::Options;
use crate::measure::{Look, Monitor, RankState};
use crate::model::Rank;
use crate::plan::Selection;
use crate::targets::{self, Criterion, Targets};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// The ranks of one world on this node.
struct World {
    name: String,
    job: Option<u32>,
    program: String,
    size: Option<u32>,
    ranks: Vec<(u32, RankState)>,
    efficiencies: Efficiencies,
}

struct View {
    host: String,
    worlds: Vec<World>,
    bytes_per_second: Option<f64>,
    watts: Option<f64>,
}

impl World {
    fn of(states: Vec<RankState>) -> Option<Self> {
        let first = states.first()?.process.clone();
        let Rank { world: name, size, .. } = first.rank?;
        let ranks = states.into_iter().filter_map(|state| Some((state.process.rank.as_ref()?.rank, state)));
        // A rank's forked child looks like it, and makes no MPI calls.
        let ranks = ranks
            .sorted_by_key(|(rank, state)| (*rank, std::cmp::Reverse(state.mpi)))
            .unique_by(|it| it.0)
            .collect_vec();
        // A rank that has just begun counts as if it had been there all along.
        let elapsed = ranks.iter().map(|(_, state)| state.measured).max()?;
        let share = |(member, (_, state)): (usize, &(u32, RankState))| {
            let mpi = (mpi_share(state) * elapsed as f64) as u64;
            Share { member, cpus: 1, elapsed, mpi, useful: elapsed.saturating_sub(mpi).max(1), ..Share::default() }
        };
        let efficiencies = Pop { shares: ranks.iter().enumerate().map(share).collect() }.efficiencies();
        (elapsed > 0).then_some(Self { name, job: first.job, program: first.program, size, ranks, efficiencies })
    }
}

fn mpi_share(state: &RankState) -> f64 {
    state.mpi as f64 / state.measured.max(1) as f64
}

impl View {
    fn of(Look { ranks, cache_lines, watts }: Look) -> Self {
        let worlds =
            ranks.into_iter().into_group_map_by(|state| state.process.rank.as_ref().map(|rank| rank.world.clone()));
        let worlds = worlds.into_values().filter_map(World::of).sorted_by_key(|world| (world.job, world.name.clone()));
        let bytes_per_second = cache_lines.map(|lines| lines * crate::mess::System::default().line_bytes);
        Self { host: targets::node_name(), worlds: worlds.collect(), bytes_per_second, watts }
    }
}

pub fn top(arguments: &Top, options: Options) -> Result<()> {
    let (direct, _) = Collector::start_directly()?;
    let save = |view: &View| {
        arguments
            .prometheus
            .iter()
            .try_for_each(|path| write_file(path, |file| Ok(file.write_all(metrics::render(view).as_bytes())?)))
    };
    let nothing = View::of(Look::default());
    save(&nothing)?;
    let mut collector = Collector::or_through_sudo(direct).context(super::client::NO_PRIVILEGE)?;
    Launched::default().handle_signals(collector.stopper())?;
    let interval = arguments.interval.max(SHORTEST_INTERVAL);
    let uncore = (!memory_gauges(&Pmus::read()).is_empty()).then(|| "UNC_M_CAS_COUNT:ALL".into()).into_iter().collect();
    let wishes = Wishes { uncore, energy: true, period: Some(interval / 2), ..Wishes::default() };
    let measuring = Measuring {
        selection: Selection::default(),
        wishes,
        duration: Some(arguments.renew.max(interval * 4)),
        mode: Mode::Monitor,
    };
    collector
        .ask(options, Job::Measure(Targets::Watched { criterion: Criterion::Mpi, user: None }, measuring.into()))?;

    let screen = (stdout().is_terminal() && !arguments.quiet).then(|| Screen::open(collector.stopper())).transpose()?;
    let afresh = || Monitor::new(arguments.budget.max_overhead, targets::node_cpus());
    let (mut monitor, mut last, mut updates) = (afresh(), 0, 0);
    while Some(updates) != arguments.updates {
        let Some(report) = collector.next()? else {
            ensure!(collector.stopper().has_stopped(), "the collector has died; the jobs run on without probes");
            break;
        };
        monitor.add(&report);
        monitor.take_orders().iter().for_each(|order| collector.stopper().order(order));
        if matches!(report, Report::Detached(_)) {
            (monitor, last) = (afresh(), 0);
        }
        if !matches!(report, Report::Reached(_)) || Duration::from_nanos(monitor.time() - last) < interval {
            continue;
        }
        let view = View::of(monitor.look());
        (last, updates) = (monitor.time(), updates + 1);
        save(&view)?;
        match &screen {
            Some(screen) => screen.show(&view)?,
            // A reader that has left, like `head`, ends us.
            None if !arguments.quiet
                && writeln!(stdout(), "{}\n", text::lines(&view, 0, usize::MAX).join("\n")).is_err() =>
            {
                break;
            }
            None => {}
        }
    }
    // Figures that nobody keeps up would be taken for current ones.
    if Some(updates) == arguments.updates { Ok(()) } else { save(&nothing) }
}
