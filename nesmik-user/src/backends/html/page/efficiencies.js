// The tree of POP efficiencies, from TALP's keys.

import { bar, element } from "report/dom";
import { percent } from "report/format";

const GOOD = 0.8;

const hasMpi = (pop) => pop.numMpiCalls + pop.mpiTime > 0;
const hasOpenMp = (pop) => pop.numOmpThreads > 0;
const hasNodes = (pop) => hasMpi(pop) && pop.numNodes > 1;

const FACTORS = [
  [0, "Parallel efficiency", "parallelEfficiency", () => true, "The share of the CPUs' time that is useful"],
  [1, "MPI", "mpiParallelEfficiency", hasMpi, "What is left after the time in MPI"],
  [2, "Communication", "mpiCommunicationEfficiency", hasMpi, "What is left after the MPI time that every rank has"],
  [2, "Load balance", "mpiLoadBalance", hasMpi, "The mean time outside MPI, over the longest"],
  [3, "Within nodes", "mpiLoadBalanceIn", hasNodes, "The balance among the ranks of a node"],
  [3, "Between nodes", "mpiLoadBalanceOut", hasNodes, "The balance among nodes"],
  [1, "OpenMP", "ompParallelEfficiency", hasOpenMp, "What is left after the threads' idle time"],
  [2, "Load balance", "ompLoadBalance", hasOpenMp, "What is left after waits for a team's slowest thread"],
  [2, "Scheduling", "ompSchedulingEfficiency", hasOpenMp, "What is left after the waits that all threads share"],
  [2, "Serialization", "ompSerializationEfficiency", hasOpenMp, "What is left after time outside parallel regions"],
];

export function efficiencyTree(pop) {
  const factor = ([depth, name, key, , title]) =>
    element(
      "li.factor",
      { title, "data-key": key },
      element("span.name", { style: `padding-left: ${12 * depth}px` }, name, pop.exact === false && " ~"),
      bar(pop[key], pop[key] >= GOOD ? "work-0" : "mpi-0"),
      element("span.number", {}, percent(pop[key])),
    );
  return element("ul", {}, FACTORS.filter(([, , , applies]) => applies(pop)).map(factor));
}
