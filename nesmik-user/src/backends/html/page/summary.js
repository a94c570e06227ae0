// What comes first: the run, its efficiencies, what costs most, and how far the figures can be trusted.

import { metricNamed, profile, report, run, threads } from "report/data";
import { add, byId, element, link, note } from "report/dom";
import { efficiencyTree } from "report/efficiencies";
import { count, percent, plural, time } from "report/format";
import { lanes, longestCall } from "report/lanes";
import { change, END, show, showCall } from "report/state";
import { setFilter } from "report/timeline";

const MOST_NAMED = 3;
const LONGEST_NAME = 40;
/** More overhead than this gets a warning. */
const SLIGHT_OVERHEAD = 0.05;

function some(names) {
  const more = names.length - MOST_NAMED;
  const shortened = (name) => (name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name);
  return names.slice(0, MOST_NAMED).map(shortened).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}

function showRun() {
  const program = run.program || "Unnamed program";
  document.title = `${program} · nesmik-trace`;
  document.querySelector("h1").textContent = program;
  const facts = [
    run.ranks > 0 && plural(run.ranks, "rank"),
    threads.length !== run.ranks && plural(threads.length, "thread"),
    run.hosts.length > MOST_NAMED ? plural(run.hosts.length, "node") : some(run.hosts),
    time(profile.duration_ns),
    run.started,
    `nesmik-trace ${run.version}`,
  ];
  byId("run").textContent = facts.filter(Boolean).join(" · ");
}

function showEfficiencies() {
  const pop = report.efficiencies;
  const lack =
    run.windowStart === null
      ? "No rank or region was measured at the level profile or above."
      : "A window has none; see the whole run's report.";
  add(
    byId("efficiencies"),
    pop ? [efficiencyTree(pop), note(`Over ${time(pop.elapsedTime)} on ${plural(pop.numCpus, "CPU")}.`)] : note(lack),
  );
}

function follow({ path, thread, metric, isOneCall }) {
  const call = isOneCall && longestCall(path, thread);
  setFilter("");
  change({ path, thread, metric: metricNamed(metric) });
  if (call) showCall(call.times);
  else show(0, END);
  byId(lanes.length > 0 ? "timeline" : "tree").scrollIntoView();
}

/** Gives a rank its capital, and keeps a time on one line with its unit. Names stay as they are. */
const sentence = (text) =>
  text
    .replace(/^(rank|process) /, (it) => it[0].toUpperCase() + it.slice(1))
    .replace(/(\d) ([num]?s)\b/g, (_, digit, unit) => `${digit}\u00a0${unit.replace("u", "µ")}`);

function showFindings() {
  const item = (finding) =>
    element(
      "li",
      {},
      element("b.number", {}, percent(finding.share, finding.share < 0.095 ? 1 : 0)),
      element(
        "span",
        {},
        sentence(finding.text),
        " ",
        link("Show", () => follow(finding)),
      ),
    );
  const remark =
    report.findings.length > 0
      ? "Times are summed over threads. Percentages are of all their time but MPI_Init."
      : "Nothing stands out.";
  add(byId("findings"), element("ol", {}, report.findings.map(item)), note(remark));
}

/** Those about the whole run, and then the others with their regions. */
function doubts() {
  const own = new Set(profile.regions.flatMap((region) => region.doubts).filter((it) => !profile.doubts.includes(it)));
  const doubted = (doubt) => profile.regions.filter((it) => it.doubts.includes(doubt)).map((it) => it.name);
  return [
    ...profile.doubts.map((doubt) => `No figure is exact (~): ${doubt}.`),
    ...[...own].map((doubt) => `Not exact (~) for ${some(doubted(doubt))}: ${doubt}.`),
  ];
}

function showMeasurement() {
  const { unmatched_sends: sends, unmatched_receives: receives, matched } = profile.messages;
  const unmatched = sends + receives > 0 ? `, but not ${plural(sends, "send")} and ${plural(receives, "receive")}` : "";
  const { uncertainty_ns: uncertainty, backward_messages: backward } = profile.clocks ?? {};
  const clocks = uncertainty === null ? "as well as their wall clocks do" : `to within ${time(uncertainty ?? 0)}`;
  const { tracer_cpu_share: share } = profile;
  const tracer = share === null ? "" : `, and the tracer ${percent(share, 1)} of a CPU`;
  const overhead =
    run.overhead !== null && `Measuring took at most ${percent(run.overhead, 1)} of a thread's time${tracer}.`;
  const gaps = [
    !run.isProbed && "It ran without privilege, so regions and MPI calls are unknown.",
    profile.lost_events > 0 && `${plural(profile.lost_events, "event")} got lost.`,
    ...doubts(),
    profile.absent_nodes.length > 0 && `Nodes: ${some(profile.absent_nodes.map((it) => `${it.host} ${it.how}`))}.`,
    backward > 0 && `Unsteady clocks leave out ${plural(backward, "message")} between nodes.`,
    profile.unprobed.length > 0 && `Could not be probed: ${some(profile.unprobed.map((it) => it.name))}.`,
    profile.timeline_cut_ns !== null && `The timeline stops at ${time(profile.timeline_cut_ns)}; the totals are whole.`,
    run.world !== null && `It covers ${run.ranks} of the job's ${run.world} ranks.`,
  ].filter(Boolean);
  const items = [
    overhead && element(run.overhead > SLIGHT_OVERHEAD ? "li.warning" : "li", {}, overhead),
    run.windowStart !== null &&
      element("li", {}, `This is a window that starts ${time(run.windowStart)} into the run.`),
    gaps.map((text) => element("li.warning", {}, text)),
    gaps.length === 0 && element("li", {}, "Nothing was throttled, estimated or lost."),
    profile.clocks && element("li", {}, `The nodes' times agree ${clocks}.`),
    matched + sends + receives > 0 && element("li", {}, `Messages: ${count(matched)} matched${unmatched}.`),
  ];
  add(byId("measurement"), element("ul", {}, ...items));
}

export function showSummary() {
  showRun();
  showEfficiencies();
  showFindings();
  showMeasurement();
}
