// The mouse and the keyboard on the timeline.

import { byId, hideTip, showTip } from "report/dom";
import { clamp } from "report/format";
import { callAt, describe, placeOf, timeAt } from "report/pointer";
import { change, END, pan, show, showCall, state, zoom } from "report/state";

/** A press that moves fewer pixels than this is a click. */
const SLACK = 4;

const scroll = (pixels) => byId("scroller").scrollBy(0, pixels);
const COMMANDS = [
  [["+", "=", "w"], () => zoom(2), "zoom-in"],
  [["-", "s"], () => zoom(1 / 2), "zoom-out"],
  [["0", "Home"], () => show(0, END), "zoom-all"],
  [["ArrowLeft", "a"], () => pan(-0.2)],
  [["ArrowRight", "d"], () => pan(0.2)],
  [["ArrowUp"], () => scroll(-60)],
  [["ArrowDown"], () => scroll(60)],
  [["Escape"], () => change({ path: null, thread: null }), "selection"],
];

let press = null;

/** A line at one place, or a band between two. */
function mark(...places) {
  const [axis, cursor] = [byId("axis"), byId("cursor")];
  const [left, right] = [Math.min(...places), Math.max(...places)].map((it) => clamp(it, 0, 1) * axis.offsetWidth);
  cursor.hidden = places.length === 0;
  Object.assign(cursor.style, { left: `${axis.offsetLeft + left}px`, width: `${right - left}px` });
}

function leave() {
  mark();
  hideTip();
}

function down(event) {
  if (event.button !== 0 || event.target.tagName !== "CANVAS") return;
  const place = placeOf(event);
  press = { x: event.clientX, place, last: place, isRange: event.shiftKey || event.target === byId("axis") };
  event.target.setPointerCapture(event.pointerId);
}

function move(event) {
  const place = placeOf(event);
  if (press && (press.hasMoved || Math.abs(event.clientX - press.x) >= SLACK)) {
    leave();
    if (press.isRange) mark(press.place, place);
    else pan(press.last - place);
    Object.assign(press, { last: place, hasMoved: true });
  } else if (event.target.tagName === "CANVAS") {
    mark(place);
    showTip(event, describe(event));
  } else {
    leave();
  }
}

function up(event) {
  if (press?.hasMoved && press.isRange) {
    show(...[press.place, press.last].map((place) => timeAt(clamp(place, 0, 1))).sort((a, b) => a - b));
    leave();
  } else if (press && !press.hasMoved && event.target === byId("overlay")) {
    const path = callAt(event)?.pointed?.path ?? null;
    change({ path: path === state.path ? null : path });
  }
  press = null;
}

function zoomToCall(event) {
  const call = callAt(event);
  if (call?.pointed) showCall(call.timesOf(call.pointed));
  leave();
}

/** The plain wheel is left to scroll the page. A pinch on a touchpad comes as the wheel with Ctrl. */
function wheel(event) {
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  leave();
  if (event.ctrlKey || event.metaKey)
    zoom(2 ** clamp((-event.deltaY * unit) / 120, -1, 1), clamp(placeOf(event), 0, 1));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan((event.deltaX * unit) / byId("axis").offsetWidth);
  else return;
  event.preventDefault();
}

function key(event) {
  const command = COMMANDS.find(([keys]) => keys.includes(event.key));
  if (!command || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  leave();
  command[1]();
}

export function listen() {
  const listeners = {
    pointerdown: down,
    pointermove: move,
    pointerup: up,
    pointercancel: () => {
      press = null;
    },
    pointerleave: leave,
    dblclick: zoomToCall,
    wheel,
    keydown: key,
  };
  for (const [type, listener] of Object.entries(listeners))
    byId("stage").addEventListener(type, listener, { passive: false });
  for (const [, command, button] of COMMANDS) if (button) byId(button).addEventListener("click", command);
}
