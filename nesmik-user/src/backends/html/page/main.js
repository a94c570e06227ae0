// Puts the page together.

import { showMatrix } from "report/matrix";
import { showMemory } from "report/memory";
import { showRegions } from "report/regions";
import { showSpread } from "report/spread";
import { change, state } from "report/state";
import { showSummary } from "report/summary";
import { showTimeline } from "report/timeline";
import { showTree } from "report/tree";

document.querySelector("main").hidden = false;
// Those that draw to the page's width come last, when it has its scroll bar.
for (const show of [showSummary, showTree, showSpread, showRegions, showMatrix, showMemory, showTimeline]) show();

const restyle = () => change({ look: state.look + 1 });
addEventListener("resize", restyle);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", restyle);
