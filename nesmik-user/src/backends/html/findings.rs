//! What costs most, in plain sentences.

use itertools::Itertools;
use serde::Serialize;

use super::rare;
use super::tree::USEFUL_TIME;
use crate::analysis::{CallTree, Experiment, Member, Pop, Share};
use crate::backends::table::{marked, short_name};
use crate::model::{Nanos, Region, RegionKind, duration};
use crate::recording::{Clock, Node};

const MOST: usize = 6;
const MOST_OF_A_KIND: usize = 3;
/// Less of the time of all threads than this is not worth a sentence.
const LEAST_SHARE: f64 = 0.01;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    text: String,
    /// Of the time of all threads, without `MPI_Init`.
    share: f64,
    /// Where its link leads.
    path: Option<usize>,
    thread: Option<usize>,
    /// That of the call tree, unless it is the first.
    metric: Option<&'static str>,
    is_one_call: bool,
}

struct Analyst<'a> {
    experiment: &'a Experiment<'a>,
    tree: &'a CallTree,
    global: Option<&'a Pop>,
    thread_time: f64,
}

/// Losses come first, the greatest of them first, and then where the work is done.
pub fn of(experiment: &Experiment, tree: &CallTree, global: Option<&Pop>) -> Vec<Finding> {
    let thread_time = experiment.members.iter().map(|member| thread_time(experiment, member)).sum::<f64>().max(1.0);
    let analyst = Analyst { experiment, tree, global, thread_time };
    let of_paths = |find: &dyn Fn(usize) -> Option<Finding>, most| greatest((0..tree.0.len()).filter_map(find), most);
    let losses = [
        // A caller is blamed once.
        of_paths(&|path| analyst.mpi(path), MOST_OF_A_KIND).into_iter().unique_by(|it| it.path).collect(),
        of_paths(&|path| analyst.team(path), MOST_OF_A_KIND),
        of_paths(&|path| analyst.long_call(path), 1),
        greatest(analyst.serial().into_iter(), 1),
    ];
    let mut findings = greatest(losses.into_iter().flatten(), MOST - 1);
    findings.extend(of_paths(&|path| analyst.work(path), 1));
    findings
}

fn greatest(findings: impl Iterator<Item = Finding>, most: usize) -> Vec<Finding> {
    findings.k_largest_by(most, |a, b| a.share.total_cmp(&b.share)).collect()
}

fn calls(count: u64) -> String {
    if count == 1 { "1 call".into() } else { format!("{count} calls") }
}

/// Without `MPI_Init`. As in the efficiencies, workers count for as long as their process runs.
fn thread_time(experiment: &Experiment, member: &Member) -> f64 {
    let own = experiment.threads[member.threads.clone()].iter().filter(|thread| !thread.summary.is_worker);
    let lives = own.map(|thread| {
        let inits = thread.tree.iter().filter(|node| experiment.region(node.region).is_init());
        let life = thread.summary.end.saturating_sub(thread.summary.begin);
        inits.map(|node| node.inclusive[Clock::Wall]).fold(life, u64::saturating_sub) as f64
    });
    let (sum, longest) = lives.fold((0.0, 0.0), |(sum, longest), life| (sum + life, life.max(longest)));
    sum + longest * f64::from(member.process.threads.saturating_sub(1))
}

/// The process that spends longest outside MPI, the mean of that time, and its excess over the mean.
fn slowest(pop: &Pop) -> Option<(&Share, f64, f64)> {
    let outside = |it: &Share| it.elapsed as f64 - (it.mpi as f64 + it.worker_idle as f64) / it.cpus.max(1) as f64;
    let slowest = pop.shares.iter().max_by(|a, b| outside(a).total_cmp(&outside(b)))?;
    let mean = pop.shares.iter().map(outside).sum::<f64>() / pop.shares.len() as f64;
    Some((slowest, mean, outside(slowest) - mean))
}

