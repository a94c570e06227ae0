//! Keeps the kernel's probes equal to the plan.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::Result;
use itertools::{EitherOrBoth, Itertools};
use nesmik_common::site::{Action, Role, Site, Tier};
use nesmik_common::state::Switch;
use rustc_hash::FxHashSet;

use super::tracefs::{Event, Tracefs};
use super::{Maps, multi};
use crate::model::{Pid, Tid};
use crate::plan::{FileId, Sites};
use crate::symbols::path_of;

/// Closing a link waits for RCU, and the waits of many threads overlap.
const CLOSING_THREADS: usize = 48;
/// To remove one probe, the others of its set are attached anew. With tracefs, each set takes 0.1 s to remove.
const SET_SIZES: [usize; 2] = [128, 2048];
/// What the kernel answers for an instruction that it will not probe: its own `ENOTSUPP`, or this.
const REFUSALS: [i32; 2] = [524, libc::ENOEXEC];

/// The processes in which probes fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Everyone,
    /// The process, named through a live thread of it.
    Process(Pid, Tid),
    /// Probes that do nothing, in all processes, for as long as this one lives. The kernel finds the memory of a
    /// `Process` through its main thread; once that has left, these keep the breakpoints in.
    Anchor(Pid),
}

pub(super) enum Mechanism {
    Multi,
    Tracefs(Arc<Tracefs>),
}

/// Probes of one tier that are attached and detached together.
struct ProbeSet {
    sites: Vec<(u64, Site)>,
    /// Of its links for single processes. One for everyone has the next.
    generation: u8,
    // Dropped in this order.
    links: BTreeMap<Scope, OwnedFd>,
    event: Option<Event>,
}

/// The probes of one role in one file.
#[derive(Default)]
struct Group {
    sites: Sites,
    sets: Vec<ProbeSet>,
}

pub struct Links {
    mechanism: Mechanism,
    /// By role.
    programs: Vec<OwnedFd>,
    groups: HashMap<(FileId, Role), Group>,
    /// What is no longer planned, but stays until its replacement is attached.
    retired: Vec<ProbeSet>,
    /// The same for an exit that becomes a mere site after a call. Without cookies, an instruction has only one meaning.
    weakened: Vec<(FileId, u64)>,
    /// The tiers below this one are out.
    lowest: Tier,
    closer: Closer,
}

impl Links {
    pub(super) fn new(mechanism: Mechanism, programs: Vec<OwnedFd>) -> Self {
        Self {
            mechanism,
            programs,
            groups: HashMap::new(),
            retired: Vec::new(),
            weakened: Vec::new(),
            lowest: Tier::Runtime,
            closer: Closer::new(),
        }
    }

    /// Whether a process's probes depend on one of its threads, and go when that exits.
    pub fn hang_on_threads(&self) -> bool {
        matches!(self.mechanism, Mechanism::Tracefs(_))
    }

    pub fn has_sites(&self, file: FileId, role: Role) -> bool {
        self.groups.get(&(file, role)).is_some_and(|group| !group.sites.is_empty())
    }

