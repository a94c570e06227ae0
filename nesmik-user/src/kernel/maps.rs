//! Typed access to the maps.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use bytemuck::Zeroable;
use nesmik_common::capture::{CallState, Known, Scratch};
use nesmik_common::record::Notice;
use nesmik_common::site::{Role, Site};
use nesmik_common::state::{
    Alarm, Chunk, DELAY_BYTES, Frame, Mapping, Mappings, Pair, RegionState, Stack, Switch, Wait, site_key,
};

use crate::model::{Nanos, Pid, RegionId, Tid};
use crate::plan::{FileId, Placed};

/// Lets aya move one of our types.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Raw<T>(T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks for.
unsafe impl<T: bytemuck::Pod> aya::Pod for Raw<T> {}

pub(super) fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf.take_map(name).with_context(|| format!("the eBPF object has no map {name}"))?.try_into()?)
}

fn read<T: bytemuck::Pod>(ring: &mut RingBuf<MapData>) -> Option<T> {
    bytemuck::try_pod_read_unaligned(&ring.next()?).ok()
}

pub(super) fn total(counter: &PerCpuArray<MapData, u64>) -> u64 {
    counter.get(&0, 0).map_or(0, |values| values.iter().sum())
}

/// What the planning thread uses.
pub struct Maps {
    processes: HashMap<MapData, u32, Nanos>,
    regions: Array<MapData, Raw<RegionState>>,
    callers: HashMap<MapData, u64, u8>,
    known: HashMap<MapData, Raw<Pair>, Raw<Known>>,
    scratch: HashMap<MapData, u32, Raw<Scratch>>,
    seeds: HashMap<MapData, u32, Raw<Stack>>,
    frames: HashMap<MapData, Raw<Pair>, Raw<Chunk>>,
    switches: Array<MapData, u64>,
    alarms: HashMap<MapData, u32, Raw<Alarm>>,
    foreign_hits: PerCpuArray<MapData, u64>,
    notices: RingBuf<MapData>,
    mappings: HashMap<MapData, u32, Raw<Mappings>>,
    sites: HashMap<MapData, Raw<Pair>, u64>,
    cookies: bool,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf, cookies: bool) -> Result<Self> {
        Ok(Self {
            processes: take(ebpf, "PROCESSES")?,
            regions: take(ebpf, "REGIONS")?,
            callers: take(ebpf, "CALLERS")?,
            known: take(ebpf, "KNOWN")?,
            scratch: take(ebpf, "SCRATCH")?,
            seeds: take(ebpf, "SEEDS")?,
            frames: take(ebpf, "FRAMES")?,
            switches: take(ebpf, "SWITCHES")?,
            alarms: take(ebpf, "ALARMS")?,
            foreign_hits: take(ebpf, "FOREIGN_HITS")?,
            notices: take(ebpf, "NOTICES")?,
            mappings: take(ebpf, "MAPPINGS")?,
            sites: take(ebpf, "SITES")?,
            cookies,
        })
    }

    /// Makes a running process a target, and returns whether it was none. See [`crate::model::Process::since`].
    pub fn adopt(&mut self, pid: Pid, since: Nanos) -> bool {
        self.processes.insert(pid.0, since, aya_obj::generated::BPF_NOEXIST.into()).is_ok()
    }

    /// From here on, each new program of this user, or of any, is held until we have looked at it.
    pub fn watch(&mut self, user: Option<u32>) -> Result<()> {
        self.set(Switch::Watched, user.map_or(u64::MAX, |user| u64::from(user) + 1))
    }

    pub fn disown(&mut self, pid: Pid) {
        let _ = self.processes.remove(&pid.0);
    }

    /// The time of a target's last fork or exec.
    pub fn since(&self, pid: Pid) -> Option<Nanos> {
        self.processes.get(&pid.0, 0).ok()
    }

    pub fn targets(&self) -> impl Iterator<Item = Pid> {
        self.processes.keys().flatten().map(Pid)
    }

    pub fn set_region(&mut self, id: RegionId, state: RegionState) -> Result<()> {
        Ok(self.regions.set(id.0, Raw(state), 0)?)
    }

    /// Returns whether there was room.
    pub fn cover_caller(&mut self, key: u64) -> bool {
        self.callers.insert(key, 0, 0).is_ok()
    }

    /// The call that a notice is about, unless its thread has made another since.
    pub fn entered_call(&self, notice: &Notice) -> Option<CallState> {
        let Raw(mut scratch) = self.scratch.get(&notice.tid, 0).ok()?;
        (scratch.record.time <= notice.time).then(|| *scratch.call())
    }

    pub fn known(&self, key: Pair) -> Option<Known> {
        self.known.get(&Raw(key), 0).ok().map(|Raw(known)| known)
    }

    /// Returns whether there was room.
    pub fn set_known(&mut self, key: Pair, known: Known) -> bool {
        self.known.insert(Raw(key), Raw(known), 0).is_ok()
    }

    pub fn remove_known(&mut self, key: Pair) {
        let _ = self.known.remove(&Raw(key));
    }

    /// Gives a thread the frames, outermost first, that it had open before the probes came.
    pub fn seed(&mut self, tid: Tid, frames: &[Frame]) -> Result<()> {
        let Some(&top) = frames.last() else { return Ok(()) };
        // The kernel's own stack ids are times, and never this small.
        let mut stack = Stack { id: tid.0.into(), depth: frames.len() as u32, top, ..Stack::zeroed() };
        for frames in frames.chunks(size_of::<Chunk>() / size_of::<Frame>()) {
            let mut chunk = Chunk::zeroed();
            chunk[..frames.len()].copy_from_slice(frames);
            self.frames.insert(Raw(Pair(stack.id, stack.chunks.into())), Raw(chunk), 0)?;
            stack.chunks += 1;
        }
        Ok(self.seeds.insert(tid.0, Raw(stack), 0)?)
    }

    pub fn set(&mut self, switch: Switch, value: u64) -> Result<()> {
        Ok(self.switches.set(switch as u32, value, 0)?)
    }

    pub fn get(&self, switch: Switch) -> u64 {
        self.switches.get(&(switch as u32), 0).unwrap_or(0)
    }

    /// A region for which there is no room rings at each entry.
    pub fn set_alarm(&mut self, id: RegionId, alarm: Alarm) {
        let _ = self.alarms.insert(id.0, Raw(alarm), 0);
    }

    /// Hits in processes that are no target.
    pub fn foreign_hits(&self) -> u64 {
        total(&self.foreign_hits)
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        read(&mut self.notices)
    }

    /// Without cookies, the programs find a site through the mappings of its process...
    pub fn set_mappings<'a>(&mut self, pid: Pid, code: impl Iterator<Item = &'a Placed>) -> Result<()> {
        if self.cookies {
            return Ok(());
        }
        let mut mappings = Mappings::zeroed();
        for (slot, Placed { addresses, offset, file }) in mappings.iter_mut().zip(code) {
            *slot = Mapping { start: addresses.start, end: addresses.end, offset: *offset, file: file.0.into() };
        }
        Ok(self.mappings.insert(pid.0, Raw(mappings), 0)?)
    }

    /// ...and a table of the sites of each file.
    pub(super) fn set_site(&mut self, file: FileId, role: Role, offset: u64, site: Site) -> Result<()> {
        if self.cookies {
            return Ok(());
        }
        let key = Raw(site_key(file.0.into(), role, offset));
        self.sites.insert(key, site.0, 0).context("this kernel takes at most 262,144 probes")
    }
}

