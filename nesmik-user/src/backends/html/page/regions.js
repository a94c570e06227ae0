// The table of regions, with the figures of profile.json.

import { caption, named } from "report/colours";
import { profile, regions } from "report/data";
import { add, byId, element, fill } from "report/dom";
import { amount, count, inUnit } from "report/format";
import { matches, state, watch } from "report/state";
import { setFilter } from "report/timeline";

const FIRST_ROWS = 200;

const summed = (title, unit, value) => ({ title, unit, value, format: (it) => inUnit(it, unit) });
const ofNode = (title, unit, key) => ({ title, unit, value: (it) => it.node?.[key], format: (it) => amount(it, unit) });

const measured = regions.filter((region) => region.calls !== undefined);
const FIGURES = [
  summed("Calls", "", (it) => it.calls),
  summed("Exclusive", "ns", (it) => it.exclusive_ns),
  summed("Inclusive", "ns", (it) => it.inclusive_ns),
  summed("Per call", "ns", (it) => (it.calls > 0 ? Math.round(it.inclusive_ns / it.calls) : undefined)),
  summed("Sent", "B", (it) => it.bytes?.bytes_sent),
  summed("Received", "B", (it) => it.bytes?.bytes_received),
  ...profile.counters.map(({ name, unit, approximate }) =>
    summed(approximate ? `${name} ~` : name, unit, (it) => it.counters[name]),
  ),
  ofNode("Bandwidth", "GB/s", "bandwidth_gb_s"),
  ofNode("Stress", "", "stress"),
  ofNode("Energy", "J", "energy_j"),
].filter(({ value }) => measured.some((region) => value(region) !== undefined));
const COLUMNS = [{ title: "Region", value: (it) => it.name }, ...FIGURES];

const order = { column: FIGURES[1] ?? COLUMNS[0], sign: -1 };
let limit = FIRST_ROWS;
const body = element("tbody");
const more = element("button", { onclick: showAll });

function showAll() {
  limit = Infinity;
  draw();
}

function sortBy(column) {
  order.sign = column === order.column ? -order.sign : column.format ? -1 : 1;
  order.column = column;
  draw();
}

function compare(...pair) {
  const [a, b] = pair.map((region) => order.column.value(region) ?? -1);
  return order.sign * (order.column.format ? a - b : a.localeCompare(b));
}

function row(region) {
  const cell = ({ value, format, unit }) => {
    const figure = value(region);
    return figure === undefined ? element("td") : element("td", { title: `${figure} ${unit}`.trim() }, format(figure));
  };
  const onclick = () => setFilter(state.filter === region.name ? "" : region.name);
  const name = element("button.plain.name", { title: caption(region), onclick }, named(region));
  return element(state.filter === region.name ? "tr.selected" : "tr", {}, element("td", {}, name), FIGURES.map(cell));
}

const headers = COLUMNS.map((column) =>
  element("th", {}, element("button.plain", { onclick: () => sortBy(column) }, column.title)),
);

function draw() {
  const shown = measured.filter(matches).sort(compare);
  for (const [index, header] of headers.entries()) {
    header.ariaSort = COLUMNS[index] !== order.column ? null : order.sign < 0 ? "descending" : "ascending";
  }
  fill(body, shown.slice(0, limit).map(row));
  Object.assign(more, { hidden: shown.length <= limit, textContent: `Show all ${count(shown.length)}` });
}

export function showRegions() {
  const table = element("table", {}, element("thead", {}, element("tr", {}, headers)), body);
  add(byId("regions"), element("div.scrolls", {}, table, more));
  watch(["filter"], draw);
}
