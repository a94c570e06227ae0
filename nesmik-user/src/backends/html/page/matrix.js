// The communication matrix.

import { css, ramp, rampLegend } from "report/colours";
import { report } from "report/data";
import { add, byId, element, fill, hideTip, note, offer, prepare, showTip } from "report/dom";
import { bytes, count, most, plural, ticks } from "report/format";
import { watch } from "report/state";

const SIDE = 320;
const MARGIN = 46;
const TOP = 34;
const MEASURES = [
  { name: "Bytes", key: "bytes", format: bytes },
  { name: "Messages", key: "messages", format: count },
];

const { ranks, perCell, cells } = report.matrix;
const size = Math.ceil(ranks / perCell);
const pitch = SIDE / size;

const nameOf = (index) =>
  perCell > 1 ? `ranks ${index * perCell}–${Math.min((index + 1) * perCell, ranks) - 1}` : `rank ${index}`;

function describe(event) {
  const [row, column] = [event.offsetY - TOP, event.offsetX - MARGIN].map((at) => Math.floor(at / pitch));
  if (Math.min(row, column) < 0 || Math.max(row, column) >= size) return hideTip();
  const cell = cells.find((it) => it.row === row && it.column === column) ?? { bytes: 0, messages: 0 };
  showTip(event, `From ${nameOf(row)} to ${nameOf(column)}: ${plural(cell.messages, "message")}, ${bytes(cell.bytes)}`);
}

const canvas = element("canvas", {
  onpointermove: describe,
  onpointerleave: hideTip,
  role: "img",
  "aria-label": "Messages by sender and receiver",
});
const scale = note();
let measure = MEASURES[0];

function drawAxes(context) {
  Object.assign(context, { fillStyle: css("faint"), textAlign: "center" });
  for (const rank of ticks(0, ranks - 0.5, Math.min(ranks - 0.5, 9)).values) {
    const at = ((rank + 0.5) / perCell) * pitch;
    context.fillText(rank, MARGIN + at, TOP - 8);
    context.fillText(rank, MARGIN - 15, TOP + at);
  }
  context.fillText("receiver", MARGIN + SIDE / 2, 8);
  context.rotate(-Math.PI / 2);
  context.fillText("sender", -TOP - SIDE / 2, 7);
}

function draw() {
  const context = Object.assign(prepare(canvas, MARGIN + SIDE + 4, TOP + SIDE + 4), { fillStyle: css("page") });
  const [peak, colourOf] = [most(cells.map((cell) => cell[measure.key])), ramp()];
  const side = pitch > 8 ? pitch - 1 : pitch;
  context.fillRect(MARGIN, TOP, SIDE, SIDE);
  for (const cell of cells) {
    context.fillStyle = colourOf(cell[measure.key] / (peak || 1));
    context.fillRect(MARGIN + cell.column * pitch, TOP + cell.row * pitch, side, side);
  }
  drawAxes(context);
  fill(scale, rampLegend("0", measure.format(peak)), " point to point");
}

export function showMatrix() {
  if (cells.length === 0) return;
  const choice = offer(
    element("select", { "aria-label": "Measure" }),
    MEASURES.map((it) => it.name),
    (index) => {
      measure = MEASURES[index];
      draw();
    },
  );
  byId("matrix").hidden = false;
  add(
    byId("matrix"),
    element("div.toolbar", {}, element("h2", {}, "Communication"), element("span.gap"), choice),
    canvas,
    scale,
  );
  watch(["look"], draw);
}
