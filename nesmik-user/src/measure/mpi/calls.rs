//! Reads the MPI calls of one process, and keeps track of its requests.

use smallvec::SmallVec;

use super::Network;
use super::messages::Filter;
use super::sizes::Sizes;
use crate::apis::Captured;
use crate::apis::mpi::{Action, Form, Library, Signature, constants};
use crate::measure::hot_map::{HotMap, NarrowHotMap};
use crate::measure::log::{Log, Origin};
use crate::measure::process::Ending;
use crate::model::{Collective, Envelope, Rank, Seat, Tid};
use crate::recording::{Id, Remote, Step, Tally};

/// So many handles stay while they stand for nothing, as libraries soon use them again.
const KEPT_HANDLES: usize = 32;

/// What a call asks for. A persistent request does so at each start.
#[derive(Clone, Copy)]
enum Intent {
    Send(Envelope),
    Receive(Filter),
    Collective(Collective),
}

/// A send and a receive, or either, or a collective. It is large and moves often, so it is kept in a box.
#[derive(Clone, Default)]
struct Request {
    parts: [Option<(Seat, Intent)>; 2],
    /// Of the parts that are under way, with where they began.
    active: [Option<(Id, Origin)>; 2],
    is_persistent: bool,
    is_cancelling: bool,
    /// An id from when it got its handle.
    made: Id,
}

#[derive(Default)]
pub struct Caller {
    pub library: Library,
    pub rank: Option<Rank>,
    /// By handle, oldest first. Sends that finish at once can share one.
    requests: HotMap<u64, SmallVec<[Box<Request>; 1]>>,
    /// Per thread, what its open call has begun.
    open: NarrowHotMap<Tid, Option<Box<Request>>>,
}

/// The things that every step of a call needs.
struct Scene<'a> {
    signature: &'a Signature,
    captured: &'a Captured,
    library: Library,
    origin: Origin,
    network: &'a mut Network,
    log: &'a mut Log,
}

impl Scene<'_> {
    fn handle(&self, argument: u8, index: usize) -> Option<u64> {
        self.captured.number(argument, self.library.abi().handle_bytes(), index)
    }

    /// How many requests the call was given.
    fn requests(&self) -> usize {
        self.captured.memory(self.signature.at.requests).len() / self.library.abi().handle_bytes() as usize
    }

    fn int(&self, argument: u8, index: usize) -> Option<i32> {
        self.captured.number(argument, 4, index).map(|number| number as i32)
    }

    fn status(&self, index: usize) -> Option<&[u8]> {
        let at = &self.signature.at;
        self.captured
            .memory(at.status.max(at.statuses))
            .chunks_exact(self.library.abi().status_bytes() as usize)
            .nth(index)
    }

    /// `None` if its communicator is unknown.
    fn request(&self) -> Option<Box<Request>> {
        let (at, constants) = (&self.signature.at, constants(self.library.abi()));
        let seat = self.network.seat(self.captured.argument(at.communicator))?;
        let sizes = Sizes { signature: self.signature, captured: self.captured };
        // Any other negative rank is `MPI_PROC_NULL`.
        let rank = |argument| u32::try_from(self.captured.int(argument)).ok().filter(|_| argument != 0);
        let send = rank(at.destination).map(|receiver| {
            let (tag, bytes, is_request) =
                (self.captured.int(at.tag), sizes.block(at.send), self.signature.form != Form::Blocking);
            Intent::Send(Envelope {
                communicator: seat.communicator,
                sender: seat.rank,
                receiver,
                tag,
                bytes,
                is_request,
            })
        });
        let is_any = at.source != 0 && self.captured.int(at.source) == constants.any_source;
        let tag = Some(self.captured.int(at.receive_tag)).filter(|&tag| tag != constants.any_tag);
        let other = match self.signature.action {
            Action::Collective(operation) => Some(Intent::Collective(sizes.collective(
                operation,
                seat,
                self.network.definition(seat.communicator),
                &constants,
            ))),
            _ => {
                (is_any || rank(at.source).is_some()).then(|| Intent::Receive(Filter { source: rank(at.source), tag }))
            }
        };
        let parts = [send.map(|it| (seat, it)), other.map(|it| (seat, it))];
        Some(Box::new(Request { parts, is_persistent: self.signature.form == Form::Persistent, ..Request::default() }))
    }

    fn start(&mut self, request: &mut Request) {
        request.is_cancelling = false;
        for (part, active) in request.parts.iter().zip(&mut request.active) {
            let id = match *part {
                None => None,
                Some((seat, Intent::Send(envelope))) => self.network.send(seat, envelope, self.origin, self.log),
                Some((seat, Intent::Collective(collective))) => {
                    Some(self.network.begin_collective(seat, collective, self.origin, self.log))
                }
                Some((seat, Intent::Receive(filter))) => {
                    let id = self.network.post(seat, filter, self.log);
                    if self.signature.form != Form::Blocking || self.signature.action != Action::Exchange {
                        self.log.trace(self.origin, Step::Post(id));
                    }
                    Some(id)
                }
            };
            *active = id.map(|id| (id, self.origin));
        }
    }

    /// The sender and the tag.
    fn source(&self, status: usize) -> Option<(u32, i32)> {
        let words = self.status(status)?[constants(self.library.abi()).status_source..].as_chunks().0;
        Some((i32::from_ne_bytes(words[0]).try_into().ok()?, i32::from_ne_bytes(words[1])))
    }

    /// `status` is the index of its status, unless the request has not been seen to complete.
    fn complete(&mut self, request: &mut Request, status: Option<usize>) {
        let was_cancelled = status.and_then(|status| Some(self.status(status)?.get(self.library.cancelled?)? & 1 != 0));
        let is_void = status.is_none() || request.is_cancelling && was_cancelled == Some(true);
        for (part, active) in request.parts.iter().zip(&mut request.active) {
            let Some((&(seat, ref intent), (id, began))) = part.as_ref().zip(active.take()) else { continue };
            match intent {
                Intent::Send(Envelope { is_request: false, .. }) => {}
                Intent::Send(_) => self.log.trace(self.origin, Step::Complete(id)),
                Intent::Receive(_) if is_void => {
                    self.log.trace(began, Step::Unmatched(id));
                    self.network.withdraw(seat, id, self.log);
                }
                Intent::Receive(_) => {
                    if request.is_cancelling {
                        self.network.doubt_receive(seat, id);
                    }
                    self.network.receive(
                        seat,
                        id,
                        status.and_then(|status| self.source(status)),
                        self.origin,
                        self.log,
                    );
                }
                Intent::Collective(_) if is_void => {}
                Intent::Collective(_) => {
                    self.log.trace(self.origin, Step::Complete(id));
                    self.network.end_collective(seat, id, self.log);
                }
            }
        }
    }
}

