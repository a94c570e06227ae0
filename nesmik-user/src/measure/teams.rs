//! OpenMP's teams. No runtime has a probe point for the barrier that closes a parallel region, so each member is in it
//! from the end of its own work until the fork returns.

use super::process::Live;
use super::regions::ProbeId;
use super::thread::{Anchor, Call, Context, TeamPart};
use crate::control::Level;
use crate::model::{RegionId, RegionKind, Tid};
use crate::recording::{Clock, Clocks, Id};

/// What a master takes over from its workers as it is.
const PASSED_ON: [Clock; 9] = [
    Clock::Cycles,
    Clock::Instructions,
    Clock::MpiCalls,
    Clock::Tasks,
    Clock::Parallels,
    Clock::WorkerUseful,
    Clock::WorkerMpi,
    Clock::Imbalance,
    Clock::Scheduling,
];

pub struct Team {
    /// The master's call of the runtime, whose id is the team's.
    pub fork: Id,
    master: Tid,
    /// Unknown if the fork was before the attach.
    pub body: Option<ProbeId>,
    level: Level,
    /// The master's call path.
    path: Vec<RegionId>,
    /// The master's clocks at the fork.
    start: Clocks,
    members: Vec<Member>,
}

struct Member {
    tid: Tid,
    start: Clocks,
    /// Its calls that end at the join, outermost first.
    calls: Vec<Id>,
}

impl Live {
    pub fn fork(&mut self, tid: Tid, call: Call, context: &mut Context) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (origin, start) = (thread.origin(), thread.clocks);
        let path = thread.tree.path(origin.node);
        self.teams.push(Team {
            fork: call.id,
            master: tid,
            body: None,
            level: origin.level,
            path,
            start,
            members: Vec::new(),
        });
        thread.clocks[Clock::Parallels] += u64::from(origin.level >= Level::Profile);
        thread.open(Call { team: TeamPart::Fork(call.id), ..call }, context);
    }

    /// The thread is about to enter `body` as the call `id`.
    pub fn join_team(&mut self, tid: Tid, body: ProbeId, id: Id, context: &mut Context) {
        let awaits =
            |team: &Team| team.body.is_none_or(|own| own == body) && team.members.iter().all(|it| it.tid != tid);
        let own = self.teams.iter().rposition(|team| team.master == tid && awaits(team));
        let Some(index) = own.or_else(|| self.teams.iter().rposition(awaits)) else { return };
        let (Some(thread), team) = (self.threads.get_mut(&tid), &mut self.teams[index]) else { return };
        let mut seat = Call::new(context.log.new_id(), None, Anchor::Free);
        seat.team = TeamPart::Member(team.fork, None);
        if own.is_none() {
            let path = team.path.iter().fold(None, |parent, &region| Some(thread.tree.child(parent, region)));
            (seat.team, seat.directed, thread.summary.is_worker) =
                (TeamPart::Member(team.fork, path), Some(team.level), true);
        }
        team.members.push(Member { tid, start: thread.clocks, calls: vec![seat.id, id] });
        thread.open(seat, context);
        let workers: usize =
            self.teams.iter().map(|team| team.members.iter().filter(|it| it.tid != team.master).count()).sum();
        self.process.threads = self.process.threads.max(workers as u32 + 1);
    }

    /// The thread has done its work, the call `id`. Returns whether that was for a team.
    pub fn reach_closing_barrier(&mut self, tid: Tid, id: Id, context: &mut Context) -> bool {
        let member =
            self.teams.iter_mut().rev().flat_map(|team| &mut team.members).find(|member| member.calls[1] == id);
        let (Some(member), Some(thread)) = (member, self.threads.get_mut(&tid)) else { return false };
        let barrier =
            Call::new(context.log.new_id(), Some(context.regions.of_kind(RegionKind::ImplicitBarrier)), Anchor::Free);
        member.calls.push(barrier.id);
        thread.detach(id);
        thread.enter(barrier, true, context);
        true
    }

    /// Ends a team, and books its members' time on its master, as TALP does: the wait that all share is scheduling,
    /// and the rest is imbalance.
    pub fn join(&mut self, fork: Id, context: &mut Context) {
        let Some(team) = self.teams.iter().rposition(|team| team.fork == fork).map(|index| self.teams.remove(index))
        else {
            return;
        };
        for member in &team.members {
            member.calls.iter().rev().for_each(|&id| self.end_call(member.tid, id, context));
        }
        let Some(master) = self.threads.get_mut(&team.master).filter(|_| team.level >= Level::Profile) else { return };
        master.advance(context.log.time);
        let own = master.clocks - team.start;
        let (mut booked, mut waits) = (Clocks::default(), vec![own[Clock::Wait]]);
        for member in team.members.iter().filter(|member| member.tid != team.master) {
            let Some(passed) = self.threads.get(&member.tid).map(|worker| worker.clocks - member.start) else {
                continue;
            };
            PASSED_ON.into_iter().for_each(|clock| booked[clock] += passed[clock]);
            booked[Clock::WorkerUseful] += passed.useful();
            booked[Clock::WorkerMpi] += passed[Clock::Mpi];
            waits.push(passed[Clock::Wait] + own[Clock::Wall].saturating_sub(passed[Clock::Wall]));
        }
        // A team within a team has booked its master's waits already.
        let is_nested = self.teams.iter().any(|outer| outer.members.iter().any(|member| member.tid == team.master));
        let least = waits.iter().copied().min().unwrap_or(0);
        for wait in waits.into_iter().skip(is_nested.into()) {
            booked[Clock::Scheduling] += least;
            booked[Clock::Imbalance] += wait - least;
        }
        self.threads.get_mut(&team.master).into_iter().for_each(|master| master.clocks += booked);
    }

    /// Ends the teams, innermost first, while all their members are still there.
    pub fn join_all(&mut self, context: &mut Context) {
        while let Some(fork) = self.teams.last().map(|team| team.fork) {
            self.join(fork, context);
        }
    }
}