/// The threads that wait to be caught.
pub struct Holds {
    ring: RingBuf<MapData>,
    waiting: HashMap<MapData, Raw<Pair>, Raw<Wait>>,
    unanswered: Array<MapData, Nanos>,
    /// Where the programs expect the catchers.
    pub cpus: [u32; 2],
}

impl Holds {
    pub(super) fn take(ebpf: &mut Ebpf, cpus: [u32; 2]) -> Result<Self> {
        // The string whose copying is the delay.
        let mut delay: Array<MapData, [u8; DELAY_BYTES]> = take(ebpf, "DELAY")?;
        let text: Box<[u8; DELAY_BYTES]> = vec![1; DELAY_BYTES].try_into().ok().context("wrong size")?;
        delay.set(0, text, 0)?;
        Ok(Self {
            ring: take(ebpf, "HOLDS")?,
            waiting: take(ebpf, "WAITING")?,
            unanswered: take(ebpf, "UNANSWERED")?,
            cpus,
        })
    }

    /// Passes the next request to `catch`, with its thread if that is waiting, and then ends the wait. The request stays
    /// in the ring meanwhile, which keeps the other catcher on its CPU.
    pub fn answer<T>(&mut self, catch: impl FnOnce(Notice, Option<Wait>) -> T) -> Option<T> {
        let item = self.ring.next()?;
        let notice = bytemuck::try_pod_read_unaligned(&item).ok()?;
        let key = Raw(Wait::key(&notice));
        let caught = catch(notice, self.waiting.get(&key, 0).ok().map(|Raw(wait)| wait));
        let _ = self.waiting.remove(&key);
        let _ = self.unanswered.set(0, 0, 0);
        Some(caught)
    }

    /// From here on, no thread waits.
    pub fn close(&mut self) {
        let _ = self.unanswered.set(0, 1, 0);
    }
}

impl AsFd for Holds {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
