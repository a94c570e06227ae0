// Draws the timeline, with what stands around it.

import { COLOURS, channels, css, legend } from "report/colours";
import { regionOf, report, run, threads } from "report/data";
import { byId, element, fill, prepare, swatch } from "report/dom";
import { clamp, count, instant, plural, ticks, time } from "report/format";
import { listen } from "report/gestures";
import { lanes } from "report/lanes";
import { drawMessages, messages } from "report/messages";
import { Painter } from "report/paint";
import { areThin, layOut, rows, strips, totalHeight } from "report/rows";
import { isFocused, shown, stacks } from "report/stacks";
import { change, span, state, watch } from "report/state";
import { drawTracks, hasTracks } from "report/tracks";

const AXIS_HEIGHT = 20;
const NARROWEST_NAMED = 36;
const LOWEST_NAMED = 13;

const { timeline } = report;
const scroller = byId("scroller");
const tables = new Map();
let painter;

function tableOf({ thread, depth }) {
  const key = depth || -threads[thread].isWorker;
  if (!tables.has(key)) tables.set(key, shown(depth, threads[thread].isWorker));
  return tables.get(key);
}

function drawAxis(width) {
  const context = Object.assign(prepare(byId("axis"), width, AXIS_HEIGHT), { fillStyle: css("faint") });
  const { step, values } = ticks(...state.view, width / 110);
  for (const value of values) {
    const [x, text] = [Math.round(((value - state.view[0]) / span()) * width), instant(value, step, state.view[1])];
    context.fillRect(x, 4, 1, AXIS_HEIGHT - 6);
    if (x + 4 + context.measureText(text).width < width) context.fillText(text, x + 4, 9);
  }
}

/** Names the calls that have room for it, and parts them from each other in an open row. */
function nameCalls(context, strip, top, width, inks) {
  const { frames, colours } = tableOf(strip);
  const lane = lanes[strip.thread];
  const xOf = (at) => clamp((at - state.view[0]) / span(), 0, 1) * width;
  lane.stretches(frames, state.view, (frame, from, to) => {
    const [left, room] = [xOf(from), xOf(to) - xOf(from)];
    if (strip.depth > 0 && room >= 6 && left > 0) {
      context.fillStyle = inks.ground;
      context.fillRect(Math.floor(left), top, 1, strip.height);
    }
    if (room < NARROWEST_NAMED) return;
    // In a thread's own row, the name of a call would cover those that are merged within it.
    if (strip.depth === 0 && lane.firsts[lane.cellAfter(from)] !== lane.firsts[lane.cellAfter(to)]) return;
    const [name, middle] = [shorten(context, stacks[frame].region.name, room - 8), top + strip.height / 2];
    if (lane.states[lane.cellAfter(from)] & 1) {
      // No name can be read on hatching.
      context.fillStyle = inks.fills[colours[frame]];
      context.fillRect(left + 2, middle - 6, context.measureText(name).width + 4, 13);
    }
    context.fillStyle = inks.on[colours[frame]];
    context.fillText(name, left + 4, middle + 0.5);
  });
}

/** Drops scopes first, and then the end. */
function shorten(context, name, room) {
  const fits = (text) => context.measureText(text).width <= room;
  const parts = name.split("::");
  const short = parts.map((_, index) => parts.slice(index).join("::")).find(fits);
  let cut = parts.at(-1).slice(0, room / 4);
  while (!short && cut && !fits(`${cut}…`)) cut = cut.slice(0, -1);
  return short ?? `${cut}…`;
}

function inkOn(colour) {
  const [red, green, blue] = channels(css(colour));
  return colour === "dimmed" ? css("faint") : 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#10151c" : "#ffffff";
}

