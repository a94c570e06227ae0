// What the back end has put into the page.

async function unpack(base64) {
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const holder = document.getElementById("data");
export const report = await unpack(holder.textContent);
holder.remove();

export const { run, profile, threads, tree } = report;

const totals = new Map(profile.regions.map((region) => [region.name, region]));
/** By id. One that was only passed through, unmeasured, has no totals. */
export const regions = report.regions.map((region, id) => ({ ...totals.get(region.name), ...region, id }));

/** By path: the first path after those beneath it. */
export const ends = tree.parents.map((_, path) => path + 1);
for (let path = ends.length - 1; path >= 0; path--) {
  const parent = tree.parents[path];
  if (parent !== null) ends[parent] = Math.max(ends[parent], ends[path]);
}

/** The index of a metric of the call tree, or of the first. */
export const metricNamed = (name) =>
  Math.max(
    tree.metrics.findIndex((it) => it.name === name),
    0,
  );

export const regionOf = (path) => regions[tree.regions[path]];
export const isWithin = (path, outer) => path >= outer && path < ends[outer];

/** From the outermost path to this one. */
export function ancestry(path) {
  const paths = [];
  for (let next = path; next !== null; next = tree.parents[next]) paths.push(next);
  return paths.reverse();
}
