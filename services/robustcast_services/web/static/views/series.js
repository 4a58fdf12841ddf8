// A stream's series, ranked and searched by the service.

import { get } from "../api.js";
import * as format from "../format.js";
import { badge, card, changed, empty, go, h, link, name, pager, paging, table } from "../parts.js";

export const ERROR_NOTE =
  "Recent error is the RMSE of the last 7 blocks. A bad block is one at the rolling 0.9 quantile.";

function ratioBar(ratio) {
  if (ratio == null) return format.ABSENT;
  const tone = ratio > 2 ? "bad" : ratio > 1.25 ? "warn" : "info";
  const fill = h("i", { style: { width: `${Math.min(100, ratio * 40)}%` } });
  return [`${ratio < 10 ? ratio.toFixed(2) : format.number(ratio)}×`, h(`span.bar.${tone}`, fill)];
}

export const ERROR_COLUMNS = [
  ["Recent error", (row) => format.number(row.error), "figure"],
  ["Against a bad block", (row) => ratioBar(row.error_ratio), "figure"],
  ["In the 80% band", (row) => format.percent(row.coverage_80), "figure"],
];

export function seriesTable(rows, extraColumns = []) {
  const incidents = ({ open_incidents: open, alerting }) =>
    open ? badge(alerting ? "bad" : "warn", `${open} open`) : h("span.quiet", "None");
  return table(
    [
      ["Series", (row) => link(["streams", row.stream], { series: row.name }, name(row.name))],
      ...extraColumns,
      ["Incidents", incidents],
      ...ERROR_COLUMNS,
      ["Last observed", (row) => format.label(row.last_observed)],
    ],
    rows,
  );
}

async function ranking(route, stream) {
  const { search } = route.query;
  const page = await get(["streams", stream.name, "series"], { search, ...paging(route) });
  if (page.items.length) {
    return [
      seriesTable(page.items.map((row) => ({ ...row, stream: stream.name }))),
      pager(route, page),
    ];
  }
  return search
    ? empty("No series matches", `No name holds “${search}”.`)
    : empty("No series yet", "They appear once the stream has observations.");
}

export function seriesTab(route, stream) {
  const search = h("input", {
    type: "search",
    ariaLabel: "Search series",
    placeholder: "Search series",
    value: route.query.search ?? "",
    onchange: () => go(changed(route, { search: search.value || null, offset: null })),
  });
  return card("Series", ERROR_NOTE, ranking(route, stream), search);
}
