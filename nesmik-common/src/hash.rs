//! Call-path hashes. They depend on region names alone, so a path has one hash on every rank, node and run.

/// The hash of the empty path.
pub const ROOT: u64 = 0;

/// 64-bit FNV-1a.
pub fn of_name(name: &[u8]) -> u64 {
    name.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The hash of `path` with one more region at its inner end.
#[inline(always)]
pub fn extend(path: u64, name: u64) -> u64 {
    (path.rotate_left(23) ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
