use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event_open_sys::ioctls;

pub fn set_program(event: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: the request takes a descriptor by value.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
