// Tables, with sorting and paging.

import * as format from "../format.js";
import { changed, choose } from "../route.js";
import { empty, h } from "./elements.js";

const PAGE_SIZE = 25;
const MOST_NARROW_COLUMNS = 4;

/** A first click sorts upward or, if the key is written "-key", downward. */
function header(route, [title, , classes = "", signedKey]) {
  if (!(route && signedKey)) return h(`th.${classes}`, title);
  const { sort, descending } = route.query;
  const key = signedKey.replace(/^-/, "");
  const order = sort !== key ? "none" : descending ? "descending" : "ascending";
  const downward = sort === key ? !descending : key !== signedKey;
  const href = changed(route, { sort: key, descending: downward || null, offset: null });
  return h(`th.${classes}`, { "aria-sort": order }, h("a", { href }, title));
}

/**
 * Each column is `[title, cell(row), classes, sort key]`, or false for none. Given the `route`,
 * columns with a sort key sort. On a phone, a row of many columns becomes a list.
 */
export function table(wanted, rows, route) {
  const columns = wanted.filter(Boolean);
  const layout = columns.length > MOST_NARROW_COLUMNS ? "stacks" : "";
  return h("div.scroll", h(`table.${layout}`, content(columns, rows, route)));
}

/** Many rows of figures in a box that scrolls. It stays a table on a phone. */
export function longTable(label, wanted, rows) {
  const region = { tabIndex: 0, role: "group", "aria-label": label };
  return h("div.rows", region, h("table", content(wanted.filter(Boolean), rows)));
}

function content(columns, rows, route) {
  const cell = (row, [title, show, classes = ""]) =>
    h(`td.${classes}`, { "data-title": title }, show(row));
  const line = (cells) => h("tr", columns.map(cells));
  const head = line((column) => header(route, column));
  const body = rows.map((row) => line((column) => cell(row, column)));
  return [h("thead", head), h("tbody", body)];
}

export const paging = (route) => ({ limit: PAGE_SIZE, offset: route.query.offset ?? 0 });

/** A page of a list as `show(items)` draws it, or `nothing` if the whole list is empty. */
export function paged(route, page, show, nothing) {
  const offset = Number(paging(route).offset);
  if (!page.items.length) {
    const first = h("a", { href: changed(route, { offset: null }) }, "Go to the first page.");
    return offset ? empty("This is past the last page", first) : nothing;
  }
  const step = (text, to) =>
    h("button", { disabled: to == null, onClick: () => choose({ offset: to }) }, text);
  const total = page.total == null ? "" : ` of ${format.number(page.total)}`;
  return [
    show(page.items),
    (offset > 0 || page.next != null) &&
      h(
        "div.pager",
        h("span", `${offset + 1}–${offset + page.items.length}${total}`),
        step("Previous", offset ? Math.max(0, offset - PAGE_SIZE) : null),
        step("Next", page.next),
      ),
  ];
}
