// The call stacks of the timeline: their regions, their paths in the call tree, and their colours.

import { colourIndex, DIMMED, EMPTY, OUTSIDE } from "report/colours";
import { isWithin, regions, report, tree } from "report/data";
import { matches, state } from "report/state";

const children = new Map(tree.parents.map((parent, path) => [`${parent} ${tree.regions[path]}`, path]));
const pathsOf = regions.map(() => []);
for (const [path, region] of tree.regions.entries()) pathsOf[region].push(path);

/** The tree also has the callers that were not measured, so a region may lie deeper there. */
function pathBelow(outer, region) {
  const deeper = () => pathsOf[region].find((path) => outer === null || (path !== outer && isWithin(path, outer)));
  return children.get(`${outer} ${region}`) ?? deeper() ?? pathsOf[region][0] ?? null;
}

/** Each comes after the one around it. The first is empty. */
export const stacks = [{ id: 0, depth: 0, path: null }];
for (const [index, region] of report.timeline?.stacks ?? []) {
  const outer = stacks[index];
  stacks.push({
    id: stacks.length,
    outer,
    depth: outer.depth + 1,
    region: regions[region],
    path: pathBelow(outer.path, region),
  });
}

/** From the outermost call to this one. */
export function framesOf(stack) {
  const frames = [];
  for (let next = stack; next.outer; next = next.outer) frames.push(next);
  return frames.reverse();
}

/** A table by stack, in which each value follows from that of the stack around it. */
function inherit(first, value) {
  const table = new Int32Array(stacks.length).fill(first);
  for (const stack of stacks) if (stack.outer) table[stack.id] = value(stack, table[stack.outer.id]);
  return table;
}

/** By stack: its frame at this depth, or 0. */
export const framesAt = (depth) => inherit(0, (stack, outer) => (stack.depth === depth ? stack.id : outer));

export const isFocused = () => state.path !== null || state.filter !== "";

const isLit = ({ path, region }) =>
  (state.path === null || (path !== null && isWithin(path, state.path))) && matches(region);

/**
 * By stack: the frame that a strip shows, or 0, and its colour. The strip of depth 0 is the thread's own row, with the
 * innermost frame that is lit. Outside all regions a worker is idle, and any other thread works.
 */
export function shown(depth, isWorker) {
  if (depth > 0) {
    const frames = framesAt(depth);
    const colour = (stack) => (isLit(stack) ? colourIndex(stack.region) : DIMMED);
    return { frames, colours: frames.map((frame) => (frame ? colour(stacks[frame]) : EMPTY)) };
  }
  const frames = inherit(0, (stack, outer) => (isLit(stack) ? stack.id : outer));
  const colours = frames.map((frame) => (frame ? colourIndex(stacks[frame].region) : DIMMED));
  colours[0] = isWorker ? EMPTY : isFocused() ? DIMMED : OUTSIDE;
  return { frames, colours };
}
