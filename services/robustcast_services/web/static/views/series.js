// A stream's series, ranked, sorted and searched by the service.

import { get } from "../api.js";
import * as format from "../format.js";
import { badge, card, empty, h, name, showing } from "../parts/elements.js";
import { paged, paging, table } from "../parts/tables.js";
import { changed, currentRoute, href, parsed } from "../route.js";

const TYPING_MILLISECONDS = 150;

export const ERROR_NOTE =
  "Recent error is the root mean squared error, and the band's share is of the same days. A bad " +
  "day (or week, or month) is one so bad that only 1 in 10 is worse.";

function ratioBar(ratio) {
  if (ratio == null) return format.ABSENT;
  const tone = ratio > 2 ? "bad" : ratio > 1.25 ? "warn" : "info";
  const fill = h("i", { style: { width: `${Math.min(100, ratio * 40)}%` } });
  return [`${ratio < 10 ? ratio.toFixed(2) : format.number(ratio)}×`, h(`span.bar.${tone}`, fill)];
}

const windowed = (key, show, window) => (row) => [
  show(row[key]),
  row[key] != null && h("small", window(row.stream)),
];

/** For rows that have their `stream`. */
export const ERROR_COLUMNS = [
  ["Recent error", windowed("error", format.number, format.recent), "figure", "-error"],
  ["Against a bad day", (row) => ratioBar(row.error_ratio), "figure", "-error_ratio"],
  ["In the 80% band", (row) => format.percent(row.coverage_80), "figure", "coverage_80"],
];

/** A series' summary or, if the reader came `from` a view to find it, that view as it was. */
function destination(stream, series, from) {
  const { parts, query } = parsed(from ?? "");
  const chosen = { ...query, series, all: null, offset: null };
  return href(["streams", stream.name, ...parts.slice(2)], chosen);
}

/** With the `route` of a stream's own list, it sorts; without, it names each row's stream. */
export function seriesTable(rows, route) {
  const title = ({ stream, name: series, level }) => [
    h("a", { href: destination(stream, series, route?.query.from) }, name(series)),
    level && !["series", "total"].includes(level) && h("small", `total by ${level}`),
  ];
  const incidents = ({ open_incidents: open, alerting }) =>
    open ? badge(alerting ? "bad" : "warn", `${open} open`) : h("span.quiet", "None");
  const columns = [
    ["Series", title, "wraps", "name"],
    !route && ["Stream", (row) => name(row.stream.name), "wraps"],
    ["Incidents", incidents, "", "-open_incidents"],
    ...ERROR_COLUMNS,
    ["Last observed", (row) => format.period(row.stream, row.last_observed), "", "last_observed"],
  ];
  return table(columns, rows, route);
}

async function ranking(route, stream) {
  const { search, sort, descending } = route.query;
  const query = { search, sort, descending, ...paging(route) };
  const page = await get(["streams", stream.name, "series"], query);
  const withStream = (row) => ({ ...row, stream });
  const nothing = search
    ? empty("No series matches", `No name holds every word of “${search}”.`)
    : empty("No series yet", "They appear once the stream has observations.");
  return paged(route, page, (rows) => seriesTable(rows.map(withStream), route), nothing);
}

let typing;

function searchBox(route) {
  const onInput = ({ target }) => {
    const query = { search: target.value || null, offset: null };
    // Replacing the address keeps each letter out of the browser's history.
    const search = () => target.isConnected && location.replace(changed(currentRoute(), query));
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MILLISECONDS);
  };
  const labels = { "aria-label": "Search series", placeholder: "Search series" };
  return h("input", { type: "search", ...labels, ref: showing(route.query.search), onInput });
}

export function seriesTab(route, stream) {
  const unsorted = { sort: null, descending: null, offset: null };
  const order = route.query.sort
    ? ""
    : "Alerting series come first, then the worst against a bad day. ";
  const totals = stream.hierarchy.length ? " The hierarchy's totals are listed too." : "";
  return card(
    "Series",
    order + ERROR_NOTE + totals,
    ranking(route, stream),
    route.query.sort && h("a", { href: changed(route, unsorted) }, "Most troubled first"),
    searchBox(route),
  );
}
