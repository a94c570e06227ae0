// What lies at the pointer.

import { named } from "report/colours";
import { threads } from "report/data";
import { byId, element, note } from "report/dom";
import { bytes, instant, percent, time } from "report/format";
import { lanes } from "report/lanes";
import { messageAt, messages } from "report/messages";
import { stripAt } from "report/rows";
import { framesAt, framesOf } from "report/stacks";
import { span, state } from "report/state";
import { describeTrack } from "report/tracks";

const MOST_FRAMES = 16;
const MOST_MERGED = 6;

/** From 0 at the left edge of the timeline to 1 at its right. */
export function placeOf(event) {
  const { left, width } = byId("axis").getBoundingClientRect();
  return (event.clientX - left) / width;
}

export const timeAt = (place) => state.view[0] + place * span();

/** The cell at the pointer, its frames, and the one that the strip there shows, which may be a merged one. */
export function callAt(event) {
  if (event.target !== byId("overlay")) return null;
  const { thread, depth } = stripAt(event.offsetY + byId("scroller").scrollTop) ?? {};
  const cell = lanes[thread]?.cellAt(timeAt(placeOf(event))) ?? null;
  if (cell === null) return null;
  const lane = lanes[thread];
  const frames = framesOf(lane.stackOf(cell));
  const merged = lane.mergedIn(cell).sort((a, b) => b.share - a.share);
  const innermost = merged[0] && (merged[0].share > 0.5 || frames.length === 0) ? merged[0].stack : frames.at(-1);
  const atDepth = () => frames[depth - 1] ?? merged.map((it) => framesOf(it.stack)[depth - 1]).find(Boolean);
  return {
    thread,
    frames,
    merged,
    pointed: depth === 0 ? innermost : atDepth(),
    isUntraced: (lane.states[cell] & 1) === 1,
    // For a merged call, all that is known.
    timesOf: (frame) =>
      frames.includes(frame) ? lane.callAround(cell, framesAt(frame.depth)) : [lane.edges[cell], lane.edges[cell + 1]],
  };
}

function describeCall({ thread, frames, merged, pointed, isUntraced, timesOf }) {
  const item = (stack, figure, indent) =>
    element(
      stack === pointed ? "li.pointed" : "li",
      {},
      element("span.name", { style: `padding-left: ${8 * indent}px` }, named(stack.region)),
      element("span.number", {}, figure),
    );
  const lasting = (frame, index) => item(frame, time(timesOf(frame).reduce((from, to) => to - from)), index);
  const outside = threads[thread].isWorker ? "Idle, outside parallel regions" : "Outside all measured regions";
  return [
    frames.length > MOST_FRAMES && note(`Within ${frames.length - MOST_FRAMES} more calls:`),
    element("ul.stack", {}, frames.slice(-MOST_FRAMES).map(lasting)),
    frames.length + merged.length === 0 && note(outside),
    merged.length > 0 && note("Short calls, merged, with their shares of the time here:"),
    element(
      "ul.merged",
      {},
      merged.slice(0, MOST_MERGED).map((it) => item(it.stack, percent(it.share, 1), 0)),
    ),
    isUntraced && note("Not traced: MPI and OpenMP are unmeasured on the timeline here."),
  ];
}

function describeMessage(index) {
  const { senders, receivers, flights, tags, bytes: sizes } = messages;
  const size = sizes[index] === null ? "unknown size" : bytes(sizes[index]);
  const [sender, receiver] = [senders, receivers].map((side) => threads[side[index]].name);
  return note(`Message from ${sender} to ${receiver}: ${size}, tag ${tags[index]}, ${time(flights[index])}`);
}

export function describe(event) {
  const at = timeAt(placeOf(event));
  const heading = (title) => element("b", {}, `${title} at ${instant(at, span() / 1000)}`);
  const track = describeTrack(event.target, at);
  if (track) return [heading(track.title), track.list];
  const call = callAt(event);
  const message = call ? messageAt(event.offsetX, event.offsetY) : undefined;
  return (
    call && [
      heading(threads[call.thread].name),
      ...describeCall(call),
      message !== undefined && describeMessage(message),
    ]
  );
}
