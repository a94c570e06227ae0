//! Keeps every target's probes in step with its code.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;

use anyhow::{Context, Result};
use itertools::Itertools;
use nesmik_common::capture::Known;
use nesmik_common::record::{Notice, Topic};
use nesmik_common::site::Role;
use nesmik_common::state::Pair;

use super::describer::Describer;
use super::protocol::{Pause, Report};
use super::pump::Outbox;
use super::rights::Rights;
use crate::apis::mpi::Library;
use crate::kernel::{Links, Maps, Scope};
use crate::model::{Doubt, Nanos, Pid, Process, RegionId, Tid};
use crate::plan::{Class, FileId, Layout, Planner, Selection};
use crate::targets::{self, AddressSpace};

/// Up to this many processes get a link each, which spares other users of the file. Each link slows every hit.
const MAX_PRIVATE_USERS: usize = 4;

#[derive(Clone, Default)]
pub struct Target {
    pub process: Process,
    pub layout: Layout,
    pub mpi: Option<(FileId, Library)>,
    /// The thread through which we see it.
    thread: Tid,
    /// A rank's forked child has its environment, but is no rank.
    is_fork: bool,
    /// How many ranks of its job will run on this node.
    siblings: usize,
}

pub struct Tracker {
    pub planner: Planner,
    pub maps: Maps,
    pub targets: BTreeMap<Pid, Target>,
    pub(super) links: Links,
    pub paused: Option<Pause>,
    rights: Rights,
    outbox: Outbox,
    describer: Describer,
    /// The files in which one link serves all processes.
    shared: HashSet<FileId>,
    /// The handles that the kernel knows of each process.
    handles: HashMap<Pid, HashSet<Pair>>,
    /// Whether calls with handles go uncaptured: nobody wants their messages, or the kernel has no room for more.
    pub skips_handles: bool,
    /// The processes whose code has changed since the last [`Self::sync`].
    changed: BTreeSet<Pid>,
    /// The processes that we have said we do not measure.
    refused: BTreeSet<Pid>,
}

impl Tracker {
    pub fn new(selection: Selection, maps: Maps, links: Links, rights: Rights, outbox: Outbox) -> Self {
        let (planner, describer) = (Planner::new(selection), Describer::start(outbox.clone()));
        let (targets, shared, handles, skips_handles, changed, refused) = Default::default();
        Self {
            planner,
            maps,
            targets,
            links,
            paused: None,
            rights,
            outbox,
            describer,
            shared,
            handles,
            skips_handles,
            changed,
            refused,
        }
    }

    /// Looks at what a process is running now.
    pub fn survey(&mut self, pid: Pid) {
        let Some(thread) = targets::live_thread(pid) else { return };
        let forbidden = targets::status(thread).and_then(|status| crate::arch::forbids_probes(&status));
        let forbidden = forbidden.or((!self.rights.may_follow(thread)).then_some("you may not ptrace it"));
        if let Some(reason) = forbidden {
            if targets::is_alive(thread) && self.refused.insert(pid) {
                self.warn(format!("process {pid} ({}) is not measured: {reason}", targets::program(thread)));
            }
            return self.abandon(pid);
        }
        let Ok(space) = AddressSpace::of(thread) else { return };
        let since = self.maps.since(pid).unwrap_or(0);
        let known = self.planner.files.iter().count();
        let layout = self.planner.survey(&space);
        for (id, file) in self.planner.files.iter().skip(known).filter(|(_, file)| file.is_application()) {
            self.describer.find_inlined(id, file, &self.planner.selector);
        }
        // Another function or object may now come to lie where a known one was.
        let has_less = |it: &Target| {
            it.process.since != since
                || it
                    .layout
                    .files
                    .iter()
                    .any(|file| !layout.files.contains(file) && self.planner.files[*file].is_application())
        };
        if self.targets.get(&pid).is_some_and(has_less) {
            self.forget_handles(pid);
        }

        let target = self.targets.entry(pid).or_default();
        let before = target.process.clone();
        if before.pid != pid || before.since != since {
            let process =
                Process { pid, since, program: targets::program(thread), job: targets::job(pid), ..Process::default() };
            let siblings = targets::local_ranks(&targets::environment(thread)).unwrap_or(0) as usize;
            *target = Target { process, siblings, ..Target::default() };
        }
        let mpi = self.planner.mpi_library(&layout);
        if mpi.is_some() && !target.is_fork && target.process.rank.is_none() {
            target.process.rank = Some(targets::rank(pid, &targets::environment(thread)));
        }
        target.process.cpus = targets::cpus(thread);
        if target.process != before {
            self.outbox.send(Report::Process(target.process.clone()));
        }
        if let Some((file, abi)) = mpi.filter(|_| target.mpi.is_none()) {
            let library = Library::new(abi, |name| layout.symbol(&self.planner.files, file, name));
            self.outbox.send(Report::Library(pid, target.mpi.insert((file, library)).1));
        }
        if (&target.layout, target.thread) != (&layout, thread) {
            (target.layout, target.thread) = (layout, thread);
            self.changed.insert(pid);
        }
    }

