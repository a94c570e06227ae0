//! Takes probes out for a time, and brings them back.

use anyhow::Result;
use nesmik_common::site::Tier;
use nesmik_common::state::Switch;

use super::protocol::{Pause, Report};
use super::seeding;
use super::tracker::Tracker;
use crate::kernel::Tasks;
use crate::model::now;

impl Tracker {
    /// The front end judges by what it has seen, and an alarm may have rung since.
    pub fn pause(&mut self, pause: Pause) -> Result<()> {
        self.maps.set(Switch::Armed, 1)?;
        let is_quiet = now().saturating_sub(self.maps.get(Switch::Rung)) > Pause::QUIET;
        self.maps.set(Switch::Armed, (is_quiet || self.paused.is_some_and(|it| it != Pause::Budget)).into())?;
        if is_quiet || pause == Pause::Budget {
            log::debug!("pause: {pause:?}");
            self.send(Report::Paused(now(), pause));
            self.paused = Some(pause);
            self.links.keep_from(pause.tier());
        }
        Ok(())
    }

    /// Returns the report to send once the threads that wait for it are accounted for.
    pub fn resume(&mut self, tasks: &mut Tasks) -> Result<Report> {
        let start = now();
        self.paused = None;
        self.maps.set(Switch::Armed, 0)?;
        self.links.keep_from(Tier::Runtime);
        self.planner.renew();
        // Any of them may have been freed unseen.
        self.targets.keys().copied().collect::<Vec<_>>().into_iter().for_each(|pid| self.refresh(pid));
        self.sync()?;
        let relinking = now() - start;
        let threads = seeding::look(self, tasks)?.threads;
        log::debug!("resumed in {} us, of which attaching took {} us", (now() - start) / 1000, relinking / 1000);
        Ok(Report::Resumed(now(), threads, now() - start))
    }
}
