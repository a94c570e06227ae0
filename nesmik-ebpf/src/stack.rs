//! Operations on a region stack.

use nesmik_common::state::{CHUNK_FRAMES, Chunk, Frame, MAX_DEPTH, Pair, Stack};

use crate::maps::{FRAMES, entry};
use crate::memory::now;

const MAX_CHUNKS: u32 = MAX_DEPTH / CHUNK_FRAMES;
static EMPTY_CHUNK: Chunk = [Frame::ROOT; CHUNK_FRAMES as usize];

#[inline(always)]
pub fn empty(tid: u32) -> Stack {
    Stack {
        id: now() ^ u64::from(tid) << 42,
        depth: 0,
        chunks: 0,
        most: 0,
        has_outer: 0,
        top: Frame::ROOT,
        outer: Frame::ROOT,
    }
}

#[inline(always)]
fn spilled(stack: &Stack, index: u32) -> Option<&'static mut Frame> {
    let chunk = entry(&FRAMES, &Pair(stack.id, u64::from(index / CHUNK_FRAMES)))?;
    Some(&mut chunk[(index % CHUNK_FRAMES) as usize])
}

/// Returns whether there was room.
#[inline(always)]
pub fn push(stack: &mut Stack, frame: Frame) -> bool {
    if stack.depth >= MAX_DEPTH {
        return false;
    }
    if stack.has_outer != 0
        && let Some(index) = stack.depth.checked_sub(2)
    {
        if index / CHUNK_FRAMES == stack.chunks {
            if FRAMES.insert(Pair(stack.id, u64::from(stack.chunks)), &EMPTY_CHUNK, 0).is_err() {
                return false;
            }
            stack.chunks += 1;
        }
        let Some(slot) = spilled(stack, index) else { return false };
        slot.set(stack.outer);
    }
    stack.outer.set(stack.top);
    stack.has_outer = 1;
    stack.top = frame;
    stack.depth += 1;
    true
}

/// Ends the frames at or below `position`, and returns whether there were any.
#[inline(always)]
pub fn pop_through(stack: &mut Stack, position: u64) -> bool {
    if stack.top.position > position || stack.depth == 0 {
        return false;
    }
    if core::mem::take(&mut stack.has_outer) != 0 {
        stack.top.set(stack.outer);
        stack.depth -= 1;
    }
    if stack.top.position <= position && stack.depth > 0 {
        pop_deep(stack, position);
    }
    true
}

#[inline(never)]
fn pop_deep(stack: &mut Stack, position: u64) {
    // Positions fall with depth, so bisect for the new depth, which lies in `depth..=most`. The first guess is
    // the usual case: one frame has ended. The bounds live in the map, where the verifier does not follow them.
    stack.most = stack.depth - 1;
    let mut guess = stack.most;
    stack.depth = 0;
    stack.top = Frame::ROOT;
    for _ in 0..=MAX_DEPTH.ilog2() + 1 {
        if guess == stack.depth {
            break;
        }
        match spilled(stack, guess - 1) {
            Some(frame) if frame.position > position => (stack.depth, stack.top) = (guess, *frame),
            _ => stack.most = guess - 1,
        }
        let Stack { depth, most, .. } = *core::hint::black_box(&*stack);
        guess = depth.wrapping_add(most).wrapping_add(1) >> 1;
    }
}

/// Gives `to` the frames of `from`.
#[inline(always)]
pub fn copy(from: &Stack, to: &mut Stack) {
    for index in 0..u64::from(MAX_CHUNKS) {
        let Some(chunk) = entry(&FRAMES, &Pair(from.id, index)) else { break };
        let _ = FRAMES.insert(Pair(to.id, index), &*chunk, 0);
    }
    *to = Stack { id: to.id, ..*from };
}

#[inline(never)]
pub fn free(id: u64) {
    for index in 0..u64::from(MAX_CHUNKS) {
        if FRAMES.remove(Pair(id, index)).is_err() {
            break;
        }
    }
}
