// Numbers as people read them.

const TIMES = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const SIZES = [
  [1e12, "TB"],
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];
const AMOUNTS = [
  [1e12, "T"],
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [0, ""],
];

const unitFor = (value, units) => units.find(([size]) => Math.abs(value) >= size) ?? units.at(-1);

function scaled(value, units) {
  const [size, unit] = unitFor(Number(value.toPrecision(3)), units);
  const number = value / (size || 1);
  return `${(size <= 1 && Number.isInteger(number)) || number >= 999 ? count(number) : number.toPrecision(3)} ${unit}`;
}

export const count = (value) => Math.round(value).toLocaleString("en-US");
export const time = (nanos) => scaled(nanos, TIMES).replace(" ", "\u00a0");
export const bytes = (value) => scaled(value, SIZES);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const most = (values) => values.reduce((greatest, value) => Math.max(greatest, value), 0);
export const clamp = (value, least, greatest) => Math.max(least, Math.min(greatest, value));

/** A measured rate or level. */
export const amount = (value, unit) => `${scaled(value, unit === "/s" ? AMOUNTS : AMOUNTS.slice(-1))}${unit}`.trim();

/** A sum in the unit of a metric or a counter. */
export function inUnit(value, unit) {
  const formats = { ns: time, us: (micros) => time(micros * 1e3), B: bytes, "": count, "#": count };
  return formats[unit]?.(value) ?? `${count(value)} ${unit}`;
}

/** A point of time, with the digits that tell apart those `step` apart, in the unit that suits `scale`. */
export function instant(nanos, step, scale = nanos) {
  const [size, unit] = unitFor(scale, TIMES);
  return `${(nanos / size).toFixed(clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, Math.log10(size)))} ${unit}`;
}

/** At most about `wanted` round values within a range. */
export function ticks(from, to, wanted) {
  const rough = (to - from) / wanted;
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough);
  const first = Math.ceil(from / step);
  return {
    step,
    values: Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step),
  };
}
