//! Merges the rings and the other threads' reports into one stream in the order of time.
//!
//! Only this thread ever waits for the front end. If that stalls, the rings overflow and count what they lose.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use anyhow::Result;

use super::protocol::{Report, write};
use crate::kernel::{Batch, Rings};
use crate::model::{Nanos, now};

/// On a full node, each wake-up takes a CPU from a rank.
const PERIOD: Duration = Duration::from_millis(60);
/// For a time after probes have come back or were too hot, so that the front end can soon take more out.
const HASTY_PERIOD: Duration = Duration::from_millis(8);
const HASTE: Nanos = 250_000_000;
/// How long a record may take from its time stamp to its ring. A later one counts from when it arrives.
const LAG: Nanos = 2_000_000;

/// So that a backlog costs the front end no memory.
const MAX_REPORT_RECORDS: usize = 1 << 13;

#[derive(Clone)]
pub struct Outbox(Sender<(Nanos, Report)>);

impl Outbox {
    pub fn send(&self, report: Report) {
        let time = match report {
            Report::Attached { time, .. } | Report::Detached(time) | Report::Sample(time, _) => time,
            _ => now(),
        };
        // If the pump has stopped, the session is about to.
        let _ = self.0.send((time, report));
    }
}

pub struct Pump {
    rings: Rings,
    inbox: Receiver<(Nanos, Report)>,
    records: Batch,
    reports: VecDeque<(Nanos, Report)>,
    lost: u64,
    is_detached: bool,
    hasty_until: Nanos,
}

impl Pump {
    pub fn new(rings: Rings) -> (Self, Outbox) {
        let (sender, inbox) = channel();
        (
            Self {
                rings,
                inbox,
                records: Batch::default(),
                reports: VecDeque::new(),
                lost: 0,
                is_detached: false,
                hasty_until: 0,
            },
            Outbox(sender),
        )
    }

    /// Runs until every `Outbox` is dropped.
    pub fn run(mut self, output: &mut impl Write) -> Result<()> {
        loop {
            let horizon = now() - LAG;
            let horizon = horizon.min(self.rings.drain(&mut self.records));
            let is_last = loop {
                match self.inbox.try_recv() {
                    Ok(report) => self.reports.push_back(report),
                    Err(error) => break error == TryRecvError::Disconnected,
                }
            };
            if is_last {
                self.rings.drain(&mut self.records);
                self.pass_on(Nanos::MAX, output)?;
                return Ok(output.flush()?);
            }
            self.pass_on(horizon, output)?;
            if !self.is_detached {
                write(output, &Report::Reached(horizon))?;
            }
            // Once a round, so that the front end wakes once.
            output.flush()?;
            let period = if horizon < self.hasty_until { HASTY_PERIOD } else { PERIOD };
            std::thread::park_timeout(if self.reports.is_empty() { period } else { Duration::from_nanos(LAG) });
        }
    }

    fn pass_on(&mut self, horizon: Nanos, output: &mut impl Write) -> Result<()> {
        let lost = self.rings.lost();
        if std::mem::replace(&mut self.lost, lost) != lost && !self.is_detached {
            write(output, &Report::Lost(lost))?;
        }
        self.records.shrink();
        self.records.index.sort_by_key(|&(time, ..)| time);
        loop {
            let next = self.reports.pop_front_if(|(time, _)| *time <= horizon);
            let until = next.as_ref().map_or(horizon, |(time, _)| *time);
            let due = self.records.index.partition_point(|&(time, ..)| time <= until);
            for part in self.records.take(due, MAX_REPORT_RECORDS).filter(|_| !self.is_detached) {
                write(output, &Report::Records(part))?;
            }
            let Some((_, report)) = next else { return Ok(()) };
            self.is_detached |= matches!(report, Report::Detached(_));
            if matches!(report, Report::Resumed(..) | Report::Removed(_)) {
                self.hasty_until = until + HASTE;
            }
            write(output, &report)?;
        }
    }
}
