//! The kernel's perf events.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use nesmik_common::counters::MAX_EVENTS;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr};
use perf_event_open_sys::perf_event_open;

use crate::model::Tid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Event {
    pub kind: u32,
    pub config: [u64; 3],
    pub excludes_user: bool,
    pub excludes_kernel: bool,
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "type={} config={:#x}", self.kind, self.config[0])?;
        for number in (1..3).filter(|&number| self.config[number] != 0) {
            write!(formatter, " config{number}={:#x}", self.config[number])?;
        }
        let excluded = [(self.excludes_user, " exclude_user"), (self.excludes_kernel, " exclude_kernel")];
        excluded.into_iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, text)| formatter.write_str(text))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Whatever runs there.
    Cpu(u32),
    /// Wherever it runs. 0 is the calling one.
    Thread(Tid),
    /// The programs that the calling thread starts from now on, with all their descendants.
    Commands,
}

impl Place {
    pub fn open(self, mut attributes: perf_event_attr) -> io::Result<OwnedFd> {
        attributes.size = size_of::<perf_event_attr>() as u32;
        let (pid, cpu) = match self {
            Self::Cpu(cpu) => (-1, cpu as i32),
            Self::Thread(tid) => (tid.0 as i32, -1),
            Self::Commands => {
                attributes.set_inherit(1);
                attributes.set_disabled(1);
                attributes.set_enable_on_exec(1);
                (0, -1)
            }
        };
        // SAFETY: `attributes` is as large as it says.
        match unsafe { perf_event_open(&raw mut attributes, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new.
            descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        }
    }
}

pub fn paranoia() -> Option<i32> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

impl Event {
    /// Nanoseconds on a CPU.
    pub const CPU_CLOCK: Self = Self::plain(PERF_TYPE_SOFTWARE, 0);

    pub const fn plain(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0], excludes_user: false, excludes_kernel: false }
    }

    /// The event is pinned: the kernel counts it all the time, or refuses to read it.
    pub fn open(self, place: Place) -> io::Result<Opened> {
        let mut attributes = perf_event_attr { type_: self.kind, config: self.config[0], ..Default::default() };
        (attributes.__bindgen_anon_3.config1, attributes.__bindgen_anon_4.config2) = (self.config[1], self.config[2]);
        attributes.set_pinned(1);
        attributes.set_exclude_user(self.excludes_user.into());
        attributes.set_exclude_kernel(self.excludes_kernel.into());
        place.open(attributes).map(|descriptor| Opened(descriptor.into()))
    }

    /// The same, with an error for users.
    pub fn open_as(self, name: &str, place: Place) -> Result<Opened> {
        self.open(place).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => anyhow!(
                "counting {name} is not permitted, as kernel.perf_event_paranoid is {}; it takes 0 or below, or sudo",
                paranoia().unwrap_or_default()
            ),
            _ => anyhow!("the kernel will not count {name} ({self}): {error}; see `nesmik-trace list --counters`"),
        })
    }

    /// Without permission, the kernel does not tell.
    pub fn is_absent(self) -> bool {
        self.open(Place::Thread(Tid(0))).is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied)
    }
}

pub struct Opened(File);

impl Opened {
    /// `None` while the hardware has no room for it.
    pub fn read(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).ok().map(|()| u64::from_ne_bytes(bytes))
    }
}

impl AsFd for Opened {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Opens each event in each place, or says which of them would fit together.
pub fn open_together(events: &[(&str, Event)], places: &[Place]) -> Result<Vec<Vec<Opened>>> {
    fit(events, |name, event| {
        let opened: Vec<Opened> = places.iter().map(|&place| event.open_as(name, place)).try_collect()?;
        Ok(opened.iter().all(|it| it.read().is_some()).then_some(opened))
    })
}

/// The kernel gives pinned events their room in the order in which they come.
fn fit<T>(events: &[(&str, Event)], mut open: impl FnMut(&str, Event) -> Result<Option<T>>) -> Result<Vec<T>> {
    let (mut opened, mut fitting, mut left) = (Vec::new(), Vec::new(), Vec::new());
    for &(name, event) in events {
        let own = if opened.len() < MAX_EVENTS { open(name, event)? } else { None };
        if own.is_some() { &mut fitting } else { &mut left }.push(name);
        opened.extend(own);
    }
    ensure!(left.is_empty(), "{}", misfit(&left, &fitting));
    Ok(opened)
}

pub fn misfit(left: &[&str], fitting: &[&str]) -> String {
    let advice = match fitting {
        [] => "another program holds the hardware's counters".into(),
        names => format!("these fit together: {}", names.join(",")),
    };
    format!("there is no room to count {}, and counters are never multiplexed; {advice}", left.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pmu_is_answered_with_the_events_that_fit() {
        let events = [("a", 4), ("b", 4), ("c", 4), ("soft", 1)].map(|(name, kind)| (name, Event::plain(kind, 0)));
        let mut room = 0..2;
        let error = fit(&events, |_, event| Ok(if event.kind == 4 { room.next() } else { Some(0) })).unwrap_err();
        assert!(error.to_string().contains("count c,") && error.to_string().ends_with("together: a,b,soft"));
    }
}
