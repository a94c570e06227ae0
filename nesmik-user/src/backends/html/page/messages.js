// Messages, as lines from the entry of their send to the end of their receive.

import { css } from "report/colours";
import { report } from "report/data";
import { clamp } from "report/format";
import { rows } from "report/rows";
import { span, state } from "report/state";

/** More lines than this would hide the calls. */
const MOST_LINES = 600;
const REACH = 4;

export const messages = report.timeline?.messages;
let lines = [];

/** Returns how many lie in the window but are not drawn. */
export function drawMessages(context, width, scrolled, isWanted) {
  const { sent, flights, senders, receivers } = messages;
  const [from, to] = state.view;
  const within = [];
  for (let index = 0; isWanted && index < sent.length; index++) {
    if (sent[index] < to && sent[index] + flights[index] > from) within.push(index);
  }
  const point = (time, thread) => [((time - from) / span()) * width, rows[thread].middle - scrolled];
  lines = (within.length > MOST_LINES ? [] : within).map((index) => ({
    index,
    start: point(sent[index], senders[index]),
    end: point(sent[index] + flights[index], receivers[index]),
  }));
  const ink = css("text");
  Object.assign(context, { strokeStyle: ink, fillStyle: ink, globalAlpha: lines.length > 50 ? 0.4 : 0.75 });
  context.beginPath();
  for (const { start, end } of lines) {
    context.moveTo(...start);
    context.lineTo(...end);
    context.fillRect(end[0] - 1.5, end[1] - 1.5, 3, 3);
  }
  context.stroke();
  return within.length - lines.length;
}

/** The index of a message whose line passes a point. */
export function messageAt(x, y) {
  return lines.find(({ start: [left, top], end: [right, bottom] }) => {
    const [across, down] = [right - left, bottom - top];
    const along = clamp(((x - left) * across + (y - top) * down) / (across ** 2 + down ** 2 || 1), 0, 1);
    return Math.hypot(left + along * across - x, top + along * down - y) <= REACH;
  })?.index;
}
