//! Writes records. If there is no room, that costs the record, never the thread's time.

use core::mem::offset_of;
use core::slice;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use nesmik_common::journal::{Journal, PAGE_BYTES};
use nesmik_common::record::{Kind, Record};
use nesmik_common::site::Site;

use crate::maps::{LOST_EVENTS, count, element};
use crate::memory::{add, cpu, publish};
use crate::rings::{output_page, output_record};
use crate::thread::Thread;

/// By CPU. User space sizes this, and maps it.
#[map]
static JOURNALS: Array<Journal> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Up to this size, copying too much is cheaper than calling a helper.
const SHORT_WORDS: usize = 16;

/// `copy` puts the same bytes in the room that it is given. A thread that has preempted a writer goes straight to a ring.
#[inline(always)]
fn append(bytes: &[u8], copy: impl FnOnce(*mut u64)) {
    let Some(journal) = element(&JOURNALS, cpu()) else { return count(&LOST_EVENTS) };
    add(&mut journal.writers, 1);
    let is_written = if journal.writers != 1 {
        output_record(bytes)
    } else if journal.used < PAGE_BYTES as u64 || turn_page(journal) {
        let used = journal.used as usize & (PAGE_BYTES - 8);
        copy(journal.words.as_mut_ptr().wrapping_byte_add(used));
        publish(&mut journal.used, (used + bytes.len() + 7) as u64 & !7);
        true
    } else {
        false
    };
    add(&mut journal.writers, -1);
    if !is_written {
        count(&LOST_EVENTS);
    }
}

/// Returns whether the ring had room.
#[inline(always)]
fn turn_page(journal: &mut Journal) -> bool {
    let (start, used) = (journal.head.position, (journal.used as usize).min(size_of_val(&journal.words)));
    (journal.head.kind, journal.head.region) = (Kind::Page as u8, cpu());
    let head = (&raw const *journal).cast::<u8>().wrapping_add(offset_of!(Journal, head));
    // SAFETY: the words follow the head.
    if !output_page(unsafe { slice::from_raw_parts(head, size_of::<Record>() + used) }) {
        return false;
    }
    // In this order, a reader never takes the old page's length for the new one's.
    publish(&mut journal.used, 0);
    publish(&mut journal.head.position, start + used as u64);
    true
}

#[inline(never)]
pub fn write(record: &Record) {
    write_inline(record);
}

#[inline(always)]
pub fn write_inline(record: &Record) {
    // SAFETY: the room has place for any record, and is aligned.
    append(bytemuck::bytes_of(record), |room| unsafe { room.cast::<Record>().write(*record) });
}

/// Writes a record with what follows it.
///
/// # Safety
/// `record` must begin at least [`SHORT_WORDS`] words, with `length` bytes behind it. A journal must have room for those.
#[inline(never)]
pub unsafe fn write_long(record: *const Record, length: usize) {
    let bytes = size_of::<Record>() + length;
    // SAFETY: passed on to the caller.
    unsafe {
        append(slice::from_raw_parts(record.cast(), bytes), |room| {
            if bytes <= SHORT_WORDS * 8 {
                room.cast::<[u64; SHORT_WORDS]>().copy_from_nonoverlapping(record.cast(), 1);
            } else {
                bpf_probe_read_kernel(room.cast(), bytes as u32, record.cast());
            }
        });
    }
}

#[inline(always)]
pub fn record(kind: Kind, time: u64, pid: u32, tid: u32) -> Record {
    Record { time, position: 0, hash: 0, pid, tid, region: 0, kind: kind as u8, flags: 0, length: 0 }
}

#[inline(always)]
pub fn step(thread: &Thread, site: Site, kind: Kind, time: u64, position: u64) -> Record {
    let hash = if thread.settled == 0 { 0 } else { thread.stack.top.hash };
    let flags = u8::from(site.has(Site::STEPPED)) * Record::STEPPED;
    Record { position, region: site.region(), hash, flags, ..record(kind, time, thread.pid, thread.tid) }
}