impl Analyst<'_> {
    fn region(&self, path: usize) -> &Region {
        self.experiment.region(self.tree.0[path].region)
    }

    fn name(&self, path: usize) -> String {
        short_name(&marked(self.region(path)))
    }

    /// With its caller.
    fn place(&self, path: usize) -> String {
        let caller = self.tree.0[path].parent.map(|parent| format!(" under {}", self.name(parent)));
        self.name(path) + &caller.unwrap_or_default()
    }

    fn nodes(&self, path: usize) -> impl Iterator<Item = (usize, &Node)> {
        let nodes = self.tree.0[path].nodes.iter();
        nodes.map(|&(thread, node)| (thread, &self.experiment.threads[thread].tree[node as usize]))
    }

    fn sum(&self, path: usize, value: impl Fn(usize, &Node) -> u64) -> u64 {
        self.nodes(path).map(|(thread, node)| value(thread, node)).fold(0, u64::saturating_add)
    }

    /// Without its text yet, if the time matters.
    fn finding(&self, path: Option<usize>, time: Nanos) -> Option<Finding> {
        let share = time as f64 / self.thread_time;
        (share >= LEAST_SHARE).then(|| Finding { share, path, ..Finding::default() })
    }

    fn mpi(&self, path: usize) -> Option<Finding> {
        let region = Some(self.region(path)).filter(|it| it.kind == RegionKind::Mpi && !it.is_init())?;
        let time = self.sum(path, |_, node| node.exclusive);
        let finding = self.finding(Some(path), time)?;
        let calls = calls(self.sum(path, |_, node| node.calls));
        let text = format!("{} takes {} in {calls}.", self.place(path), duration(time));
        self.imbalance(path, time).or((!region.is_finalize()).then_some(Finding { text, ..finding }))
    }

    /// Blames the innermost caller whose uneven work explains half of the time in an MPI call, if the rank with the
    /// most work is indeed spared the wait.
    fn imbalance(&self, call: usize, time: Nanos) -> Option<Finding> {
        let callers = std::iter::successors(self.tree.0[call].parent, |&path| self.tree.0[path].parent);
        let blame = |path: Option<usize>, pop: &Pop| {
            let (slowest, mean, excess) = slowest(pop)?;
            let ranks = pop.shares.len() as f64;
            let is_other = |thread: usize| self.experiment.threads[thread].member != slowest.member;
            let waited = self.sum(call, |thread, node| if is_other(thread) { node.exclusive } else { 0 });
            let is_spared = (time - waited) as f64 * (ranks - 1.0) < 0.75 * waited as f64;
            if !is_spared || excess * ranks < time as f64 / 2.0 {
                return None;
            }
            let thread = self.experiment.members[slowest.member].threads.start;
            let text = format!(
                "{} computes {:.0}% longer than the mean{}; the others wait {} in {}.",
                self.experiment.describe(thread),
                100.0 * excess / mean.max(1.0),
                path.map(|path| format!(" in {}", self.name(path))).unwrap_or_default(),
                duration(waited),
                if self.tree.0[call].parent == path { self.name(call) } else { self.place(call) },
            );
            let metric = path.and(Some(USEFUL_TIME));
            Some(Finding { text, thread: Some(thread), metric, ..self.finding(path.or(Some(call)), waited)? })
        };
        let mut blamed = callers.filter_map(|path| blame(Some(path), &self.experiment.path_pop(&self.tree.0[path])?));
        blamed.next().or_else(|| blame(None, self.global?))
    }

    /// At a barrier, a lock or the like.
    fn team(&self, path: usize) -> Option<Finding> {
        let time = self.region(path).kind.is_wait().then(|| self.sum(path, |_, node| node.exclusive))?;
        let finding = self.finding(Some(path), time)?;
        let (thread, longest) = self.nodes(path).max_by_key(|(_, node)| node.exclusive)?;
        let text = format!(
            "Threads wait {} in {}; {} waits longest, for {}.",
            duration(time),
            self.place(path),
            self.experiment.describe(thread),
            duration(longest.exclusive)
        );
        Some(Finding { text, thread: Some(thread), ..finding })
    }

    fn serial(&self) -> Option<Finding> {
        let pop = self.global.filter(|pop| pop.sum(|it| it.omp_threads) > 0)?;
        let (idle, in_mpi) = (pop.sum(|it| it.serialization), pop.sum(|it| it.worker_idle));
        let reason = (in_mpi > idle / 10).then(|| format!(", {} of it while their master is in MPI", duration(in_mpi)));
        let text =
            format!("OpenMP workers idle {} outside parallel regions{}.", duration(idle), reason.unwrap_or_default());
        Some(Finding { text, ..self.finding(None, idle)? })
    }

    /// It counts if it is long for its own thread, because it can hold up all others.
    fn long_call(&self, path: usize) -> Option<Finding> {
        let ended = self.nodes(path).filter_map(|(thread, node)| Some((node.extremes?.1, thread, node)));
        let (longest, thread, node) = ended.max_by_key(|it| it.0)?;
        let usual =
            node.inclusive[Clock::Wall].saturating_sub(longest) / node.calls.checked_sub(1).filter(|&it| it > 2)?;
        // Of a chain of calls that are all long, the innermost says most.
        let is_own = node.exclusive >= longest / 2;
        let matters = longest as f64 >= 2.0 * LEAST_SHARE * self.experiment.duration as f64;
        (is_own && matters && longest / rare::FACTOR > usual).then(|| Finding {
            text: format!(
                "One call of {} takes {} on {}, where the others take {} on average.",
                self.place(path),
                duration(longest),
                self.experiment.describe(thread),
                duration(usual)
            ),
            share: longest as f64 / self.thread_time,
            path: Some(path),
            thread: Some(thread),
            metric: None,
            is_one_call: true,
        })
    }

    fn work(&self, path: usize) -> Option<Finding> {
        let kind = self.region(path).kind;
        let time = (kind != RegionKind::Mpi && !kind.is_wait()).then(|| self.sum(path, |_, node| node.exclusive))?;
        let finding = self.finding(Some(path), time)?;
        let calls = calls(self.sum(path, |_, node| node.calls));
        let text = format!("The dearest code is {}: {} of its own in {calls}.", self.place(path), duration(time));
        Some(Finding { text, ..finding })
    }
}
