//! Copies the arguments and results of a call into a runtime.

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use nesmik_common::arch::{REGISTER_ARGUMENTS, SavedRegisters};
use nesmik_common::capture::{
    Abi, CallState, Capture, Element, HEAD_BYTES, Handle, Length, MAX_ARGUMENTS, MAX_PIECES, MAX_TEXT_BYTES,
    PIECE_BYTES, READS, Scratch,
};
use nesmik_common::record::{Kind, Record, Topic};

use crate::maps::{BLANK, KNOWN, SCRATCH, entry};
use crate::memory::user;
use crate::{journal, rings};

/// The rings are read often enough for captures of this size at any rate. Longer ones wake the reader now and then.
const PLAIN_BYTES: u64 = 64;
const FLOOD_BYTES: u64 = 1 << 20;

#[inline(always)]
fn scratch(tid: u32) -> Option<&'static mut Scratch> {
    entry(&SCRATCH, &tid).or_else(|| {
        SCRATCH.insert(tid, BLANK.get(0)?, 0).ok()?;
        entry(&SCRATCH, &tid)
    })
}

#[inline(never)]
fn take_arguments(call: &mut CallState, registers: &SavedRegisters, slot: u64, count: usize) {
    let (in_registers, on_stack) = call.values[1..].split_at_mut(REGISTER_ARGUMENTS);
    in_registers.copy_from_slice(&registers.arguments());
    // Linux 6.1 does not see the bounds of a difference.
    let more = core::hint::black_box(count.saturating_sub(REGISTER_ARGUMENTS)) & MAX_ARGUMENTS;
    if more > 0 {
        // SAFETY: the helper checks the source, and the rest of the array has room.
        unsafe { bpf_probe_read_user(on_stack.as_mut_ptr().cast(), more as u32 * 8, (slot + 8) as _) };
    }
}

/// Makes the first piece. Copies of a fixed size need no helper.
#[inline(always)]
fn add_arguments(scratch: &mut Scratch, count: usize) {
    const HALF: usize = (MAX_ARGUMENTS + 1) * 4;
    let values = scratch.calls[scratch.current as usize & 1].bytes();
    scratch.pieces[HEAD_BYTES..][..HALF].copy_from_slice(&values[..HALF]);
    if count * 8 >= HALF {
        scratch.pieces[HEAD_BYTES + HALF..][..HALF].copy_from_slice(&values[HALF..][..HALF]);
    }
    scratch.used = 0;
    end_piece(scratch, 0, (count + 1) * 8);
}

/// Writes the record of an entry. Returns whether it is whole; if not, the collector has to do the capture.
#[inline(never)]
pub fn on_entry(record: &Record, capture: &Capture, registers: &SavedRegisters, slot: u64, abi: u8) -> bool {
    let (Some(scratch), Some(known_abi)) = (scratch(record.tid), Abi::from_wire(abi)) else {
        journal::write(record);
        return true;
    };
    scratch.record = *record;
    let (count, is_awaited) = (usize::from(capture.arguments) & MAX_ARGUMENTS, capture.on_exit[0].argument != 0);
    scratch.current = is_awaited.into();
    if is_awaited {
        scratch.on_exit[..READS].copy_from_slice(&capture.on_exit);
    }
    scratch.reads[..READS].copy_from_slice(&capture.on_entry);
    let scratch = core::hint::black_box(scratch);
    scratch.call().begin(known_abi);
    take_arguments(scratch.call(), registers, slot, count);
    if capture.frees.argument != 0 {
        forget(scratch, &capture.frees, known_abi);
    }

    let is_whole = (capture.handles[0].argument == 0 || resolve(scratch, capture, known_abi)) && {
        add_arguments(scratch, count);
        capture.on_entry[0].argument == 0 || gather(scratch, 1, 0)
    };
    if !is_whole {
        // The collector needs the handles as they were.
        take_arguments(scratch.call(), registers, slot, count);
        scratch.used = 0;
        scratch.record.flags |= Record::DEFERRED;
    }
    flush(scratch);
    if scratch.written > FLOOD_BYTES {
        scratch.written = 0;
        rings::wake(&rings::notice(Topic::Flood, record.pid, record.tid));
    }
    is_whole
}

/// Writes the record of the awaited exit.
#[inline(never)]
pub fn on_exit(record: &Record, result: u64) {
    let Some(scratch) = entry(&SCRATCH, &record.tid) else { return journal::write(record) };
    (scratch.record, scratch.reads, scratch.current, scratch.used) = (*record, scratch.on_exit, 1, 0);
    gather(scratch, 1 + READS as u8, result);
    flush(scratch);
}

