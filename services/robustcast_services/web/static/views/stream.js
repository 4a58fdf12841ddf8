// One stream: its heading and its tabs.

import { ApiError } from "../api.js";
import * as format from "../format.js";
import { h, heading, href, statusBadge } from "../parts.js";
import { incidentsCard } from "./incidents.js";
import { invarianceTab } from "./invariance.js";
import { modelsTab } from "./models.js";
import { runsCard } from "./runs.js";
import { seriesTab } from "./series.js";
import { summaryTab } from "./summary.js";

const TABS = {
  summary: summaryTab,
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
  const tab = (key) => {
    const ariaCurrent = key === chosen ? "page" : null;
    return h("a", { href: href(["streams", stream.name, key]), ariaCurrent }, format.words(key));
  };
  const facts = [
    `${stream.target}, ${format.count(stream.horizon, "step")} ahead`,
    shape(stream),
    stream.last_observed && `observed up to ${format.label(stream.last_observed)}`,
    stream.timezone,
  ];
  return [
    heading([h("bdi", stream.name), statusBadge(stream.status)], facts.filter(Boolean).join(" · ")),
    h("nav.tabs", { ariaLabel: "Views" }, Object.keys(TABS).map(tab)),
    await TABS[chosen](route, stream),
  ];
}