impl Caller {
    pub fn begin(
        &mut self,
        tid: Tid,
        signature: &Signature,
        captured: &Captured,
        origin: Origin,
        network: &mut Network,
        log: &mut Log,
    ) {
        let mut scene = Scene { signature, captured, library: self.library, origin, network, log };
        match signature.action {
            Action::Exchange | Action::Reserve | Action::Collective(_) => {
                let Some(mut request) = scene.request() else { return };
                if !request.is_persistent && signature.action != Action::Reserve {
                    scene.start(&mut request);
                }
                *self.open.or_default(tid) = Some(request);
            }
            Action::Start => {
                for index in 0..scene.requests() {
                    match scene
                        .handle(signature.at.requests, index)
                        .and_then(|it| self.requests.get_mut(&it)?.last_mut())
                    {
                        Some(request) => scene.start(request),
                        None => scene.log.count(origin, Tally::UnknownCall, 1),
                    }
                }
            }
            Action::Cancel => {
                let request = scene
                    .handle(signature.at.requests, 0)
                    .and_then(|handle| self.requests.get_mut(&handle)?.last_mut());
                request.into_iter().for_each(|request| request.is_cancelling = true);
            }
            Action::FreeRequest => {
                let request =
                    scene.handle(signature.at.requests, 0).and_then(|handle| self.take(handle, Id::MAX, true));
                request.into_iter().for_each(|mut request| scene.complete(&mut request, None));
            }
            Action::Move(volume) => {
                let Some(bytes) = (Sizes { signature, captured }).block(signature.at.send) else { return };
                origin.node.into_iter().for_each(|node| scene.log.count(origin, Tally::Bytes(volume, node), bytes));
                scene.log.trace(origin, Step::Moved(volume, bytes));
                *self.open.or_default(tid) = Some(Box::default());
            }
            _ => {}
        }
    }