    /// Makes a surveyed or new process a target. Returns whether it was none.
    pub fn adopt(&mut self, pid: Pid) -> bool {
        if !self.targets.contains_key(&pid) {
            self.survey(pid);
        }
        let is_new = self.targets.contains_key(&pid) && self.maps.adopt(pid, 0);
        // If it ended before the kernel knew it, nothing else would ever remove it.
        if targets::live_thread(pid).is_none() {
            self.abandon(pid);
            return false;
        }
        is_new
    }

    /// Makes a target of a process that has come to fit what we watch for.
    pub fn welcome(&mut self, pid: Pid, since: Nanos) {
        if self.rights.may_follow(pid.main_thread()) && self.maps.adopt(pid, since) {
            self.forget(pid);
            self.outbox.send(Report::Joined(pid, since));
            self.adopt(pid);
        }
    }

    /// The kernel's table is slow to search, so those that we know of are tried first.
    pub fn has_targets(&self) -> bool {
        self.targets.keys().any(|&pid| self.maps.since(pid).is_some()) || self.maps.targets().next().is_some()
    }

    pub fn abandon(&mut self, pid: Pid) {
        self.maps.disown(pid);
        self.forget(pid);
    }

    fn forget(&mut self, pid: Pid) {
        self.targets.remove(&pid);
        self.changed.remove(&pid);
        self.links.forget(pid);
        self.forget_handles(pid);
    }

    /// Has the process's probes attached again, and its handles looked at anew.
    pub(super) fn refresh(&mut self, pid: Pid) {
        self.forget_handles(pid);
        self.changed.insert(pid);
    }

    fn forget_handles(&mut self, pid: Pid) {
        self.handles.remove(&pid).into_iter().flatten().for_each(|key| self.maps.remove_known(key));
    }

    pub fn remember(&mut self, pid: Pid, key: Pair, known: Known) {
        self.handles.entry(pid).or_default().insert(key);
        // Without room, every use of the handle would hold its thread.
        if !self.maps.set_known(key, known) && !std::mem::replace(&mut self.skips_handles, true) {
            self.warn(
                "the job has more than 131,072 communicators and datatypes; messages are unknown from here on".into(),
            );
            self.planner.changed_regions.extend(self.planner.catalog.iter().map(|(id, _)| id));
        }
    }

    /// Updates the plan. [`Self::sync`] carries it out.
    pub fn notice(&mut self, notice: &Notice) {
        let (pid, region) = (Pid(notice.pid), RegionId(notice.region));
        match Topic::from_wire(notice.topic) {
            Some(Topic::Fork) => self.forked(Pid(notice.address as u32), pid, notice),
            Some(Topic::Exec | Topic::Load | Topic::Stranger) => self.survey(pid),
            Some(Topic::MainThreadExit) => self.change_thread(pid),
            // Unless its id is in use again already.
            Some(Topic::ProcessExit) if self.maps.since(pid).is_none() => self.forget(pid),
            Some(Topic::Call) if notice.key != 0 => {
                if self.locate(pid, notice.address).is_none() {
                    self.survey(pid);
                }
                self.planner.saw_caller(region, self.locate(pid, notice.address));
                self.planner.covered_callers.push(notice.key);
            }
            Some(topic @ (Topic::Returned | Topic::Closed | Topic::Idle)) => {
                self.planner.saw_sample(region, topic, notice.key != 0)
            }
            Some(Topic::ProcessExit | Topic::Call | Topic::Return | Topic::Flood) | None => {}
        }
    }

