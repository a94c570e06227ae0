// The call tree, in the chosen metric.

import { caption, colourOf, named } from "report/colours";
import { ancestry, ends, regionOf, tree } from "report/data";
import { bar, byId, element, fill, note, offer } from "report/dom";
import { count, inUnit, most, percent, sum } from "report/format";
import { change, matches, state, watch } from "report/state";

/** At first, paths with this share of the longest are shown, down to a depth. */
const OPEN_SHARE = 0.02;
const OPEN_DEPTH = 8;
const MOST_SIBLINGS = 200;
const DEEPEST_INDENT = 30;

const opened = new Set();
/** The paths whose children are shown however many they are. */
const whole = new Set();

function childrenOf(parent) {
  const children = [];
  for (let path = (parent ?? -1) + 1; path < (ends[parent] ?? ends.length); path = ends[path]) children.push(path);
  return children;
}

function openDearest() {
  const { sums } = tree.metrics[0];
  const least = most(sums) * OPEN_SHARE;
  const dearest = [...sums.keys()].filter((path) => sums[path] >= least).slice(0, MOST_SIBLINGS);
  for (const outer of dearest.flatMap((path) => ancestry(path).slice(0, -1).slice(0, OPEN_DEPTH))) opened.add(outer);
}

function toggle(set, path) {
  if (!set.delete(path)) set.add(path);
  draw();
}

function node(path, depth, { sums, unit }, total) {
  const [region, isOpen] = [regionOf(path), opened.has(path)];
  const style = `margin-left: ${14 * Math.min(depth, DEEPEST_INDENT)}px`;
  const opener = {
    style,
    id: `open-${path}`,
    "aria-expanded": isOpen,
    "aria-label": "Callees",
    onclick: () => toggle(opened, path),
  };
  const onclick = () => change({ path: state.path === path ? null : path, thread: null });
  return element(
    `div.node.${path === state.path ? "selected" : ""}.${matches(region) ? "" : "unmatched"}`,
    {},
    ends[path] > path + 1 ? element("button.plain", opener, isOpen ? "▾" : "▸") : element("span", { style }),
    element("button.plain.name", { id: `path-${path}`, title: caption(region), onclick }, named(region)),
    element("span.number", { title: `${count(sums[path])} ${unit}` }, inUnit(sums[path], unit)),
    element("span.number.faint", {}, percent(sums[path] / total, 1)),
    bar(sums[path] / total, colourOf(region)),
  );
}

function draw() {
  const metric = tree.metrics[state.metric];
  const { sums } = metric;
  // Workers add to a path, but not to its callers.
  const beyond = (path) => (metric.isInclusive ? sum(childrenOf(path).map((child) => sums[child])) : 0);
  const total = sum(sums.map((value, path) => Math.max(value - beyond(path), 0))) || 1;
  const lines = [];
  const pending = [{ path: null, depth: -1 }];
  while (pending.length > 0) {
    const { path, depth, line } = pending.pop();
    if (path !== null) lines.push(line ?? node(path, depth, metric, total));
    if (line || (path !== null && !opened.has(path))) continue;
    const children = childrenOf(path).sort((a, b) => sums[b] - sums[a]);
    const rest = whole.has(path) ? [] : children.splice(MOST_SIBLINGS);
    if (rest.length > 0)
      pending.push({ line: element("button", { onclick: () => toggle(whole, path) }, `${count(rest.length)} more`) });
    for (const child of children.reverse()) pending.push({ path: child, depth: depth + 1 });
  }
  const focused = document.activeElement.id;
  fill(byId("nodes"), lines.length > 0 ? lines : note("No region was measured. Select functions with -f."));
  byId("nodes").querySelector(`[id="${focused}"]`)?.focus({ preventScroll: true });
  byId("metric").selectedIndex = state.metric;
}

/** Opens the way to the selected path, and scrolls the tree, but not the page, to it. */
function reveal() {
  for (const outer of state.path === null ? [] : ancestry(state.path).slice(0, -1)) opened.add(outer);
  draw();
  if (state.path !== null && !byId(`path-${state.path}`)) {
    for (const path of ancestry(state.path)) whole.add(tree.parents[path]);
    draw();
  }
  const nodes = byId("nodes");
  const top = nodes.querySelector(".selected")?.offsetTop;
  if (top < nodes.scrollTop || top > nodes.scrollTop + nodes.clientHeight - 20)
    nodes.scrollTop = top - nodes.clientHeight / 2;
}

export function showTree() {
  offer(
    byId("metric"),
    tree.metrics.map((metric) => metric.name),
    (metric) => change({ metric }),
  );
  openDearest();
  watch(["path"], reveal);
  watch(["metric", "filter"], draw);
}