    /// What the handle stood for when `call` began: another thread may have got it since the call freed it.
    /// A persistent request stays, inactive, unless it is freed.
    fn take(&mut self, handle: u64, call: Id, is_freed: bool) -> Option<Box<Request>> {
        let requests = self.requests.get_mut(&handle)?;
        let index = requests.iter().rposition(|request| request.made < call)?;
        if requests[index].is_persistent && !is_freed {
            let inactive = Request { active: [None; 2], ..*requests[index] };
            return Some(std::mem::replace(&mut requests[index], inactive.into()));
        }
        let request = requests.remove(index);
        if requests.is_empty() && self.requests.len() > KEPT_HANDLES {
            self.requests.remove(&handle);
        }
        Some(request)
    }

    #[expect(clippy::too_many_arguments, reason = "they are borrowed from different owners")]
    pub fn end(
        &mut self,
        (tid, call): (Tid, Id),
        signature: Option<&Signature>,
        captured: &Captured,
        ending: Ending,
        origin: Origin,
        network: &mut Network,
        log: &mut Log,
    ) {
        let Some(signature) = signature else { return };
        let (at, open) = (&signature.at, self.open.get_mut(&tid).and_then(Option::take));
        let mut scene = Scene { signature, captured, library: self.library, origin, network, log };
        let has_peers = matches!(signature.action, Action::Exchange | Action::Reserve | Action::Collective(_));
        if matches!(ending, Ending::Unwound | Ending::Cut) {
            return open.into_iter().for_each(|mut request| scene.complete(&mut request, None));
        }
        if !captured.has_arguments() || has_peers && open.is_none() {
            scene.log.count(origin, Tally::UnknownCall, 1);
            // The number of its requests is unknown too.
            let receives =
                if signature.action == Action::Complete { u16::MAX.into() } else { usize::from(at.source != 0) };
            return self.missed(receives, &mut scene);
        }
        let gate = at.flag.max(at.outcount);
        let count = if gate == 0 { 1 } else { scene.int(gate, 0).unwrap_or(0) };
        match count {
            0 => return scene.log.trace(origin, Step::Miss),
            // `MPI_UNDEFINED`: there was nothing to look for.
            ..0 => return,
            _ => {}
        }
        let mut request = match signature.action {
            Action::Complete => return self.complete(call, count as usize, &mut scene),
            Action::Claim => {
                scene.handle(at.requests, 0).and_then(|message| self.take(message, call, true)).unwrap_or_default()
            }
            Action::Reserve => {
                let mut request = open.unwrap_or_default();
                if let (Some((_, Intent::Receive(filter))), Some((source, tag))) =
                    (&mut request.parts[1], scene.source(0))
                {
                    *filter = Filter { source: Some(source), tag: Some(tag) };
                }
                scene.start(&mut request);
                request
            }
            _ => open.unwrap_or_default(),
        };
        match scene.handle(at.made, 0) {
            Some(handle) => {
                request.made = scene.log.new_id();
                self.requests.or_default(handle).push(request);
            }
            None => scene.complete(&mut request, (at.made == 0).then_some(0)),
        }
    }

    fn complete(&mut self, call: Id, count: usize, scene: &mut Scene) {
        let at = scene.signature.at;
        let completed = match (at.indices, at.outcount) {
            (0, _) => scene.requests(),
            (_, 0) => 1,
            _ => count.min(scene.requests()),
        };
        for status in 0..completed {
            let index = if at.indices == 0 {
                Some(status)
            } else {
                scene.int(at.indices, status).and_then(|it| it.try_into().ok())
            };
            let handle = index.and_then(|index| scene.handle(at.requests, index));
            let Some(handle) = handle.filter(|&handle| handle != self.library.null_request) else { continue };
            match self.take(handle, call, false) {
                Some(mut request) => scene.complete(&mut request, Some(status)),
                None => self.missed(1, scene),
            }
        }
    }

    /// Something has ended that we have not seen begin, and may have been so many receives.
    fn missed(&self, receives: usize, scene: &mut Scene) {
        scene.network.last_unknown = scene.log.time;
        if let Some(rank) = self.rank.as_ref().filter(|_| scene.network.has_gaps && receives > 0) {
            let unknown = scene.network.unknown_receives.entry((rank.world.clone(), rank.rank)).or_default();
            *unknown = (unknown.0 + receives, scene.log.time);
            scene.log.emit(scene.origin.thread, Step::Remote(Remote::Unseen));
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.open.remove(&tid);
    }

    /// After lost events, no handle can be trusted to be the request that it was.
    pub fn forget_requests(&mut self) {
        self.requests.clear();
        self.open.clear();
    }
}
