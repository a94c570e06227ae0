//! A thread while the runtimes' probes are out. Its regions are timed as before, and nothing above that is measured.

use super::window::{Pace, Window};
use super::{Call, Context, Log, TeamPart, Thread};
use crate::control::Level;
use crate::model::{Nanos, RegionId};
use crate::recording::{Clocks, Step};

/// A window this long is replaced as the program goes on.
const STALE: Nanos = 150_000_000;

impl Thread {
    /// The level that is in force where this one is wanted.
    #[inline]
    pub(super) fn in_force(&self, level: Level) -> Level {
        if self.is_blind { level.min(Level::Annotate) } else { level }
    }

    /// With what is estimated.
    pub fn whole_clocks(&self) -> Clocks {
        let mut clocks = self.clocks;
        clocks += self.estimated;
        clocks
    }

    pub fn set_blind(&mut self, is_blind: bool, log: &mut Log) {
        let before = self.level();
        self.is_blind = is_blind;
        if self.level() != before {
            log.emit(self.id, Step::Level(self.level()));
        }
    }

    /// Keeps a window open on the recent past for as long as the probes are hot. The last before a gap should not be empty.
    pub fn renew_window(&mut self, now: Nanos, is_hot: bool, is_last: bool) {
        self.advance(now);
        self.window.take_if(|window| !is_hot || !is_last && window.length(&self.clocks) > STALE);
        if is_hot && self.window.is_none() {
            self.open_window();
        }
    }

    fn open_window(&mut self) {
        self.update_summary();
        (self.window, self.lasting) = (Some(Window::open(self.clocks, &self.tree)), self.frames.len());
    }

    pub fn close_window(&mut self, estimates: bool, is_runtime: impl Fn(RegionId) -> bool) {
        self.update_summary();
        self.pace =
            self.window.take().filter(|_| estimates).map(|window| window.close(self.clocks, &self.tree, is_runtime));
    }

    pub fn is_polled(&self) -> bool {
        self.uses_runtimes && self.pace.as_ref().is_some_and(Pace::can_be_polled)
    }

    /// Takes the MPI call of each sample since the last time. They see nothing of a thread that mostly sleeps.
    pub fn poll(&mut self, now: Nanos, period: Nanos, calls: &[Option<RegionId>]) {
        self.advance(now);
        let Some(pace) = &self.pace else { return };
        let (backlog, count) = (pace.backlog(&self.clocks), calls.len() as Nanos);
        if backlog < period {
            return;
        }
        let caller = self.setting().node;
        let share = |&region: &RegionId| {
            (pace.node_of(region, &self.tree).unwrap_or_else(|| self.tree.child(caller, region)), backlog / count)
        };
        let polled = (2 * count * period > backlog).then(|| calls.iter().flatten().map(share).collect::<Vec<_>>());
        self.estimate(polled.as_deref());
    }

    pub fn estimate_until(&mut self, now: Nanos) {
        self.advance(now);
        self.estimate(None);
    }

    /// The estimate goes to the whole run, and to the calls that have lasted since before the window.
    fn estimate(&mut self, polled: Option<&[(u32, Nanos)]>) {
        let Some(pace) = self.pace.as_mut().filter(|_| self.summary.finalized.is_none()) else { return };
        let lacking = pace.extend(&self.clocks, &mut self.tree, polled);
        self.estimated += lacking;
        for frame in self.frames[..self.lasting].iter().filter(|frame| frame.is_measured && !frame.is_recursive) {
            frame.setting.node.into_iter().for_each(|node| self.tree.change(node).inclusive += lacking);
        }
    }

    /// The runtimes' calls that are open count from here on.
    pub fn see_again(&mut self, estimates: bool, context: &mut Context) {
        let is_runtime = |call: &Call| {
            call.team != TeamPart::None || call.region.is_some_and(|id| !context.regions.kind(id).is_users())
        };
        let calls = self.set_aside(
            self.frames.iter().position(|frame| is_runtime(&frame.call)).unwrap_or(self.frames.len()),
            &mut context.log,
        );
        self.set_blind(false, &mut context.log);
        calls.into_iter().for_each(|call| self.open(call, context));
        self.pace = None;
        if estimates {
            self.open_window();
        }
    }
}
