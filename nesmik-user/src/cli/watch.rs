//! Shows on a terminal that a long measurement is alive.

use std::io::{IsTerminal, stderr, stdout};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::ProgressBar;

use crate::progress::{self, say};

const QUIET_START: Duration = Duration::from_secs(1);
const FIRST_LINE: Duration = Duration::from_secs(3);
/// Each line comes this many times later than the one before.
const LINE_SPACING: u32 = 4;

pub struct Watch {
    started: Instant,
    duration: Option<Duration>,
    bar: ProgressBar,
    /// Where others write to the terminal too, a bar would garble their text, so it gets a line now and then.
    next_line: Option<Duration>,
}

impl Watch {
    pub fn new(duration: Option<Duration>, shares_stdout: bool) -> Self {
        let is_shared = shares_stdout && stdout().is_terminal() && stderr().is_terminal();
        let template = if duration.is_some() { "{msg} {wide_bar} {percent}%" } else { "{wide_msg}" };
        let length = duration.unwrap_or_default().as_millis() as u64;
        let bar = if is_shared { ProgressBar::hidden() } else { progress::bar(template, length) };
        Self { started: Instant::now(), duration, bar, next_line: is_shared.then_some(FIRST_LINE) }
    }

    pub fn update(&mut self, events: u64, recorded: u64) {
        let elapsed = self.started.elapsed();
        let text =
            || format!("measuring for {} s: {events} events, {} recorded", elapsed.as_secs(), ByteSize(recorded));
        if let Some(next) = self.next_line.as_mut().filter(|next| elapsed >= **next) {
            *next *= LINE_SPACING;
            say(text());
        } else if elapsed >= QUIET_START && !self.bar.is_hidden() {
            self.bar.set_position(elapsed.min(self.duration.unwrap_or_default()).as_millis() as u64);
            self.bar.set_message(text());
        }
    }

    pub fn aside(&self, show: impl FnOnce()) {
        self.bar.suspend(show);
    }
}
