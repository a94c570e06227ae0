//! A thread while the runtimes' probes are out. Its regions are timed as before, and nothing above that is measured.

use super::window::Window;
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

    /// The estimate goes to the whole run, and to the calls that have lasted since before the window.
    pub fn estimate_until(&mut self, now: Nanos) {
        self.advance(now);
        let Some(pace) = self.pace.as_mut().filter(|_| self.summary.finalized.is_none()) else { return };
        let lacking = pace.extend(&self.clocks, &mut self.tree);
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
