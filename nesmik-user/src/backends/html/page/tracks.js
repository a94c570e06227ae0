// Counters, bandwidth and power beneath the timeline: a chart for each, with a line for each socket.

import { css } from "report/colours";
import { report } from "report/data";
import { byId, element, fill, prepare, swatch } from "report/dom";
import { amount, most } from "report/format";
import { END, span, state } from "report/state";

const HEIGHT = 46;
const COLOURS = ["work-0", "mpi-0", "work-2", "wait-0"];
const MOST_LISTED = 12;
const colourOf = (index) => COLOURS[index % COLOURS.length];

const charts = [...new Set(report.tracks.map((series) => series.name))].map((name) => {
  const all = report.tracks.filter((series) => series.name === name);
  const peak = most(all.map((series) => most(series.values)));
  return { name, all, peak, unit: all[0].unit, canvas: element("canvas") };
});

export const hasTracks = charts.length > 0;

fill(
  byId("tracks"),
  charts.map(({ name, peak, unit, canvas }) => {
    const label = [element("div.name", { title: name }, name), element("div.faint", {}, `up to ${amount(peak, unit)}`)];
    return element("div.track", {}, element("div", {}, label), canvas);
  }),
);

/** Steps, each of which is the mean of the values within about a pixel. */
function outline(values, width, peak) {
  const path = new Path2D();
  const binWidth = ((END / values.length) * width) / span();
  const step = Math.ceil(1 / binWidth);
  const left = (-state.view[0] / span()) * width;
  let isDown = false;
  for (
    let bin = Math.floor(-left / binWidth / step) * step;
    bin < values.length && left + bin * binWidth < width;
    bin += step
  ) {
    const known = values.slice(bin, bin + step).filter((value) => value !== null);
    const y = HEIGHT - 1.5 - ((HEIGHT - 8) * known.reduce((sum, value) => sum + value, 0)) / known.length / (peak || 1);
    if (known.length > 0) {
      path[isDown ? "lineTo" : "moveTo"](left + bin * binWidth, y);
      path.lineTo(left + (bin + step) * binWidth, y);
    }
    isDown = known.length > 0;
  }
  return path;
}

export function drawTracks(width) {
  const [ground, ...colours] = ["page", ...COLOURS].map(css);
  for (const { all, peak, canvas } of charts) {
    const context = Object.assign(prepare(canvas, width, HEIGHT), {
      fillStyle: ground,
      lineWidth: 1.25,
      lineJoin: "round",
    });
    context.fillRect(0, 0, width, HEIGHT);
    for (const [index, { values }] of all.entries()) {
      context.strokeStyle = colours[index % colours.length];
      context.stroke(outline(values, width, peak));
    }
  }
}

/** What the chart on a canvas shows at a time. */
export function describeTrack(canvas, time) {
  const chart = charts.find((it) => it.canvas === canvas);
  const item = ({ owner, values }, index) => {
    const value = values[Math.floor((time / END) * values.length)] ?? null;
    const shown = value === null ? "no sample" : amount(value, chart.unit);
    return element("li", {}, element("span", {}, swatch(colourOf(index)), owner), element("span", {}, shown));
  };
  return chart && { title: chart.name, list: element("ul", {}, chart.all.slice(0, MOST_LISTED).map(item)) };
}
