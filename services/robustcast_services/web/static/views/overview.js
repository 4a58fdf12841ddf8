// Every stream, and the worst series of all of them.

import { get } from "../api.js";
import * as format from "../format.js";
import { card, h, heading, link, name, statusBadge, table, tile, when } from "../parts.js";
import { incidentList } from "./incidents.js";
import { INVARIANCE } from "./invariance.js";
import { ERROR_COLUMNS, ERROR_NOTE, seriesTable } from "./series.js";
import { shape } from "./stream.js";

const WORST_SERIES = 8;
const STREAMS_SEARCHED = 12;

function streamTable(streams) {
  const title = (s) => [link(["streams", s.name], {}, name(s.name)), h("small", shape(s))];
  const issued = ({ forecast }) =>
    forecast
      ? [format.label(forecast.origin), h("small", "issued ", when(forecast.issued_at))]
      : format.ABSENT;
  return table(
    [
      ["Stream", title],
      ["Status", (s) => statusBadge(s.status)],
      ["Invariance", (s) => INVARIANCE[s.invariance][0]],
      ...ERROR_COLUMNS,
      ["Forecast from", issued],
    ],
    streams,
  );
}

async function worstSeries(panels) {
  const ranked = async (stream) => {
    const page = await get(["streams", stream.name, "series"], { limit: WORST_SERIES });
    return page.items.map((series) => ({ ...series, stream: stream.name }));
  };
  const found = (await Promise.all(panels.slice(0, STREAMS_SEARCHED).map(ranked))).flat();
  found.sort((a, b) => b.alerting - a.alerting || b.error_ratio - a.error_ratio);
  return seriesTable(found.slice(0, WORST_SERIES), [["Stream", (series) => name(series.stream)]]);
}

async function openIncidents() {
  return incidentList((await get(["incidents"], { resolved: false, limit: 3 })).items);
}

export function overviewPage(streams) {
  const total = (figure) => streams.reduce((sum, stream) => sum + figure(stream), 0);
  const troubled = total((s) => ["failing", "alerting", "stale"].includes(s.status));
  const open = total((s) => s.open_incidents);
  const runs = streams.flatMap((s) => s.last_runs);
  const newest = runs.toSorted((a, b) => Date.parse(b.started_at) - Date.parse(a.started_at))[0];
  const failed = runs.filter((run) => run.status === "failed").length;
  const panels = streams.filter((stream) => stream.series_count > 1);
  return Promise.all([
    heading("Overview", "Streams and series, the most troubled first."),
    h(
      "div.tiles",
      tile(
        "Streams",
        streams.length,
        troubled ? `${troubled} in need of attention` : "none is alerting",
      ),
      tile("Series", format.number(total((s) => s.series_count)), "in all streams"),
      tile("Open incidents", open, "of every kind"),
      tile(
        "Last run",
        when(newest?.started_at),
        failed
          ? `${format.count(failed, "job")} failing`
          : newest
            ? "no job is failing"
            : "nothing has run yet",
      ),
    ),
    card("Streams", ERROR_NOTE, streamTable(streams)),
    open > 0 &&
      card("Open incidents", null, openIncidents(), link(["incidents"], {}, "All incidents")),
    panels.length > 0 && card("Series to look at first", null, worstSeries(panels)),
  ]);
}
