// Where each thread's row lies. An open one has a strip for each depth of its call stack beneath it.

import { threads } from "report/data";
import { byId, element, fill } from "report/dom";
import { clamp } from "report/format";
import { lanes } from "report/lanes";
import { change, state } from "report/state";

/** Rows get thinner, so that all fit this height. */
const ROOM = 512;
const TALLEST = 28;
const STRIP = 17;
const DEEPEST = 48;

const fitting = clamp(Math.floor(ROOM / lanes.length), 1, TALLEST);
export const areThin = fitting < STRIP;

const opened = new Set();
/** By thread. */
export const rows = [];
/** From the top. Depth 0 is a thread's own row. */
export const strips = [];

export const totalHeight = () => (rows.at(-1)?.top ?? 0) + (rows.at(-1)?.height ?? 0);

export const stripAt = (y) => strips.findLast((strip) => strip.top <= y);

function toggle(thread) {
  if (!opened.delete(thread)) opened.add(thread);
  change({ rows });
}

export function layOut() {
  const usual = areThin && byId("tall-rows").checked ? STRIP : fitting;
  strips.length = 0;
  let top = 0;
  for (const [thread, lane] of lanes.entries()) {
    const own = opened.has(thread) || thread === state.thread ? Math.max(usual, STRIP) : usual;
    const depths = opened.has(thread) ? Math.min(lane.deepest(), DEEPEST) : 0;
    rows[thread] = { top, middle: top + own / 2, height: own + depths * STRIP + (depths ? 6 : 0) };
    strips.push({ thread, depth: 0, top, height: own - (own > 12 ? 2 : own > 4 ? 1 : 0) });
    for (let depth = 1; depth <= depths; depth++) {
      strips.push({ thread, depth, top: top + own + (depth - 1) * STRIP, height: STRIP - 1 });
    }
    top += rows[thread].height;
  }
  label(usual);
}

/** Thin rows have room for every so many names. */
function label(usual) {
  const labels = byId("labels");
  if (!labels.hasChildNodes()) {
    const button = (_, thread) =>
      element("button.plain", { title: threads[thread].name, onclick: () => toggle(thread) });
    fill(labels, lanes.map(button));
  }
  const every = usual >= 13 ? 1 : 2 ** Math.ceil(Math.log2(24 / usual));
  const tall = rows.filter((row) => row.height >= STRIP);
  for (const [thread, { top, height, middle }] of rows.entries()) {
    const { name, process } = threads[thread];
    const hasRoom = height >= 13 || (thread % every === 0 && !tall.some((it) => it.top > top && it.top < top + 14));
    const button = labels.children[thread];
    button.textContent = hasRoom ? `${opened.has(thread) ? "▾" : "▸"} ${name}` : "";
    button.style = `height: ${height}px; padding-top: ${Math.max(middle - top - 9, 0)}px`;
    button.ariaExpanded = opened.has(thread);
    button.classList.toggle("worker", threads[thread - 1]?.process === process);
    button.classList.toggle("marked", thread === state.thread);
  }
}
