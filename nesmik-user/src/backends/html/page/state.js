// What the reader has chosen. Views follow it, and so need not know of each other.

import { run } from "report/data";
import { clamp } from "report/format";

const SHORTEST_WINDOW = 100;
export const END = Math.max(run.end, SHORTEST_WINDOW);

export const state = {
  /** The time that the timeline shows. */
  view: [0, END],
  filter: "",
  /** Of the call tree, or `null`. */
  path: null,
  /** The thread to draw attention to, or `null`. */
  thread: null,
  metric: 0,
  /** Changes with the page's width and its colours. */
  look: 0,
};

const watchers = [];
const due = new Set();

/** Draws now, and once in any frame in which one of these parts of the state has changed. */
export function watch(keys, draw) {
  watchers.push({ keys, draw });
  draw();
}

export function change(changes) {
  Object.assign(state, changes);
  if (due.size === 0) requestAnimationFrame(flush);
  for (const watcher of watchers) if (watcher.keys.some((key) => key in changes)) due.add(watcher);
}

function flush() {
  const drawn = watchers.filter((watcher) => due.has(watcher));
  due.clear();
  for (const { draw } of drawn) draw();
}

export const span = () => state.view[1] - state.view[0];

export function show(from, to) {
  const length = clamp(to - from, SHORTEST_WINDOW, END);
  const start = clamp((from + to - length) / 2, 0, END - length);
  change({ view: [start, start + length] });
}

/** With a margin. */
export const showCall = ([from, to]) => show(from - (to - from) / 10, to + (to - from) / 10);

export const pan = (share) => show(...state.view.map((time) => time + share * span()));

/** The time at `place`, from 0 to 1, stays where it is. */
export function zoom(factor, place = 0.5) {
  const length = clamp(span() / factor, SHORTEST_WINDOW, END);
  const from = state.view[0] + place * (span() - length);
  show(from, from + length);
}

export const matches = (region) => region.name.toLowerCase().includes(state.filter.toLowerCase());
