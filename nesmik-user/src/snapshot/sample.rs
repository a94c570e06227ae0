//! Samples the registers and the top of the stack of a running thread.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_RECORD_SAMPLE, PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER, PERF_TYPE_SOFTWARE,
    perf_event_attr, perf_event_mmap_page,
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::arch::{Registers, SAMPLED_REGISTERS};
use crate::counters::Place;
use crate::model::{Nanos, Tid};

/// Frames beyond this are old, and are read from the live stack. The ring holds 15 samples.
const STACK_BYTES: u32 = 16 << 10;
const RING_BYTES: usize = 256 << 10;

pub struct Sample {
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

pub struct Sampler {
    /// The control page, which the ring follows.
    page: NonNull<perf_event_mmap_page>,
    tail: u64,
    _event: OwnedFd,
}

fn mapped_bytes() -> usize {
    rustix::param::page_size() + RING_BYTES
}

impl Sampler {
    /// The period is in the thread's CPU time.
    pub fn open(tid: Tid, period: Nanos) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: SAMPLED_REGISTERS,
            sample_stack_user: STACK_BYTES,
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = period;
        let event = Place::Thread(tid).open(attributes)?;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let page = unsafe {
            mmap(null_mut(), mapped_bytes(), ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, &event, 0)
        }?;
        Ok(Self { page: NonNull::new(page.cast()).ok_or(io::ErrorKind::OutOfMemory)?, tail: 0, _event: event })
    }

    /// The head and the tail of the ring.
    fn ends(&self) -> [&AtomicU64; 2] {
        let page = self.page.as_ptr();
        // SAFETY: the page is mapped while we live, and the kernel too treats these words as atomic.
        unsafe { [AtomicU64::from_ptr(&raw mut (*page).data_head), AtomicU64::from_ptr(&raw mut (*page).data_tail)] }
    }

    /// The word at a position between the tail and the head.
    fn word(&self, position: u64) -> u64 {
        let offset = rustix::param::page_size() + position as usize % RING_BYTES;
        // SAFETY: the offset lies in the mapping, and records keep positions aligned.
        unsafe { self.page.byte_add(offset).cast::<u64>().read_volatile() }
    }

    pub fn take(&mut self) -> Option<Sample> {
        while self.tail < self.ends()[0].load(Ordering::Acquire) {
            let header = self.word(self.tail);
            let end = self.tail + (header >> 48).max(8);
            let words: Vec<u64> = (self.tail + 8..end).step_by(8).map(|position| self.word(position)).collect();
            self.tail = end;
            self.ends()[1].store(end, Ordering::Release);
            if header as u32 == PERF_RECORD_SAMPLE
                && let Some(([_abi, registers @ ..], [_size, stack @ .., filled])) =
                    words.split_first_chunk::<{ Registers::COUNT + 1 }>()
            {
                let stack = bytemuck::cast_slice(stack).get(..*filled as usize)?.to_vec();
                return Some(Sample { registers: Registers::from_sample(*registers), stack });
            }
        }
        None
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        let _ = unsafe { munmap(self.page.as_ptr().cast(), mapped_bytes()) };
    }
}
