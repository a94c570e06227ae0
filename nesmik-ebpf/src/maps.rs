//! The maps that several programs share, and safe access to their values.

use aya_ebpf::Global;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use nesmik_common::capture::{Known, Scratch};
use nesmik_common::counters::Meter;
use nesmik_common::site::Site;
use nesmik_common::state::{
    Alarm, Chunk, Config, DELAY_BYTES, MAX_REGIONS, Mappings, Pair, RegionState, Stack, Switch, Wait,
};

// SAFETY: `Config` is plain integers.
#[unsafe(no_mangle)]
static CONFIG: Global<Config> = Global::new(unsafe { core::mem::zeroed() });

/// Reads one field of the configuration. The verifier knows its value, and drops the code that it rules out.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::maps::config_at(core::mem::offset_of!(nesmik_common::state::Config, $($field).+))
    };
}
pub(crate) use config;

#[inline(always)]
pub fn config_at(offset: usize) -> u32 {
    // SAFETY: `Global` is transparent, and `config!` passes the offset of one of its `u32` fields.
    unsafe { (&raw const CONFIG).byte_add(offset).cast::<u32>().read_volatile() }
}

/// The targets, each with the time of its last fork or exec.
#[map]
pub static PROCESSES: HashMap<u32, u64> = HashMap::with_max_entries(1 << 15, 0);
/// Of the stacks that are more than two frames deep.
#[map]
pub static FRAMES: HashMap<Pair, Chunk> = HashMap::with_max_entries(1 << 15, 0);
/// The stacks of fibers that are not running, by process and position.
#[map]
pub static SUSPENDED: HashMap<Pair, Stack> = HashMap::with_max_entries(1 << 15, 0);
/// The frames that were open before the probes came, by thread.
#[map]
pub static SEEDS: HashMap<u32, Stack> = HashMap::with_max_entries(1 << 14, 0);
#[map]
pub static REGIONS: Array<RegionState> = Array::with_max_entries(MAX_REGIONS, 0);
/// The call sites that user space knows.
#[map]
pub static CALLERS: HashMap<u64, u8> = HashMap::with_max_entries(1 << 16, 0);
/// Communicators, datatypes and outlined functions.
#[map]
pub static KNOWN: HashMap<Pair, Known> = HashMap::with_max_entries(1 << 17, 0);
#[map]
pub static SCRATCH: HashMap<u32, Scratch> = HashMap::with_max_entries(1 << 10, 0);
/// All zeros.
#[map]
pub static BLANK: Array<Scratch> = Array::with_max_entries(1, 0);
/// The threads that are waiting to be caught.
#[map]
pub static WAITING: HashMap<Pair, Wait> = HashMap::with_max_entries(1 << 12, 0);
#[map]
pub static DELAY: Array<[u8; DELAY_BYTES]> = Array::with_max_entries(1, 0);
#[map]
pub static SWITCHES: Array<u64> = Array::with_max_entries(Switch::Watched as u32 + 1, 0);
/// By region.
#[map]
pub static ALARMS: HashMap<u32, Alarm> = HashMap::with_max_entries(1 << 10, 0);
/// Of regions with an alarm, by the thread's birth and the region.
#[map]
pub static INVOCATIONS: HashMap<Pair, u64> = HashMap::with_max_entries(1 << 14, 0);
/// The time of the oldest hold that the collector has not answered, or 0.
#[map]
pub static UNANSWERED: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub static LOST_EVENTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
/// Hits in processes that are no target.
#[map]
pub static FOREIGN_HITS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

// User space sizes this where there are counters.
#[map]
pub static METERS: HashMap<u32, Meter> = HashMap::with_max_entries(1, 0);
/// All zeros.
#[map]
pub static BLANK_METER: Array<Meter> = Array::with_max_entries(1, 0);

// Without cookies, a site is found by its address. User space sizes these two where it needs them.
#[map]
pub static MAPPINGS: HashMap<u32, Mappings> = HashMap::with_max_entries(1, 0);
#[map]
pub static SITES: HashMap<Pair, Site> = HashMap::with_max_entries(1, 0);

#[map]
pub static HOLDS: RingBuf = RingBuf::with_byte_size(1 << 18, 0);
#[map]
pub static NOTICES: RingBuf = RingBuf::with_byte_size(1 << 22, 0);

#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the value lies in the kernel, and not in `map`")]
pub fn entry<K, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: maps are preallocated, so the memory stays valid, and values are plain integers. Those that we write
    // belong to the running thread.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the value lies in the kernel, and not in `map`")]
pub fn element<V>(map: &'static Array<V>, index: u32) -> Option<&'static mut V> {
    // SAFETY: the memory stays valid, and values are plain integers. Those that threads share are written by the word.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn switch(switch: Switch) -> u64 {
    SWITCHES.get(switch as u32).copied().unwrap_or(0)
}

#[inline(always)]
pub fn count(counter: &PerCpuArray<u64>) {
    if let Some(value) = counter.get_ptr_mut(0) {
        // SAFETY: the value is this CPU's own.
        unsafe { *value += 1 };
    }
}
