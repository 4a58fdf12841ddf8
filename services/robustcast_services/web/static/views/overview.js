// Every stream, and the worst series of all of them.

import { get } from "../api.js";
import * as format from "../format.js";
import { card, h, heading, link, name, statusBadges, tile, when } from "../parts/elements.js";
import { table } from "../parts/tables.js";
import { incidentList, unheardBanner } from "./incidents.js";
import { INVARIANCE } from "./invariance.js";
import { ERROR_COLUMNS, ERROR_NOTE, seriesTable } from "./series.js";
import { shape } from "./stream.js";

const WORST_SERIES = 8;
const STREAMS_SEARCHED = 12;

function streamTable(streams) {
  const title = (s) => [link(["streams", s.name], {}, name(s.name)), h("small", shape(s))];
  const issued = (s) =>
    s.forecast
      ? [format.period(s, s.forecast.origin), h("small", "issued ", when(s.forecast.issued_at))]
      : format.ABSENT;
  return table(
    [
      ["Stream", title, "wraps"],
      ["Status", statusBadges, "wraps"],
      ["Relation", (s) => INVARIANCE[s.invariance][0]],
      ...ERROR_COLUMNS,
      ["Forecast from", issued],
    ],
    streams.map((stream) => ({ ...stream, stream })),
  );
}

async function worstSeries(panels) {
  const ranked = async (stream) => {
    const page = await get(["streams", stream.name, "series"], { limit: WORST_SERIES });
    return page.items.map((series) => ({ ...series, stream }));
  };
  const found = (await Promise.all(panels.slice(0, STREAMS_SEARCHED).map(ranked))).flat();
  found.sort((a, b) => b.alerting - a.alerting || b.error_ratio - a.error_ratio);
  return seriesTable(found.slice(0, WORST_SERIES));
}

async function openIncidents(route) {
  return incidentList(route, (await get(["incidents"], { resolved: false, limit: 3 })).items);
}

export function overviewPage(route) {
  const { streams } = route;
  const total = (figure) => streams.reduce((sum, stream) => sum + figure(stream), 0);
  const troubled = total((s) => ["failing", "alerting", "stale"].includes(s.status));
  const open = total((s) => s.open_incidents);
  const runs = streams.flatMap((s) => s.last_runs);
  const newest = runs.toSorted((a, b) => Date.parse(b.started_at) - Date.parse(a.started_at))[0];
  const failed = runs.filter((run) => run.status === "failed").length;
  const jobs = failed ? `${format.count(failed, "job")} failing` : "no job is failing";
  const panels = streams.filter((stream) => stream.series_count > 1);
  const searched = `Of the ${STREAMS_SEARCHED} most troubled streams.`;
  return Promise.all([
    heading("Overview", "Streams and series, the most troubled first."),
    unheardBanner(streams),
    h(
      "div.tiles",
      tile("Streams", streams.length, `${troubled || "none"} in need of attention`),
      tile("Series", format.number(total((s) => s.series_count)), "in all streams"),
      tile("Open incidents", open, "of every kind"),
      tile("Last run", when(newest?.started_at), newest ? jobs : "nothing has run yet"),
    ),
    card("Streams", ERROR_NOTE, streamTable(streams)),
    open > 0 &&
      card("Open incidents", null, openIncidents(route), link(["incidents"], {}, "All incidents")),
    panels.length > 0 &&
      card(
        "Series to look at first",
        panels.length > STREAMS_SEARCHED && searched,
        worstSeries(panels),
      ),
  ]);
}
