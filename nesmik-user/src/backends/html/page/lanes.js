// Each thread's time as a row of cells; `lane.rs` says what those are. A state is a stack, times two, plus one below
// the level `trace`.

import { isWithin, report } from "report/data";
import { stacks } from "report/stacks";

function runningSums(first, values, Kind) {
  const sums = new Kind(values.length + 1);
  sums[0] = first;
  for (let index = 0; index < values.length; index++) sums[index + 1] = sums[index] + values[index];
  return sums;
}

class Lane {
  constructor({ begin, lengths, states, sizes, merged, shares }) {
    /** A cell lasts from its edge to the next. Its merged states reach from its `firsts` to the next. */
    this.edges = runningSums(begin, lengths, Float64Array);
    this.firsts = runningSums(0, sizes, Uint32Array);
    this.states = Uint32Array.from(states);
    this.merged = Uint32Array.from(merged);
    this.shares = Uint16Array.from(shares);
  }

  /** The first cell that ends after this time. */
  cellAfter(time) {
    let [low, high] = [0, this.states.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.edges[middle + 1] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  cellAt(time) {
    const cell = this.cellAfter(time);
    return cell < this.states.length && this.edges[cell] <= time ? cell : null;
  }

  stackOf(cell) {
    return stacks[this.states[cell] >> 1];
  }

  /** The short calls that are merged into a cell, and their shares of it. */
  mergedIn(cell) {
    const [first, end] = this.firsts.subarray(cell, cell + 2);
    const part = (state, index) => ({ stack: stacks[state >> 1], share: this.shares[first + index] / 1000 });
    return Array.from(this.merged.subarray(first, end), part).filter((it) => it.stack !== this.stackOf(cell));
  }

  /** When the call begins and ends that a cell lies in. `frames` gives, by stack, the frame at the call's depth. */
  callAround(cell, frames) {
    const frameOf = (index) => frames[this.states[index] >> 1];
    let [first, end] = [cell, cell + 1];
    while (first > 0 && frameOf(first - 1) === frameOf(cell)) first--;
    while (end < this.states.length && frameOf(end) === frameOf(cell)) end++;
    return [this.edges[first], this.edges[end]];
  }

  /** Visits the stretches in a window in which the value of a table by stack stays the same, unless it is 0. */
  stretches(table, [from, to], visit) {
    const { states, edges } = this;
    for (let cell = this.cellAfter(from); cell < states.length && edges[cell] < to; ) {
      const [first, value] = [cell, table[states[cell] >> 1]];
      while (cell < states.length && edges[cell] < to && table[states[cell] >> 1] === value) cell++;
      if (value) visit(value, edges[first], edges[cell]);
    }
  }

  deepest() {
    const deeper = (depth, state) => Math.max(depth, stacks[state >> 1].depth);
    return this.merged.reduce(deeper, this.states.reduce(deeper, 0));
  }
}

export const lanes = (report.timeline?.lanes.splice(0) ?? []).map((cells) => new Lane(cells));

/** The longest call of a path that the timeline has unmerged, in one thread or in any. */
export function longestCall(path, thread = null) {
  const table = Uint8Array.from(stacks, (stack) => stack.path !== null && isWithin(stack.path, path));
  let longest = null;
  for (const [index, lane] of lanes.entries()) {
    if (thread !== null && index !== thread) continue;
    lane.stretches(table, [0, Infinity], (_, from, to) => {
      if (to - from > (longest?.length ?? 0)) longest = { thread: index, times: [from, to], length: to - from };
    });
  }
  return longest;
}
