// What a forecast's total is made up of: the way down a hierarchy, or a flat panel's series.

import * as format from "../../format.js";
import { bar, card, choice, h, name } from "../../parts/elements.js";
import { paged, table } from "../../parts/tables.js";
import { changed } from "../../route.js";

const scoped = (route, series) =>
  h("a", { href: changed(route, { series, all: null, offset: null, down: null }) }, name(series));

/** The totals above a series, as links. */
export const trail = (route, { above, own }) =>
  above.length > 0 &&
  h(
    "nav.trail",
    { "aria-label": "Hierarchy" },
    above.map((series) => [scoped(route, series), h("span.quiet", "›")]),
    name(own.series),
  );

export function totalsCard(route, issue, totals) {
  const { own, total: count } = totals;
  const show = format.resolving(totals.items.map((row) => row.hi_80 - row.lo_80));
  const share = (row) => [format.percent(row.total / own.total), bar(row.total / own.total)];
  const band = (row) => `${show(row.lo_80)} to ${show(row.hi_80)}`;
  const members = (rows) =>
    table(
      [
        [format.words(rows[0].level ?? "series"), (row) => scoped(route, row.series), "wraps"],
        ["Total", (row) => show(row.total), "figure"],
        rows[0].lo_80 != null && ["80% band", band, "figure"],
        own.total > 0 && rows.every((row) => row.total >= 0) && ["Share", share, "figure"],
      ],
      rows,
    );
  const ways = totals.ways.map((level) => [level, `By ${level}`]);
  const whole = own.series == null ? "all series" : own.series;
  return (
    count > 0 &&
    card(
      "Totals",
      `The parts of ${whole}, each summed over forecast #${issue.id}. Totals add up; bands do not.`,
      paged(route, totals, members),
      ways.length > 1 && choice(route, "down", ways),
    )
  );
}
