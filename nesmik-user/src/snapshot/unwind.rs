//! From a thread's registers to its frames.

use std::ops::Range;

use object::{Object, ObjectSection};

use crate::arch::{BREAKPOINT, FRAME_POINTER, PROGRAM_COUNTER, RETURN_ADDRESS_BYTES, Registers, STACK_POINTER};
use crate::model::Tid;
use crate::plan::{Class, FileId, Files, Layout};
use crate::symbols::{FrameInfo, Step};
use crate::targets::Memory;

/// A stack can be made to run in a circle.
const MAX_FRAMES: usize = 1 << 16;
const MAX_VDSO_BYTES: u64 = 1 << 20;

pub struct StackFrame {
    /// The instruction that is running or, in an outer frame, the last byte of its call.
    pub at: Option<(FileId, u64)>,
    /// The address of its return address.
    pub position: u64,
    pub returns_to: Option<(FileId, u64)>,
}

/// How a walk up the stack has ended, most convincing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Outermost,
    /// At a return address of zero: some threads start so, but any wrong slot may hold that too.
    Null,
    Lost,
}

pub struct Unwinder<'a> {
    memory: Memory,
    files: &'a Files,
    layout: &'a Layout,
}

impl<'a> Unwinder<'a> {
    /// `None` for a thread that is gone.
    pub fn new(tid: Tid, files: &'a Files, layout: &'a Layout) -> Option<Self> {
        crate::targets::is_alive(tid).then_some(Self { memory: Memory::of(tid).ok()?, files, layout })
    }

    /// Returns the frames, and whether they are all. `copy` holds the top of the stack as it was with `registers`.
    pub fn unwind(&self, registers: Registers, copy: &[u8]) -> (Vec<StackFrame>, bool) {
        // A thread just behind a breakpoint may have carried out its instruction, or only trapped.
        let (mut trapped, mut before) = (registers, [0; BREAKPOINT.len()]);
        trapped.set(PROGRAM_COUNTER, registers.program_counter().wrapping_sub(BREAKPOINT.len() as u64));
        self.memory.read(trapped.program_counter(), &mut before);
        let own = self.walk(registers, copy);
        let other = (before == BREAKPOINT).then(|| self.walk(trapped, copy));
        // Too low a slot has a saved register, which is in no file; too high a one may have a stale return address.
        let rank = |(frames, end): &(Vec<StackFrame>, End)| {
            (*end, frames.iter().filter(|frame| frame.at.is_none()).count(), frames.first().map(|frame| frame.position))
        };
        let (frames, end) = other.filter(|other| rank(other) < rank(&own)).unwrap_or(own);
        let starts_in_file = frames.first().is_none_or(|frame| frame.at.is_some());
        (frames, end == End::Outermost || end == End::Null && starts_in_file)
    }

    fn walk(&self, mut registers: Registers, copy: &[u8]) -> (Vec<StackFrame>, End) {
        let top = registers.stack_pointer();
        let read = |address: u64| {
            let copied = copy.get(address.wrapping_sub(top) as usize..).and_then(|bytes| bytes.first_chunk());
            copied.map(|bytes| u64::from_ne_bytes(*bytes)).or_else(|| self.memory.word(address))
        };
        let mut frames = Vec::new();
        let mut is_running = true;
        while frames.len() < MAX_FRAMES {
            let address = registers.program_counter().wrapping_sub(u64::from(!is_running));
            let at = self.layout.locate(self.files, address);
            let step = match (at, &self.layout.vdso) {
                (Some((file, address)), _) => self.files[file].binary.frames().step(address, &registers, &read),
                (None, Some(vdso)) if vdso.contains(&address) => {
                    self.vdso_frames(vdso).and_then(|info| info.step(address - vdso.start, &registers, &read))
                }
                _ => None,
            };
            match step.or_else(|| self.guess(&registers, is_running, at, &read)) {
                Some(Step::Caller { registers: caller, interrupted }) if caller.program_counter() != 0 => {
                    let returns_to = self.layout.locate(self.files, caller.program_counter());
                    let position = caller.stack_pointer().wrapping_sub(RETURN_ADDRESS_BYTES);
                    frames.push(StackFrame { at, position, returns_to });
                    (registers, is_running) = (caller, interrupted);
                }
                Some(Step::Caller { .. }) => return (frames, End::Null),
                Some(Step::Outermost) => return (frames, End::Outermost),
                None => {
                    frames.push(StackFrame { at, position: u64::MAX, returns_to: None });
                    return (frames, End::Lost);
                }
            }
        }
        (frames, End::Lost)
    }

    /// For code without frame information.
    fn guess(
        &self,
        registers: &Registers,
        is_running: bool,
        at: Option<(FileId, u64)>,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<Step> {
        let from_slot = |slot: u64| {
            let return_address = read(slot)?;
            self.layout.locate(self.files, return_address)?;
            let mut caller = *registers;
            caller.set(PROGRAM_COUNTER, return_address);
            caller.set(STACK_POINTER, slot.checked_add(RETURN_ADDRESS_BYTES)?);
            Some(caller)
        };
        // The C library's trampoline at the bottom of a fiber is returned to without having called.
        if !is_running && at.is_some_and(|(file, _)| self.files[file].class == Class::System) {
            return Some(Step::Outermost);
        }
        // A stub, or the copy of a `ret` that a probe is stepping through.
        let frameless = is_running.then(|| from_slot(registers.stack_pointer())).flatten();
        let linked = || {
            let link = registers.get(FRAME_POINTER).filter(|&link| link >= registers.stack_pointer())?;
            let mut caller = from_slot(link.checked_add(8)?)?;
            caller.set(FRAME_POINTER, read(link)?);
            Some(caller)
        };
        // Where a probe steps through anything else, the frame pointer may be an outer function's.
        let caller = frameless.or_else(|| if is_running && at.is_none() { None } else { linked() })?;
        Some(Step::Caller { registers: caller, interrupted: false })
    }

    fn vdso_frames(&self, vdso: &Range<u64>) -> Option<FrameInfo> {
        let mut image = vec![0; (vdso.end - vdso.start).min(MAX_VDSO_BYTES) as usize];
        self.memory.read(vdso.start, &mut image);
        let elf = object::File::parse(&*image).ok()?;
        let section = elf.section_by_name(".eh_frame")?;
        Some(FrameInfo::new(section.data().ok()?.to_vec(), section.address()))
    }
}