function drawRows(width) {
  const [height, scrolled] = [Math.min(totalHeight(), scroller.clientHeight), Math.round(scroller.scrollTop)];
  if (painter?.image.width !== width || painter.image.height !== height) {
    painter = new Painter(prepare(byId("pixels"), width, height, 1));
  }
  const context = prepare(byId("overlay"), width, height);
  const inks = { ground: css("card"), fills: COLOURS.map(css), on: COLOURS.map(inkOn) };
  painter.begin(state.view, isFocused());
  for (const strip of strips) {
    const top = strip.top - scrolled;
    if (top + strip.height <= 0 || top >= height) continue;
    painter.strip(lanes[strip.thread], tableOf(strip).colours, top, strip.height);
    if (strip.height >= LOWEST_NAMED) nameCalls(context, strip, top, width, inks);
  }
  painter.finish();
  const hidden = drawMessages(context, width, scrolled, byId("messages").checked);
  byId("message-note").textContent = hidden > 0 ? "Messages appear once you zoom in." : "";
}

/** Says what is left out, and how to get it. */
function explainReduction() {
  const kept = messages.sent.length;
  const [from, to] = [Math.floor, Math.ceil].map((round, side) => round((state.view[side] + run.windowStart) / 1e3));
  const rare = timeline.rare > 0 ? `, but for ${count(timeline.rare)} that are unusually long` : "";
  byId("reduction").hidden = timeline.grain === 0 && kept === messages.total;
  fill(
    byId("reduction"),
    timeline.grain > 0 &&
      `Calls under ${time(timeline.grain)} are merged and drawn as shares of a row's height${rare}. `,
    kept < messages.total && `The page has ${count(kept)} of ${plural(messages.total, "message")}. `,
    "For full detail, zoom in and cut that window from the recording: ",
    element("code", {}, `nesmik-trace convert DIR -b HTML --from ${from}us --to ${to}us -o window`),
  );
}

function draw() {
  const width = Math.max(byId("plot").clientWidth, 1);
  byId("window").value = state.view.map((at) => instant(at, span() / 1000, state.view[1])).join(" to ");
  drawAxis(width);
  drawTracks(width);
  if (lanes.length === 0) return;
  drawRows(width);
  explainReduction();
}

export function setFilter(filter) {
  byId("filter").value = filter;
  change({ filter });
}

function showLegend() {
  const item = ({ colour, name, isRegion }) =>
    isRegion
      ? element(
          "button.plain.name",
          { title: name, onclick: () => setFilter(state.filter === name ? "" : name) },
          swatch(colour),
          name,
        )
      : element("span", {}, swatch(colour), name);
  const isUntraced = (states) => states.some((it) => it & 1);
  const hasGaps = lanes.some((lane) => isUntraced(lane.states) || isUntraced(lane.merged));
  fill(
    byId("legend"),
    [...legend, { colour: "outside", name: "outside regions" }].map(item),
    hasGaps && element("span", {}, element("span.swatch.hatched"), "not traced"),
  );
}

function showSelection() {
  byId("selection").hidden = state.path === null;
  byId("selection").textContent = state.path === null ? "" : regionOf(state.path).name;
  tables.clear();
}

function revealThread() {
  const row = rows[state.thread];
  if (row && (row.top < scroller.scrollTop || row.top + 20 > scroller.scrollTop + scroller.clientHeight)) {
    scroller.scrollTop = row.top - scroller.clientHeight / 2;
  }
}

export function showTimeline() {
  byId("filter").addEventListener("input", (event) => setFilter(event.target.value));
  for (const [id, isOffered] of [
    ["tall-rows", areThin],
    ["messages", messages?.total > 0],
  ]) {
    byId(id).parentElement.hidden = !isOffered;
    byId(id).addEventListener("change", () => change({ rows }));
  }
  if (lanes.length > 0) showLegend();
  else if (timeline) fill(byId("help"), "No thread has anything to show.");
  else
    fill(
      byId("help"),
      "This recording has no timeline. To get one, record with ",
      element("code", {}, "-b HTML"),
      " at the level trace.",
    );
  for (const id of ["stage", "window", "zoom-in", "zoom-out", "zoom-all"])
    byId(id).hidden = lanes.length === 0 && !hasTracks;
  scroller.addEventListener("scroll", () => change({ view: state.view }));
  listen();
  watch(["path", "filter"], showSelection);
  watch(["rows", "thread"], layOut);
  watch(["thread"], revealThread);
  watch(["look"], () => {
    painter = undefined;
  });
  watch(["view", "path", "filter", "rows", "thread", "look"], draw);
}
