use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::model::Tid;

/// Opens an event on one thread wherever it runs, or else on CPU 0.
pub fn open_event(mut attributes: perf_event_attr, thread: Option<Tid>) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let (pid, cpu) = thread.map_or((-1, 0), |tid| (tid.0 as i32, -1));
    // SAFETY: `attributes` is as large as it says.
    match unsafe { perf_event_open(&raw mut attributes, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

pub fn set_program(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: the request takes a descriptor by value.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