    pub fn locate(&self, pid: Pid, address: u64) -> Option<(FileId, u64)> {
        self.targets.get(&pid)?.layout.locate(&self.planner.files, address)
    }

    fn forked(&mut self, parent: Pid, pid: Pid, notice: &Notice) {
        // Links of an earlier process with this id do not serve this one.
        self.forget(pid);
        let Some(since) = self.maps.since(pid) else { return };
        match self.targets.get(&parent) {
            // It has run a new program since.
            _ if since > notice.time => self.survey(pid),
            Some(parent) => {
                let process = Process { pid, since, rank: None, ..parent.process.clone() };
                self.outbox.send(Report::Process(process.clone()));
                self.targets
                    .insert(pid, Target { process, thread: pid.main_thread(), is_fork: true, ..parent.clone() });
                self.changed.insert(pid);
            }
            None => {}
        }
    }

    /// The thread through which we saw a process has gone.
    fn change_thread(&mut self, pid: Pid) {
        self.survey(pid);
        if self.links.hang_on_threads() && self.changed.contains(&pid) && self.has_regions(&self.targets[&pid]) {
            self.outbox.send(Report::Doubt(None, Doubt::LateProbes));
        }
    }

    /// Looks after what happens without notice.
    pub fn patrol(&mut self) {
        self.planner.bar_stale_files();
        let is_lost =
            |(pid, target): &(&Pid, &Target)| target.thread != pid.main_thread() && !targets::is_alive(target.thread);
        self.targets
            .iter()
            .filter(is_lost)
            .map(|(&pid, _)| pid)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.change_thread(pid));
    }

    /// Brings the kernel up to date. Returns whether any process lacked probes for regions.
    pub fn sync(&mut self) -> Result<bool> {
        let mut lacked = false;
        self.planner.drop_lingering();
        loop {
            take(&mut self.planner.alarms).into_iter().for_each(|(region, alarm)| self.maps.set_alarm(region, alarm));
            // First the flags, so that no call from an unknown site slips through while the exits move.
            for region in take(&mut self.planner.changed_regions) {
                let mut state = self.planner.state(region);
                if self.skips_handles && state.capture.handles[0].argument != 0 {
                    state.capture = Default::default();
                }
                self.maps.set_region(region, state)?;
            }
            while let Some(notice) = self.maps.next_notice() {
                self.notice(&notice);
            }
            self.report();
            if !self.planner.changed_regions.is_empty() {
                continue;
            }
            lacked |= self.attach()?;
            for key in take(&mut self.planner.covered_callers) {
                if !self.maps.cover_caller(key) {
                    self.planner.saw_caller(RegionId(nesmik_common::site::region_of_caller(key)), None);
                }
            }
            self.planner.drop_needless_checks();
            if self.planner.changed_regions.is_empty() && self.planner.changed_sites.is_empty() {
                self.report();
                self.links.close_retired(&mut self.maps)?;
                return Ok(lacked);
            }
        }
    }

    fn attach(&mut self) -> Result<bool> {
        let changed_sites = take(&mut self.planner.changed_sites);
        for &(file, role) in &changed_sites {
            let sites = self.planner.sites(file, role);
            let lost = self.links.plan(&mut self.maps, file, role, sites)?;
            lost.into_iter().for_each(|site| self.planner.remove(RegionId(site.region())));
        }
        let changed = take(&mut self.changed);
        let is_affected = |(pid, target): &(&Pid, &Target)| {
            changed.contains(pid) || changed_sites.iter().any(|(file, _)| target.layout.files.contains(file))
        };
        let affected: Vec<Pid> = self.targets.iter().filter(is_affected).map(|(&pid, _)| pid).collect();
        let mut lacked = false;
        // Entries come last: whatever is entered is then seen to end.
        for role in [Role::Runtime, Role::Leave, Role::Enter] {
            for &pid in &affected {
                lacked |= self.attach_process(pid, role)? && role != Role::Runtime;
            }
        }
        Ok(lacked)
    }

    pub fn has_regions(&self, target: &Target) -> bool {
        target.layout.files.iter().any(|&file| self.links.has_sites(file, Role::Enter))
    }

    fn attach_process(&mut self, pid: Pid, role: Role) -> Result<bool> {
        let target = &self.targets[&pid];
        let (thread, has_regions) = (target.thread, self.has_regions(target));
        let is_probed = |file: FileId, role| {
            self.links.has_sites(file, role) && (has_regions || role == Role::Runtime && self.planner.is_loader(file))
        };
        if role == Role::Runtime {
            let has_probes =
                |file| [Role::Enter, Role::Leave, Role::Runtime].into_iter().any(|role| is_probed(file, role));
            self.maps.set_mappings(pid, target.layout.code.iter().filter(|placed| has_probes(placed.file)))?;
        }
        let files: Vec<FileId> = target.layout.files.iter().copied().filter(|&file| is_probed(file, role)).collect();
        let is_headless = thread != pid.main_thread() && !self.links.hang_on_threads();
        let anchor = (is_headless && !self.rights.is_borrowed).then_some(Scope::Anchor(pid));
        if is_headless && anchor.is_none() {
            self.outbox.send(Report::Doubt(None, Doubt::LateProbes));
        }
        let mut lacked = false;
        for file in files {
            let shared = self.needs_shared_link(pid, file, role).then_some(Scope::Everyone);
            let mut refused = Vec::new();
            for scope in anchor.into_iter().chain(shared).chain([Scope::Process(pid, thread)]) {
                let binary = &self.planner.files[file].binary;
                let attached = self.links.attach(&mut self.maps, file, &binary.file, role, scope, &mut refused);
                lacked |= attached.with_context(|| format!("cannot probe {}", binary.path.display()))?;
            }
            refused.into_iter().for_each(|site| self.planner.refused(file, site));
        }
        Ok(lacked)
    }

    fn needs_shared_link(&mut self, pid: Pid, file: FileId, role: Role) -> bool {
        let target = &self.targets[&pid];
        if self.rights.is_borrowed || role == Role::Runtime || self.planner.files[file].class == Class::System {
            return false;
        }
        let users = || self.targets.values().filter(|target| target.layout.files.contains(&file)).count();
        if !self.shared.contains(&file) && users().max(target.siblings) > MAX_PRIVATE_USERS {
            self.shared.insert(file);
        }
        self.shared.contains(&file)
    }

    pub(super) fn report(&mut self) {
        for id in take(&mut self.planner.catalog.added) {
            let region = self.planner.catalog.get(id).cloned().unwrap_or_default();
            self.outbox.send(Report::Region(id, region, self.planner.meaning(id)));
        }
        for (file, bodies) in
            take(&mut self.planner.added_bodies).into_iter().map(|(file, at, id)| (file, (at, id))).into_group_map()
        {
            self.describer.find_sources(file, &self.planner.files[file], bodies);
        }
        if !self.planner.removed.is_empty() {
            self.outbox.send(Report::Removed(take(&mut self.planner.removed)));
        }
        let catalog = &mut self.planner.catalog;
        take(&mut catalog.doubts).into_iter().for_each(|(id, doubt)| self.outbox.send(Report::Doubt(Some(id), doubt)));
        catalog.unprobed.drain(..).for_each(|unprobed| self.outbox.send(Report::Unprobed(unprobed)));
        for (path, error) in take(&mut self.planner.files.failures) {
            self.warn(format!("nothing in {} is measured: {error:#}", path.display()));
        }
    }

    pub fn send(&self, report: Report) {
        self.outbox.send(report);
    }

    pub fn warn(&self, text: String) {
        self.outbox.send(Report::Warning(text));
    }

    /// Removes the probes, and then says what the debug information adds.
    pub fn finish(self) {
        let Self { planner, links, describer, .. } = self;
        drop(links);
        describer.finish(planner);
    }
}
