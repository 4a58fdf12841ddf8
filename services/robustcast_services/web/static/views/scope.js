// What a stream's figures describe: one series, or all. It stays in the address across tabs.

import { ApiError, get } from "../api.js";
import * as format from "../format.js";
import { h, link, name } from "../parts/elements.js";
import { changed, choose, currentRoute } from "../route.js";

const LISTED_SERIES = 50;

export const keptScope = ({ query }) => ({ series: query.series, all: query.all });

/**
 * Gives `{ series, text, figures, listed, hasMembers }`, where `series` is undefined for all
 * together. A large panel lists only its totals. An address that names no scope is completed with
 * the most troubled series.
 */
export async function scopeOf(route, stream) {
  const list = async (query) => (await get(["streams", stream.name, "series"], query)).items;
  const asked = route.query.series;
  const all = asked == null && route.query.all;
  const totals = stream.series_count > LISTED_SERIES || null;
  const [listed, [figures]] = await Promise.all([
    totals && !stream.hierarchy.length ? [] : list({ totals, limit: 3 * LISTED_SERIES }),
    all ? [] : list({ series: asked, limit: 1 }),
  ]);
  if (asked != null && !figures) throw new ApiError(404, `There is no series “${asked}”.`);
  if (!figures) {
    const text = `all ${format.number(stream.series_count)} series`;
    return { text, figures: stream, listed, hasMembers: true };
  }
  if (
    asked == null &&
    stream.series_count > 1 &&
    changed(currentRoute(), {}) === changed(route, {})
  ) {
    route.query.series = figures.name;
    history.replaceState(null, "", changed(route, {}));
  }
  const hasMembers = (figures.level ?? "series") !== "series";
  return { series: figures.name, text: figures.name, figures, listed, hasMembers };
}

/** `pooled` says what the figures of all series together are. */
export function scopeBar(route, stream, { series, listed }, pooled) {
  if (stream.series_count < 2) return null;
  const known = [...listed.map((row) => row.name), series].filter((each) => each != null);
  const names = [...new Set(known)].sort((a, b) => a.localeCompare(b));
  const onChange = ({ target: { selectedIndex } }) =>
    choose({ series: names[selectedIndex - 1], all: selectedIndex ? null : 1, offset: null });
  const all = `All ${format.number(stream.series_count)} series`;
  const search = { ...keptScope(route), from: changed(route, {}) };
  return h(
    "header.scope",
    series == null ? h("div", h("h2", all), pooled && h("p", pooled)) : h("h2", name(series)),
    h(
      "div.controls",
      stream.series_count > LISTED_SERIES &&
        link(["streams", stream.name, "series"], search, "Find a series"),
      h(
        "select",
        { "aria-label": "Series", onChange, value: series == null ? -1 : names.indexOf(series) },
        h("option", { value: -1 }, "All series"),
        names.map((text, value) => h("option", { value }, text)),
      ),
    ),
  );
}
