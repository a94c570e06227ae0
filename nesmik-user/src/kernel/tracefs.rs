//! Probes for kernels without `uprobe_multi`. Removing an event takes 0.1 s whatever its size, so all the probes of a
//! batch are appended to one.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::perf;
use crate::counters::Place;
use crate::model::Tid;

pub struct Tracefs {
    root: OwnedFd,
    /// Starts the names of our events' groups. The process id follows.
    prefix: String,
    events: AtomicU32,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let mounted = |path| {
            File::open(path).ok().filter(|_| std::fs::exists(format!("{path}/uprobe_events")).is_ok_and(|it| it))
        };
        // A mount that is attached nowhere goes away with us.
        let private = || -> io::Result<OwnedFd> {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
        };
        let root = match ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].into_iter().find_map(mounted) {
            Some(folder) => folder.into(),
            None => private()
                .context("this kernel needs tracefs; as root, run `mount -t tracefs none /sys/kernel/tracing`")?,
        };
        let prefix = format!("nesmik_{}_", std::fs::metadata("/proc/self/ns/pid")?.ino());
        let tracefs = Self { root, prefix, events: AtomicU32::new(0) };
        tracefs.remove_orphans().context("cannot use tracefs, which needs root on this kernel")?;
        Ok(tracefs)
    }

    fn file(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.root, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Never truncating, which would remove everybody's events.
    fn commands(&self) -> io::Result<File> {
        self.file("uprobe_events", OFlags::WRONLY | OFlags::APPEND)
    }

    /// The definitions of a killed tracer outlive it, though they no longer fire.
    fn remove_orphans(&self) -> io::Result<()> {
        let definitions = io::read_to_string(self.file("uprobe_events", OFlags::RDONLY)?)?;
        let mut names: Vec<&str> =
            definitions.lines().filter_map(|line| line.strip_prefix("p:")?.split(' ').next()).collect();
        names.dedup();
        let mut commands = self.commands()?;
        for name in names {
            let owner = name.strip_prefix(&self.prefix).and_then(|rest| rest.split('/').next()?.parse::<u32>().ok());
            if owner
                .is_some_and(|pid| pid == std::process::id() || !std::path::Path::new(&format!("/proc/{pid}")).exists())
            {
                // Another tracer may be doing the same.
                let _ = commands.write_all(format!("-:{name}\n").as_bytes());
            }
        }
        Ok(())
    }

    pub fn define(self: &Arc<Self>, path: &str, offsets: &[u64]) -> io::Result<Event> {
        let name = format!("{}{}/e{}", self.prefix, std::process::id(), self.events.fetch_add(1, Ordering::Relaxed));
        let mut event = Event { tracefs: self.clone(), name, id: 0, carrier: None };
        let lines: String = offsets.iter().map(|offset| format!("p:{} {path}:{offset:#x}\n", event.name)).collect();
        self.commands()?.write_all(lines.as_bytes())?;
        let id = io::read_to_string(self.file(&format!("events/{}/id", event.name), OFlags::RDONLY)?)?;
        event.id = id.trim().parse().map_err(io::Error::other)?;
        Ok(event)
    }
}

/// Dropping it removes the definition, so close its descriptors first.
pub struct Event {
    tracefs: Arc<Tracefs>,
    name: String,
    id: u64,
    /// The program runs for all of the event's descriptors, for as long as the one that brought it is open.
    carrier: Option<OwnedFd>,
}

impl Event {
    /// Makes the probes fire in the process of `thread`, or in all.
    pub fn enable(&mut self, program: BorrowedFd, thread: Option<Tid>) -> io::Result<OwnedFd> {
        let attributes = perf_event_attr { type_: PERF_TYPE_TRACEPOINT, config: self.id, ..Default::default() };
        let descriptor = thread.map_or(Place::Cpu(0), Place::Thread).open(attributes)?;
        if self.carrier.is_none() {
            perf::set_program(descriptor.as_fd(), program)?;
            self.carrier = Some(descriptor.try_clone()?);
        }
        Ok(descriptor)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.carrier = None;
        // If this fails, the next tracer removes the definition.
        let _ = self.tracefs.commands().and_then(|mut file| file.write_all(format!("-:{}\n", self.name).as_bytes()));
    }
}