    /// Changes what [`Self::attach`] attaches. While old and new overlap, a probe fires twice, which is harmless on an
    /// exit, and which an entry can tell. Returns the sites that had to go along with those that are no longer planned.
    pub fn plan(&mut self, maps: &mut Maps, file: FileId, role: Role, sites: Sites) -> Result<Vec<Site>> {
        let (is_tracefs, size) = (self.hang_on_threads(), SET_SIZES[usize::from(self.hang_on_threads())]);
        // Without cookies, an entry that also leaves cannot tell a second firing from a second call.
        let is_fragile = |site: Site| is_tracefs && site.has(Site::LEAVES) && site.tier() == Tier::Region;
        let group = self.groups.entry((file, role)).or_default();
        let (mut added, mut dropped) = (Vec::new(), FxHashSet::default());
        for change in group.sites.iter().merge_join_by(&sites, |old, new| old.cmp(new)) {
            match change {
                EitherOrBoth::Left((&offset, _)) => _ = dropped.insert(offset),
                EitherOrBoth::Right((&offset, &site)) => added.push((offset, site)),
                EitherOrBoth::Both(..) => {}
            }
        }
        for &(offset, site) in &added {
            if is_tracefs && site.is(Action::AfterCall) && dropped.contains(&offset) {
                self.weakened.push((file, offset));
            } else {
                maps.set_site(file, role, offset, site)?;
            }
        }
        let is_planned = |(offset, _): &(u64, Site)| !dropped.contains(offset);
        let mut lost = Vec::new();
        // By generation.
        let mut added: Vec<_> = added.into_iter().map(|site| (0, site)).collect();
        for set in group.sets.extract_if(.., |set| !set.sites.iter().all(is_planned)) {
            for (offset, site) in set.sites.iter().copied().filter(is_planned) {
                if is_fragile(site) {
                    lost.push(site)
                } else {
                    added.push((set.generation.wrapping_add(2), (offset, site)))
                }
            }
            if role == Role::Enter {
                maps.set(Switch::Relinked, 1)?;
            }
            self.retired.push(set);
        }
        let kind = |(generation, (offset, site)): (u8, (u64, Site))| {
            ((site.tier(), is_fragile(site), if is_tracefs { 0 } else { generation }), (offset, site))
        };
        for ((tier, _, generation), sites) in added.into_iter().map(kind).into_group_map() {
            // Only the functions' probes go one by one.
            let sets = sites.chunks(if tier == Tier::Region { size } else { usize::MAX });
            group.sets.extend(sets.map(|sites| ProbeSet::new(sites.into(), generation)));
        }
        group.sites = sites;
        Ok(lost)
    }

    /// Takes out the tiers below this one, until a lower one is named and they are attached again.
    pub fn keep_from(&mut self, lowest: Tier) {
        self.lowest = lowest;
        for set in self.groups.values_mut().flat_map(|group| &mut group.sets).filter(|set| set.tier() < lowest) {
            std::mem::take(&mut set.links).into_values().for_each(|link| self.closer.close(link));
        }
    }

