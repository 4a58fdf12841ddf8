// One stream: its heading and its tabs.

import { ApiError } from "../api.js";
import * as format from "../format.js";
import { banner, h, heading, statusBadges } from "../parts/elements.js";
import { href } from "../route.js";
import { incidentsCard } from "./incidents.js";
import { invarianceTab } from "./invariance.js";
import { modelsTab, shortfall } from "./models.js";
import { effectsTab } from "./planning/effects.js";
import { scorecardTab } from "./planning/scorecard.js";
import { whatIfTab } from "./planning/whatif.js";
import { whyTab } from "./planning/why.js";
import { runsCard } from "./runs.js";
import { keptScope } from "./scope.js";
import { seriesTab } from "./series.js";
import { summaryTab } from "./summary.js";

/** Each is given the route and the stream, and gives what goes below the tabs. */
const TABS = {
  summary: summaryTab,
  what_if: whatIfTab,
  effects: effectsTab,
  why: whyTab,
  scorecard: scorecardTab,
  invariance: invarianceTab,
  series: seriesTab,
  incidents: incidentsCard,
  models: modelsTab,
  runs: runsCard,
};

export const shape = (stream) =>
  stream.frequency
    ? `${format.count(stream.series_count, "series", "series")}, ${stream.frequency}`
    : "no data yet";

export async function streamPage(route, stream) {
  const chosen = route.parts[2] ?? "summary";
  if (!Object.hasOwn(TABS, chosen)) throw new ApiError(404, "This stream has no such page.");
  // First, as it may settle the scope.
  const content = await TABS[chosen](route, stream);
  const tab = (key) => {
    const target = href(["streams", stream.name, key], keptScope(route));
    const current = key === chosen ? "page" : null;
    return h("a", { href: target, "aria-current": current }, format.words(key));
  };
  const ahead = stream.issued_horizon ?? stream.horizon;
  const facts = [
    `${stream.target}, ${format.periods(stream, ahead)} ahead` +
      (stream.gap ? ` after a gap of ${format.periods(stream, stream.gap)}` : ""),
    shape(stream),
    stream.watch && `errors and incidents describe ${stream.watch}`,
    stream.last_observed && `observed up to ${format.period(stream, stream.last_observed)}`,
    stream.timezone && `times in ${stream.timezone}`,
  ];
  return [
    heading([h("bdi", stream.name), statusBadges(stream)], facts.filter(Boolean).join(" · ")),
    h("nav.tabs", { "aria-label": "Views" }, Object.keys(TABS).map(tab)),
    ahead < stream.horizon &&
      banner(
        { href: href(["streams", stream.name, "models"]) },
        "The forecast is shorter than configured",
        shortfall(stream, stream.forecast.model_version, ahead),
      ),
    content,
  ];
}
