// The pieces that pages are made of. Strings only ever become text nodes, never markup.

import * as format from "../format.js";
import { changed, href, refresh, streamOf } from "../route.js";
import { h as node } from "../vendor/preact/preact.module.js";

/** `h("a.quiet", { href }, "text")`: a Preact node with classes, properties and children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  return node(tag, { class: classes.join(" ").trim() || null, ...properties }, ...children);
}

export const link = (parts, query, ...children) =>
  h("a", { href: href(parts, query) }, ...children);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const name = (text) => h("bdi.name", text);
export const note = (...text) => h("p.prose.quiet", ...text);

/** A link to a stream or to one of its series, or plain text if it has left the configuration. */
export const streamLink = (route, stream, series) =>
  streamOf(route, stream)
    ? link(["streams", stream], { series }, name(series ?? stream))
    : name(series ?? stream);

/** A time by the service's clock, as "5 minutes ago". */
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
export const statusOf = (stream) => STATUSES[stream.status];
export const NOBODY_TOLD = "Nobody was told";
export const statusBadges = (stream) => [
  badge(...statusOf(stream)),
  stream.unheard_incidents > 0 && badge("loud", NOBODY_TOLD),
  stream.model?.pinned && badge("info", `Pinned to v${stream.model.version}`),
];

export const heading = (title, subtitle, ...controls) =>
  h("header", h("div", h("h1", title), h("p", subtitle)), h("div.controls", ...controls));

/** Something that needs attention. With an `href` it is a link. */
export const banner = (properties, title, text, aside) =>
  h(
    `${properties.href ? "a" : "div"}.banner.bad`,
    properties,
    h("strong", title),
    h("span", text),
    aside && h("small", aside),
  );

/** An input's `ref`: it shows a value from the address, except while someone is typing in it. */
export const showing = (value) => (input) => {
  if (input && input !== document.activeElement) input.value = value ?? "";
};

export const labelled = (text, control) => h("label.labelled", h("span", text), control);

/** A list of `[value, text]` pairs, with `value` chosen. */
export const select = (pairs, value, properties) =>
  h(
    "select",
    { value: value ?? "", ...properties },
    pairs.map(([own, text]) => h("option", { value: own }, text)),
  );

/** A share from 0 to 1 or, if `kind` is "signed", from -1 to 1. */
export function bar(share, kind = "") {
  const width = Math.min(1, Math.abs(share)) * (kind === "signed" ? 50 : 100);
  const left = kind === "signed" ? 50 - (share < 0 ? width : 0) : 0;
  const fill = h("i", { style: { left: `${left}%`, width: `${width}%` } });
  return h(`span.bar.info.${kind}`, width > 0 && fill);
}

export const tile = (caption, value, window) =>
  h("div.tile", h("span", caption), h("strong", value), h("small", window));

export const empty = (title, advice) => h("div.empty", h("strong", title), h("p", advice));

export function failure({ status, message }) {
  // The API names a bad parameter for programs, and here it can only come from the address.
  const badAddress = status === 422 && /^(path|query)\./.test(message);
  const missing = badAddress || status === 404;
  return h(
    "div.empty.failure",
    { role: "alert" },
    h("strong", missing ? "Not found" : "This could not be loaded"),
    h("p", badAddress ? "There is no such page. Check the address, or use the menu." : message),
    !missing && h("button", { onClick: refresh }, "Try again"),
  );
}

/** A titled card. If its content fails, the rest of the page still shows. */
export async function card(title, explanation, content, ...controls) {
  const body = await Promise.resolve(content).catch(failure);
  return h(
    "section.card",
    { "aria-label": title, key: title },
    h(
      "header",
      h("div", h("h2", title), explanation && h("p", explanation)),
      h("div.controls", ...controls),
    ),
    body,
  );
}

/** Links that set one parameter. The first option is its default, unless `usual` is. */
export function choice(route, parameter, options, usual = options[0][0]) {
  const chosen = route.query[parameter] ?? usual;
  const option = ([value, text]) => {
    const target = changed(route, { [parameter]: value, offset: null });
    return h("a", { href: target, "aria-current": String(value === chosen) }, text);
  };
  return h("div.choice", options.map(option));
}