    /// Attaches whatever `scope` lacks; a link for everyone replaces the others. Returns whether it lacked anything, and adds to `refused` what the kernel
    /// would not take.
    pub fn attach(
        &mut self,
        maps: &mut Maps,
        file: FileId,
        code: &File,
        role: Role,
        scope: Scope,
        refused: &mut Vec<Site>,
    ) -> Result<bool> {
        let Some(group) = self.groups.get_mut(&(file, role)) else { return Ok(false) };
        let mut lacked = false;
        let mut next = 0;
        while let Some(set) = group.sets.get_mut(next) {
            let replaces = scope == Scope::Everyone && !set.links.is_empty();
            if set.serves(scope) || set.tier() < self.lowest {
                next += 1;
                continue;
            }
            lacked = true;
            if replaces {
                maps.set(Switch::Relinked, 1)?;
            }
            match set.attach(&self.mechanism, &self.programs[role as usize], code, scope) {
                Ok(()) => {
                    set.links
                        .extract_if(.., |own, _| replaces && *own != scope)
                        .for_each(|(_, link)| self.closer.close(link));
                    next += 1;
                }
                // One instruction must not sink the set, so halve it until that one stands alone.
                Err(error) if set.links.is_empty() && error.raw_os_error().is_some_and(|it| REFUSALS.contains(&it)) => {
                    let set = group.sets.remove(next);
                    match set.sites.as_slice() {
                        [(_, site)] => refused.push(*site),
                        sites => group.sets.extend(
                            sites.chunks(sites.len().div_ceil(2)).map(|it| ProbeSet::new(it.into(), set.generation)),
                        ),
                    }
                }
                // The process has ended.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(lacked)
    }

    /// Call once everything planned is attached.
    pub fn close_retired(&mut self, maps: &mut Maps) -> Result<()> {
        // First, or such an exit would for a moment end its own call and the one before it, whose exit has gone.
        for (file, offset) in self.weakened.drain(..) {
            let site = self.groups.get(&(file, Role::Leave)).and_then(|group| group.sites.get(&offset));
            site.map_or(Ok(()), |&site| maps.set_site(file, Role::Leave, offset, site))?;
        }
        self.retired.drain(..).for_each(|set| self.closer.close_set(set));
        Ok(())
    }

    pub fn forget(&mut self, ended: Pid) {
        for set in self.groups.values_mut().flat_map(|group| &mut group.sets) {
            let gone = set.links.extract_if(
                ..,
                |scope, _| matches!(scope, Scope::Process(pid, _) | Scope::Anchor(pid) if *pid == ended),
            );
            gone.for_each(|(_, link)| self.closer.close(link));
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let groups = self.groups.drain().flat_map(|(_, group)| group.sets);
        groups.chain(self.retired.drain(..)).for_each(|set| self.closer.close_set(set));
    }
}

impl ProbeSet {
    fn new(sites: Vec<(u64, Site)>, generation: u8) -> Self {
        Self { sites, generation, links: BTreeMap::new(), event: None }
    }

    fn tier(&self) -> Tier {
        self.sites.first().map_or(Tier::Kept, |(_, site)| site.tier())
    }

    fn serves(&self, scope: Scope) -> bool {
        match scope {
            // A second link for the same process would make each probe fire twice. A second descriptor does not.
            Scope::Process(pid, _) if self.event.is_none() => {
                let own = Scope::Process(pid, Tid(0))..=Scope::Process(pid, Tid(u32::MAX));
                self.links.contains_key(&Scope::Everyone) || self.links.range(own).next().is_some()
            }
            _ => self.links.contains_key(&Scope::Everyone) || self.links.contains_key(&scope),
        }
    }

    fn attach(&mut self, mechanism: &Mechanism, program: &OwnedFd, code: &File, scope: Scope) -> io::Result<()> {
        let path = path_of(code);
        let generation = self.generation.wrapping_add((scope == Scope::Everyone).into());
        let cookie =
            |site: Site| if let Scope::Anchor(_) = scope { Site::INERT } else { site.with_generation(generation) };
        let (offsets, cookies): (Vec<u64>, Vec<u64>) =
            self.sites.iter().map(|&(offset, site)| (offset, cookie(site).0)).unzip();
        let target = if let Scope::Process(pid, tid) = scope { Some((pid, tid)) } else { None };
        let link = match mechanism {
            Mechanism::Multi => multi::link(program.as_fd(), &path, &offsets, &cookies, target.map_or(0, |it| it.0.0))?,
            Mechanism::Tracefs(tracefs) => {
                let event = self.event.take().map_or_else(|| tracefs.define(&path, &offsets), Ok)?;
                self.event.insert(event).enable(program.as_fd(), target.map(|(_, tid)| tid))?
            }
        };
        log::debug!("attached {} probes for {scope:?}", offsets.len());
        self.links.insert(scope, link);
        Ok(())
    }
}

/// Drops things in the background, and waits for that when it is dropped itself.
struct Closer {
    queue: Option<Sender<Box<dyn Send>>>,
    threads: Vec<JoinHandle<()>>,
}

impl Closer {
    fn new() -> Self {
        let (queue, receiver) = channel::<Box<dyn Send>>();
        let receiver = Arc::new(Mutex::new(receiver));
        let spawn = |_| {
            let receiver = receiver.clone();
            let next = move || receiver.lock().ok()?.recv().ok();
            std::thread::spawn(move || std::iter::from_fn(next).for_each(drop))
        };
        Self { queue: Some(queue), threads: (0..CLOSING_THREADS).map(spawn).collect() }
    }

    /// An event can only go after its links.
    fn close_set(&self, mut set: ProbeSet) {
        if set.event.is_none() {
            std::mem::take(&mut set.links).into_values().for_each(|link| self.close(link));
        }
        self.close(set);
    }

    fn close(&self, thing: impl Send + 'static) {
        // If no thread is left, the thing comes back and is dropped here.
        drop(self.queue.as_ref().map(|queue| queue.send(Box::new(thing))));
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.queue = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
