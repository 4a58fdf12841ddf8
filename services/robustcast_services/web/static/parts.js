// The pieces that pages are made of. Strings only ever become text nodes, never markup.

import { address, token } from "./api.js";
import * as format from "./format.js";

/** `h("a.quiet", { href }, "text")`: an element with classes, properties and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const href = (parts, query) => `#/${address(parts, query)}`;
export const link = (parts, query, ...children) => h("a", { href: href(parts, query) }, children);
export const refresh = () => dispatchEvent(new Event("refresh"));

/** The present page with some of its parameters changed. */
export const changed = (route, query) => href(route.parts, { ...route.query, ...query });

export function go(target) {
  location.hash = target;
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const name = (text) => h("bdi.name", { title: text }, text);

export const when = (time) =>
  time == null
    ? format.ABSENT
    : h("time", { dateTime: time, title: format.instant(time) }, format.ago(time));

const STATUSES = {
  failing: ["bad", "Job failed"],
  alerting: ["bad", "Alerting"],
  stale: ["warn", "No new data"],
  noted: ["warn", "Worth a look"],
  insufficient_evidence: ["plain", "Too little evidence"],
  waiting: ["plain", "No forecast yet"],
  healthy: ["good", "Healthy"],
};
export const statusTone = (status) => STATUSES[status][0];
export const statusBadge = (status) => badge(...STATUSES[status]);

export const heading = (title, subtitle, ...controls) =>
  h("header", h("div", h("h1", title), h("p", subtitle)), h("div.controls", controls));

export const tile = (caption, value, note) =>
  h("div.tile", h("span", caption), h("strong", value), h("small", note));

export const empty = (title, advice) => h("div.empty", h("strong", title), h("p", advice));

export const failure = (error) =>
  h(
    "div.empty.failure",
    { role: "alert" },
    h("strong", error.status === 404 ? "Not found" : "This could not be loaded"),
    h("p", error.message),
    error.status !== 404 && h("button", { onclick: refresh }, "Try again"),
  );

/** A titled card. If its content fails, the rest of the page still shows. */
export async function card(title, note, content, ...controls) {
  const body = await Promise.resolve(content).catch(failure);
  return h(
    "section.card",
    { ariaLabel: title },
    h("header", h("div", h("h2", title), note && h("p", note)), h("div.controls", controls)),
    body,
  );
}

/** Each column is `[title, cell(row), classes]`. */
export function table(columns, rows) {
  const cells = (tag, content) => columns.map((c) => h(`${tag}.${c[2] ?? ""}`, content(c)));
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          cells("th", ([title]) => title),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            cells("td", ([, cell]) => cell(row)),
          ),
        ),
      ),
    ),
  );
}

export const PAGE_SIZE = 25;
export const paging = (route) => ({ limit: PAGE_SIZE, offset: Number(route.query.offset ?? 0) });

export function pager(route, page) {
  const { offset } = paging(route);
  if (!offset && page.next == null) return null;
  const step = (text, to) =>
    h("button", { disabled: to == null, onclick: () => go(changed(route, { offset: to })) }, text);
  const total = page.total == null ? "" : ` of ${format.number(page.total)}`;
  return h(
    "div.pager",
    h("span", `${offset + 1}–${offset + page.items.length}${total}`),
    step("Previous", offset ? Math.max(0, offset - PAGE_SIZE) : null),
    step("Next", page.next),
  );
}

/** Links that set one parameter. The first option is its default. */
export function choice(route, parameter, options) {
  const chosen = route.query[parameter] ?? options[0][0];
  const option = ([value, text]) => {
    const target = changed(route, { [parameter]: value, offset: null });
    return h("a", { href: target, ariaCurrent: String(value === chosen) }, text);
  };
  return h("div.choice", options.map(option));
}

export function tokenForm(reason, done) {
  const input = h("input", {
    type: "password",
    ariaLabel: "Token",
    placeholder: "Token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    done();
  };
  return h("form.token", { onsubmit }, h("p", reason), input, h("button.primary", "Continue"));
}
