//! Reads that fail instead of faulting, writes that others may see at any time, the clock and the CPU.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns, bpf_probe_read_kernel, bpf_probe_read_user};

/// The golden ratio. A product with it spreads the low bits of a number over the high ones.
pub const WIDE_GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
pub const GOLDEN: u32 = (WIDE_GOLDEN >> 32) as u32;

/// `T` is an integer or an array of them.
#[inline(always)]
pub fn kernel<T: Default>(base: u64, offset: u32) -> T {
    // SAFETY: the helper checks the address, and any bytes are a valid `T`.
    unsafe { bpf_probe_read_kernel((base + u64::from(offset)) as *const T) }.unwrap_or_default()
}

/// `T` is an integer or an array of them.
#[inline(always)]
pub fn user<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and any bytes are a valid `T`.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// A program stays on its CPU.
#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// In one step, which no preemption splits. Older kernels have no atomic instruction that also tells the result.
#[inline(always)]
pub fn add(place: &mut u64, amount: i64) {
    // SAFETY: the place is a word that we may write.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) place, in(reg) amount) };
}

/// After all earlier writes, and before all later ones. The processor keeps the order that the compiler leaves.
#[inline(always)]
pub fn publish(place: &mut u64, value: u64) {
    // SAFETY: the place is a word that we may write.
    unsafe { core::arch::asm!("*(u64 *)({} + 0) = {}", in(reg) place, in(reg) value) };
}
