// The sockets' samples on the bandwidth-latency curves, and the stress of each socket and controller.

import { css, ramp, rampLegend } from "report/colours";
import { report } from "report/data";
import { add, bar, byId, element, fill, note, offer, prepare } from "report/dom";
import { amount, most, ticks } from "report/format";
import { watch } from "report/state";

const HEIGHT = 320;
const [LEFT, RIGHT, TOP, BOTTOM] = [56, 16, 10, 38];
const [BANDWIDTH, LATENCY, STRESS] = [0, 1, 2];

const { curves, devices } = report.memory;
const sockets = devices.filter((device) => !device.isController);
const canvas = element("canvas", { role: "img", "aria-label": "Samples on the bandwidth-latency curves" });
const scale = note();
let chosen = sockets;

function drawAxes(context, width, limits, pointOf) {
  const [grid, ink] = [css("line"), css("faint")];
  const mark = (line, text, ...at) => {
    context.fillStyle = grid;
    context.fillRect(...line);
    context.fillStyle = ink;
    context.fillText(Number(text.toPrecision(6)), ...at);
  };
  context.textAlign = "center";
  for (const value of ticks(0, limits[BANDWIDTH], width / 70).values) {
    const [x, y] = pointOf([value, 0]);
    mark([Math.round(x), TOP, 1, y - TOP], value, x, y + 11);
  }
  for (const value of ticks(0, limits[LATENCY], 7).values) {
    const [x, y] = pointOf([0, value]);
    mark([x, Math.round(y), width - RIGHT - x, 1], value, x - 18, y);
  }
  context.fillText("bandwidth of a socket (GB/s)", (LEFT + width) / 2, HEIGHT - 8);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText("latency (ns)", (BOTTOM - HEIGHT) / 2, 8);
  context.restore();
}

function draw() {
  const width = canvas.parentElement.clientWidth;
  const context = prepare(canvas, width, HEIGHT);
  const known = [...curves.flatMap(([, points]) => points), ...sockets.map((socket) => socket.peak)];
  const limits = [BANDWIDTH, LATENCY].map((axis) => 1.04 * most(known.map((point) => point[axis])) || 1);
  const pointOf = ([bandwidth, latency]) => [
    LEFT + (bandwidth / limits[BANDWIDTH]) * (width - LEFT - RIGHT),
    HEIGHT - BOTTOM - (latency / limits[LATENCY]) * (HEIGHT - BOTTOM - TOP),
  ];
  drawAxes(context, width, limits, pointOf);
  context.strokeStyle = css("faint");
  for (const [reads, points] of curves) {
    context.globalAlpha = 0.12 + 0.6 * (reads / 100) ** 4;
    context.beginPath();
    for (const point of points) context.lineTo(...pointOf(point));
    context.stroke();
  }
  const colourOf = ramp();
  Object.assign(context, { globalAlpha: 0.85, lineWidth: 0.5, strokeStyle: css("text") });
  // A socket without traffic has no latency.
  for (const sample of chosen.flatMap((socket) => socket.samples).filter((it) => it[BANDWIDTH] > 0)) {
    context.fillStyle = colourOf(sample[STRESS]);
    context.beginPath();
    context.arc(...pointOf(sample), 3.5, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
  fill(scale, "Dots are samples, by stress: ", rampLegend("0", "1"), ". Fainter curves have more writes.");
}

function table() {
  const stress = (value) => [bar(value, "mpi-0"), value.toFixed(2)];
  const columns = [
    ["Bandwidth", (it) => amount(it.mean[BANDWIDTH], "GB/s")],
    ["Peak", (it) => amount(it.peak[BANDWIDTH], "GB/s")],
    ["Latency", (it) => amount(it.mean[LATENCY], "ns")],
    ["Stress", (it) => stress(it.mean[STRESS])],
    ["Peak", (it) => it.peak[STRESS].toFixed(2)],
  ].slice(0, curves.length > 0 ? undefined : 2);
  const row = (device) => {
    const name = element(
      "td.name",
      { style: device.isController ? "padding-left: 16px" : "font-weight: 600" },
      device.name,
    );
    return element(
      "tr",
      {},
      name,
      columns.map(([, cell]) => element("td", {}, cell(device))),
    );
  };
  const head = element(
    "tr",
    {},
    [["Memory"], ...columns].map(([title]) => element("th", {}, title)),
  );
  return element(
    "div.scrolls",
    {},
    element("table", {}, element("thead", {}, head), element("tbody", {}, devices.map(row))),
  );
}

export function showMemory() {
  if (devices.length === 0) return;
  const choice = offer(
    element("select", { "aria-label": "Socket" }),
    ["All sockets", ...sockets.map((it) => it.name)],
    (index) => {
      chosen = index === 0 ? sockets : [sockets[index - 1]];
      draw();
    },
  );
  const hints = [
    "Means are over the run.",
    curves.length === 0 && "For latency and stress, convert with --mess-config and --mess-curves.",
    devices.length === sockets.length && "For each controller, convert with --mess-channels.",
  ];
  const chart = curves.length > 0 && element("div", {}, choice, canvas, scale);
  byId("memory").hidden = false;
  add(
    byId("memory"),
    element("div.columns", {}, chart, element("div", {}, table(), note(hints.filter(Boolean).join(" ")))),
  );
  if (chart) watch(["look"], draw);
}
