//! The container: a header, then chunks that are each compressed and checksummed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

const MAGIC: &[u8; 8] = b"NESMIK\r\n";
const VERSION: u32 = 1;
pub const HEADER_BYTES: u64 = 12;
const HEAD_BYTES: usize = 13;
/// Writers stay far below this.
const MAX_CHUNK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Entries = 1,
    Timeline = 2,
    Samples = 3,
}

/// Where a chunk lies in its file.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub length: usize,
}

pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

pub fn check_header(file: &File) -> Result<()> {
    let mut header = [0; HEADER_BYTES as usize];
    ensure!(file.read_exact_at(&mut header, 0).is_ok() && header.starts_with(MAGIC), "it is not a recording");
    let version = word(&header, MAGIC.len());
    ensure!(version == VERSION, "it has format version {version}; a newer nesmik-trace may read it");
    Ok(())
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

/// The checksum of the rest, the kind, the packed and the plain length, and an LZ4 block.
pub fn pack(kind: Kind, content: &[u8]) -> Vec<u8> {
    let block = lz4_flex::block::compress(content);
    let [packed, plain] = [block.len(), content.len()].map(|length| (length as u32).to_le_bytes());
    let mut chunk = [&[0, 0, 0, 0, kind as u8][..], &packed, &plain, &block].concat();
    let checksum = crc32fast::hash(&chunk[4..]);
    chunk[..4].copy_from_slice(&checksum.to_le_bytes());
    chunk
}

/// The chunk that starts at `offset`, if there is a plausible one.
pub fn locate(file: &File, offset: u64) -> Option<(Kind, Place)> {
    let mut head = [0; HEAD_BYTES];
    file.read_exact_at(&mut head, offset).ok()?;
    let kind = [Kind::Entries, Kind::Timeline, Kind::Samples].into_iter().find(|&kind| kind as u8 == head[4])?;
    let length = word(&head, 5) as usize;
    (length <= MAX_CHUNK_BYTES).then_some((kind, Place { offset, length: HEAD_BYTES + length }))
}

/// The chunk as it is stored, checked.
pub fn read(file: &File, place: Place) -> Result<Vec<u8>> {
    let mut chunk = vec![0; place.length];
    file.read_exact_at(&mut chunk, place.offset).context("it ends in the middle of a chunk")?;
    ensure!(crc32fast::hash(&chunk[4..]) == word(&chunk, 0), "a checksum is wrong");
    Ok(chunk)
}

pub fn unpack(chunk: &[u8]) -> Result<Vec<u8>> {
    let length = word(chunk, 9) as usize;
    ensure!(length <= MAX_CHUNK_BYTES, "a chunk is too large");
    let mut content = vec![0; length];
    ensure!(lz4_flex::block::decompress_into(&chunk[HEAD_BYTES..], &mut content)? == length, "a chunk is too short");
    Ok(content)
}
