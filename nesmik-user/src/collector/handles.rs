//! Captures a call for a probe that has met a handle it does not know, or a name that is not in memory.
//!
//! The thread is stopped at the call's entry, so its handles are alive and its arguments intact.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nesmik_common::capture::{
    Abi, CallState, Element, Handle, HandleKind, Known, MAX_PIECES, MAX_TEXT_BYTES, PIECE_BYTES, Read, UNKNOWN,
};
use nesmik_common::record::Notice;

use super::protocol::Report;
use super::tracker::Tracker;
use crate::apis::Captured;
use crate::inspect::{Imports, Inspector, Layouts};
use crate::model::{Communicator, CommunicatorId, Pid, Ranks, RegionId, Seat, Tid};
use crate::plan::FileId;
use crate::targets::Memory;

#[derive(Default)]
pub struct Handles {
    imports: Imports,
    layouts: HashMap<FileId, Layouts>,
    communicators: HashMap<Communicator, CommunicatorId>,
    has_warned: bool,
}

impl Handles {
    pub fn capture(&mut self, tracker: &mut Tracker, notice: &Notice) -> Option<()> {
        let (pid, tid, region) = (Pid(notice.pid), Tid(notice.tid), RegionId(notice.region));
        let (mut call, capture) = (tracker.maps.entered_call(notice)?, tracker.planner.state(region).capture);
        let abi = Abi::from_wire(call.abi as u8)?;
        let memory = Memory::of(tid).ok()?;
        for handle in capture.handles.into_iter().filter(|handle| handle.argument != 0) {
            let key = handle.key(pid.0, abi, call.value(handle.argument));
            let known = tracker.maps.known(key).unwrap_or_else(|| {
                let found = self.resolve(tracker, notice, handle, key.1);
                let known = found.unwrap_or_else(|error| self.give_up(tracker, pid, handle, &error));
                tracker.remember(pid, key, known);
                known
            });
            call.put(handle, &known, |address| memory.word(address));
        }
        let arguments = &call.bytes()[..(usize::from(capture.arguments) + 1) * 8];
        let mut pieces: Vec<u8> = Captured::pieces(0, arguments).collect();
        for (read, section) in capture.on_entry.into_iter().zip(1..).filter(|(read, _)| read.argument != 0) {
            pieces.extend(Captured::pieces(section, &fetch(&memory, read, &call)));
        }
        tracker.send(Report::Captured(pid, tid, pieces));
        Some(())
    }

    fn give_up(&mut self, tracker: &Tracker, pid: Pid, handle: Handle, error: &anyhow::Error) -> Known {
        log::debug!("a handle of process {pid}: {error:#}");
        // A datatype that does not matter to a call may be any number.
        if handle.kind == HandleKind::Communicator as u8 && !std::mem::replace(&mut self.has_warned, true) {
            tracker.warn(format!("the messages on a communicator of process {pid} are unknown: {error:#}"));
        }
        Known { value: UNKNOWN, ..Known::default() }
    }

    fn resolve(&mut self, tracker: &mut Tracker, notice: &Notice, handle: Handle, value: u64) -> Result<Known> {
        let pid = Pid(notice.pid);
        if handle.kind == HandleKind::Code as u8 {
            let (code, caller) =
                (tracker.locate(pid, value).context("its code is in no file")?, tracker.locate(pid, notice.address));
            let body =
                tracker.planner.outline_for(RegionId(notice.region), code, caller).context("it cannot be probed")?;
            return Ok(Known { value: body.0.into(), ..Known::default() });
        }
        let target = tracker.targets.get(&pid).context("it has ended")?;
        let (file, mut library) = target.mpi.context("it has no MPI library")?;
        let memory = Memory::of(Tid(notice.tid))?;
        let mut inspector =
            Inspector::new(&tracker.planner.files, &target.layout, &mut self.imports, memory, file, library.abi());
        if handle.kind == HandleKind::Datatype as u8 {
            return inspector.datatype(value);
        }
        let layouts = self.layouts.get(&file).copied().map_or_else(|| inspector.layouts(), Ok)?;
        self.layouts.insert(file, layouts);
        library.cancelled = layouts.cancelled;
        tracker.send(Report::Library(pid, library));

        let found = inspector.communicator(value, layouts)?;
        let ([own, remote], [sources, destinations]) = (found.groups, found.neighbors);
        let lengths =
            [own.len() as u32, if remote.is_empty() { own.len() } else { remote.len() } as u32, sources, destinations];
        let side = usize::from(!remote.is_empty() && remote < own);
        let groups = if side == 0 { [own, remote] } else { [remote, own] }.map(Ranks::from_iter);
        let world = target.process.rank.as_ref().context("it is no rank")?.world.clone();
        let next = CommunicatorId(self.communicators.len() as u32);
        let definition = Communicator { world, groups, context: found.context, is_world: found.is_world };
        let communicator = *self.communicators.entry(definition).or_insert_with_key(|definition| {
            tracker.send(Report::Communicator(next, definition.clone()));
            next
        });
        Ok(Known {
            value: Seat { communicator, side, rank: found.rank }.into(),
            address: 0,
            lengths: lengths.map(u64::from),
        })
    }
}

fn fetch(memory: &Memory, read: Read, call: &CallState) -> Vec<u8> {
    let (address, bytes) = match read.extent(call) {
        (_, 0) => return Vec::new(),
        (address, _) if read.is(Element::Text) => (address, MAX_TEXT_BYTES - 1),
        (address, _) if read.is(Element::TextBehind) => {
            (memory.word(address.wrapping_add(read.detail.into())).unwrap_or(0), MAX_TEXT_BYTES - 1)
        }
        (address, bytes) => (address, (bytes as usize).min(MAX_PIECES * PIECE_BYTES)),
    };
    let mut buffer = vec![0; bytes];
    let length = memory.read(address, &mut buffer);
    buffer.truncate(length);
    buffer
}
