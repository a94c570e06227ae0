// How the selected path is spread over ranks and threads.

import { caption, colourOf, named } from "report/colours";
import { ancestry, metricNamed, regionOf, report, threads, tree } from "report/data";
import { byId, element, fill, hideTip, link, note, showTip } from "report/dom";
import { efficiencyTree } from "report/efficiencies";
import { inUnit, most, sum, time } from "report/format";
import { longestCall } from "report/lanes";
import { change, showCall, state, watch } from "report/state";

const MOST_COLUMNS = 256;
const MOST_PARTED = 40;
const MOST_NAMED = 8;

/** A process that lacks the path counts with 0, in its first thread. */
function valuesOf(spread, metric) {
  const values = spread.threads.map((thread, index) => ({ thread, value: spread.values[metric][index] }));
  const own = values.filter(({ thread }, index) => spread.values[0][index] > 0 || !threads[thread].isWorker);
  const seen = new Set(own.map(({ thread }) => threads[thread].process));
  for (const [thread, { process }] of threads.entries()) {
    if (!seen.has(process)) own.push({ thread, value: 0 });
    seen.add(process);
  }
  return own.sort((a, b) => a.thread - b.thread);
}

const greatest = (values) => values.reduce((a, b) => (b.value > a.value ? b : a));

/** Where there are too many, a column shows the greatest of some neighbours. */
function chart(values, colour, describe) {
  const size = Math.ceil(values.length / MOST_COLUMNS);
  const peak = most(values.map((it) => it.value)) || 1;
  const column = (_, index) => {
    const shown = greatest(values.slice(index * size, (index + 1) * size));
    const listeners = {
      onpointermove: (event) => showTip(event, describe(shown)),
      onpointerleave: hideTip,
      onclick: () => change({ thread: shown.thread }),
    };
    const style = `height: ${(100 * shown.value) / peak}%; background: var(--${colour})`;
    return element("div", { ...listeners, role: "img", "aria-label": describe(shown) }, element("span", { style }));
  };
  const isFew = values.length <= MOST_NAMED;
  const names = (isFew ? values : [values[0], values.at(-1)]).map((it) => element("span", {}, threads[it.thread].name));
  return [
    element(
      values.length <= MOST_PARTED ? "div.columns-chart.few" : "div.columns-chart",
      {},
      Array.from({ length: Math.ceil(values.length / size) }, column),
    ),
    element(isFew ? "div.ticks" : "div.spaced.faint", {}, names),
  ];
}

function describeSpread(spread, region, metric) {
  const { name, unit } = tree.metrics[metric];
  const values = valuesOf(spread, metric);
  const describe = ({ thread, value }) => `${inUnit(value, unit)} on ${threads[thread].name}`;
  const least = values.reduce((a, b) => (b.value < a.value ? b : a));
  const mean = inUnit(sum(values.map((it) => it.value)) / values.length, unit);
  return [
    element("h3", {}, name),
    element("p", {}, `Mean ${mean}, from ${describe(least)} to ${describe(greatest(values))}.`),
    ...chart(values, colourOf(region), describe),
  ];
}

function longestLink(path) {
  const call = longestCall(path);
  const follow = () => {
    change({ path, thread: call.thread });
    showCall(call.times);
    byId("timeline").scrollIntoView({ block: "nearest" });
  };
  return (
    call &&
    note(
      `The longest call on the timeline takes ${time(call.length)} on ${threads[call.thread].name}. `,
      link("Show", follow),
    )
  );
}

function draw() {
  const own = tree.metrics[1].sums;
  // Until the reader chooses, it shows the first finding.
  const finding = state.path === null ? report.findings.find((it) => it.path !== null) : undefined;
  const path = state.path ?? finding?.path ?? own.indexOf(most(own));
  const metric = state.metric || metricNamed(finding?.metric);
  byId("spread").hidden = path < 0;
  if (path < 0) return;
  const [region, spread] = [regionOf(path), tree.spreads[path]];
  const callers = ancestry(path)
    .slice(0, -1)
    .slice(-4)
    .map((outer) => regionOf(outer).name);
  fill(
    byId("spread"),
    element("h2", {}, named(region)),
    [
      callers.length > 0 && `Under ${callers.join(" › ")}`,
      ...caption(region).slice(region.name.length).split("\n"),
    ].map((line) => line && note(line)),
    spread
      ? describeSpread(spread, region, metric)
      : note("Only dearer paths have their spread here; --html-detail makes room."),
    longestLink(path),
    spread?.efficiencies && [element("h3", {}, "Efficiency within it"), efficiencyTree(spread.efficiencies)],
  );
}

export const showSpread = () => watch(["path", "metric"], draw);