/// Of a handle that the call frees. This and its like have frames of their own: a chain of calls has 512 bytes in all.
#[inline(never)]
fn forget(scratch: &mut Scratch, freed: &Handle, abi: Abi) {
    if let Some(handle) = user(scratch.call().value(freed.argument))
        && let key = freed.key(scratch.record.pid, abi, handle)
        && entry(&KNOWN, &key).is_some_and(|known| known.address == 0)
    {
        let _ = KNOWN.remove(key);
    }
}

/// Puts what is known of each handle in its place, and returns whether all were known.
#[inline(never)]
fn resolve(scratch: &mut Scratch, capture: &Capture, abi: Abi) -> bool {
    for &handle in &capture.handles {
        if handle.argument == 0 {
            break;
        }
        let value = scratch.call().value(handle.argument);
        let Some(known) = entry(&KNOWN, &handle.key(scratch.record.pid, abi, value)) else { return false };
        scratch.call().put(handle, known, user);
    }
    true
}

/// Where the next piece's bytes go. It has room for `PIECE_BYTES`.
#[inline(always)]
fn room(scratch: &mut Scratch) -> *mut core::ffi::c_void {
    scratch.pieces[(scratch.used as usize & (PIECE_BYTES - 1)) + HEAD_BYTES..].as_mut_ptr().cast()
}

#[inline(always)]
fn end_piece(scratch: &mut Scratch, section: u8, bytes: usize) {
    let at = scratch.used as usize & (PIECE_BYTES - 1);
    scratch.pieces[at..at + HEAD_BYTES].copy_from_slice(&[section, 0, bytes as u8, (bytes >> 8) as u8]);
    scratch.used += (HEAD_BYTES + bytes) as u32;
}

/// Carries out the reads. Returns false if a text is on a page that is not in memory.
#[inline(never)]
fn gather(scratch: &mut Scratch, first_section: u8, result: u64) -> bool {
    (scratch.next, scratch.left) = (0, 0);
    for _ in 0..MAX_PIECES {
        // All of the loop's state lives in the map, so that the verifier finds every round alike.
        let scratch = core::hint::black_box(&mut *scratch);
        if scratch.left == 0 {
            let read = scratch.reads[scratch.next as usize & READS];
            if read.argument == 0 {
                break;
            }
            (scratch.address, scratch.left) = read.extent(scratch.call());
            scratch.next += 1;
        }
        let scratch = core::hint::black_box(&mut *scratch);
        if scratch.used as usize >= PIECE_BYTES {
            let kind = core::mem::replace(&mut scratch.record.kind, Kind::Pieces as u8);
            flush(scratch);
            (scratch.record.kind, scratch.used) = (kind, 0);
        }
        let scratch = core::hint::black_box(&mut *scratch);
        let index = scratch.next.wrapping_sub(1) as u8;
        let read = scratch.reads[usize::from(index) & READS];
        let mut bytes = scratch.left.min(PIECE_BYTES as u64);
        scratch.left -= bytes;
        if read.is(Element::Result) {
            // SAFETY: there is room for a word.
            unsafe { room(scratch).cast::<[u8; 8]>().write(result.to_ne_bytes()) };
            bytes = 8;
        } else if bytes == 0 {
            continue;
        } else if read.is(Element::Text) || read.is(Element::TextBehind) {
            let behind = || user(scratch.address + u64::from(read.detail)).unwrap_or(0);
            let address = if read.is(Element::Text) { scratch.address } else { behind() };
            // SAFETY: the helper checks the source, and a text is smaller than a piece.
            match unsafe { bpf_probe_read_user_str(room(scratch), MAX_TEXT_BYTES as u32, address as _) } {
                ..=0 => return false,
                length => bytes = length as u64,
            }
        // SAFETY: the helper checks the source, and there is room for a piece.
        } else if unsafe { bpf_probe_read_user(room(scratch), bytes as u32, scratch.address as _) } != 0 {
            scratch.left = 0;
            continue;
        }
        // SAFETY: the room is in the map's value.
        let first = i32::from_ne_bytes(unsafe { room(scratch).cast::<[u8; 4]>().read() });
        end_piece(scratch, first_section.wrapping_add(index), bytes as usize);
        scratch.address += bytes;
        if read.length == Length::Gate as u8 {
            scratch.call().values[Length::Gated as usize] = first as u64;
            if first <= 0 {
                break;
            }
        }
    }
    true
}

#[inline(always)]
fn flush(scratch: &mut Scratch) {
    let used = (scratch.used as usize).min(scratch.pieces.len());
    scratch.record.length = used as u16;
    scratch.written += (used as u64).saturating_sub(PLAIN_BYTES);
    let start = (&raw const *scratch).cast::<u8>().wrapping_add(core::mem::offset_of!(Scratch, record));
    // SAFETY: the pieces follow the record.
    unsafe { journal::write_long(start.cast(), used) };
}
