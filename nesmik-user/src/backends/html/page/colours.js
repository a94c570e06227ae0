// Which colour a region has. The style sheet has the values, by these names.

import { regions } from "report/data";
import { element, swatch } from "report/dom";
import { clamp, sum } from "report/format";

/** How many of a group's dearest regions have a colour of their own, and what its others are called. */
const GROUPS = {
  work: [5, "other regions"],
  wait: [1, "other OpenMP waits"],
  mpi: [3, "other MPI calls"],
  setup: [0, "MPI's start and end"],
};

/** A region with less of the time than this gets no colour of its own. */
const LEAST_SHARE = 0.001;

/** In the order in which they are stacked, from the top. */
export const COLOURS = ["card", "dimmed", "outside"];
export const [EMPTY, DIMMED, OUTSIDE] = COLOURS.keys();

/** What each colour stands for: one region, or several. */
export const legend = [];
const indices = [];
const allTime = sum(regions.map((region) => region.exclusive_ns ?? 0));
for (const [group, [own, others]] of Object.entries(GROUPS)) {
  const members = regions.filter((region) => region.group === group);
  const dear = members.filter((region) => region.inclusive_ns > LEAST_SHARE * allTime);
  for (const [place, region] of dear
    .sort((a, b) => b.exclusive_ns - a.exclusive_ns)
    .slice(0, own)
    .entries()) {
    indices[region.id] = COLOURS.push(`${group}-${place}`) - 1;
    legend.push({ colour: COLOURS.at(-1), name: region.name, isRegion: true });
  }
  const rest = members.filter((region) => indices[region.id] === undefined);
  for (const region of rest) indices[region.id] = COLOURS.length;
  COLOURS.push(group);
  if (rest.some((region) => region.calls !== undefined)) legend.push({ colour: group, name: others });
}

export const colourIndex = (region) => indices[region.id];
export const colourOf = (region) => COLOURS[colourIndex(region)];
export const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const channels = (hex) => [1, 3, 5].map((at) => Number.parseInt(hex.slice(at, at + 2), 16));

/** A region's colour and name, with the mark of figures that are not exact. */
export const named = (region) => [swatch(colourOf(region)), region.name, region.exact === false && " ~"];

export const caption = (region) =>
  [region.name, region.file && `${region.file}:${region.line}`, region.doubts?.map((doubt) => `not exact: ${doubt}`)]
    .flat()
    .filter(Boolean)
    .join("\n");

const VIRIDIS = ["#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"];
const stops = () => (matchMedia("(prefers-color-scheme: dark)").matches ? VIRIDIS : VIRIDIS.toReversed());

/** Gives the colours of values from 0 to 1. The greater stand out more from the page. */
export function ramp() {
  const colours = stops().map(channels);
  return (value) => {
    const at = clamp(value, 0, 0.9999) * (colours.length - 1);
    const [low, high] = colours.slice(Math.floor(at));
    return `rgb(${low.map((channel, index) => channel + (high[index] - channel) * (at % 1))})`;
  };
}

export const rampLegend = (low, high) => [
  low,
  element("span.ramp", { style: `background: linear-gradient(to right, ${stops()})` }),
  high,
];
