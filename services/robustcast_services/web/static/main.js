// The frame around the pages: navigation, signing in, refreshing, and saying when that fails.

import { ApiError, get, token } from "./api.js";
import * as format from "./format.js";
import { tokenField } from "./parts/dialog.js";
import { banner, failure, h, name, statusOf } from "./parts/elements.js";
import { currentRoute, href } from "./route.js";
import { render } from "./vendor/preact/preact.module.js";
import { incidentPage, incidentsPage } from "./views/incidents.js";
import { overviewPage } from "./views/overview.js";
import { runsPage } from "./views/runs.js";
import { streamPage } from "./views/stream.js";

const REFRESH_SECONDS = 30;
const CONTROLS = "a[href], button:enabled, input, select";
const app = document.querySelector("#app");
const heldClicks = [];

/** `fault` is why the last refresh failed, and `loadedAt` when the last one succeeded. */
const shown = { streams: [], route: currentRoute(), busy: true };
let newestLoad = 0;

function page(route) {
  const [section, item] = route.parts;
  if (section === undefined) return overviewPage(route);
  if (section === "runs") return runsPage(route);
  if (section === "incidents") return item ? incidentPage(route, item) : incidentsPage(route);
  const stream = section === "streams" && route.streams.find((each) => each.name === item);
  if (stream) return streamPage(route, stream);
  throw new ApiError(404, "There is no such page. Choose one from the menu.");
}

function navigation({ route, streams }) {
  const entry = (parts, ...children) => {
    const here = parts.length ? parts.every((p, i) => p === route.parts[i]) : !route.parts.length;
    return h("a", { href: href(parts), "aria-current": here ? "page" : null }, ...children);
  };
  const dot = (stream) => {
    const [tone, title] = shown.fault ? ["plain", "Not known"] : statusOf(stream);
    return h(`i.dot.${tone}`, { title });
  };
  const open = streams.reduce((sum, stream) => sum + stream.open_incidents, 0);
  const byName = streams.toSorted((a, b) => a.name.localeCompare(b.name));
  return h(
    "nav",
    { "aria-label": "Pages" },
    entry([], "Overview"),
    entry(["incidents"], "Incidents", open > 0 && h("span.tally", open)),
    entry(["runs"], "Runs"),
    h("h2", "Streams"),
    byName.map((stream) => entry(["streams", stream.name], dot(stream), name(stream.name))),
  );
}

function signIn() {
  const onSubmit = (event) => {
    event.preventDefault();
    token.set(new FormData(event.target).get("token").trim());
    load();
  };
  const reason = token.get()
    ? "That token was not accepted. Enter the read token or the write token."
    : "This service needs a token. It is kept until you sign out or close this tab.";
  return h(
    "form.card.question.sign-in",
    { onSubmit },
    h("h1", "Sign in"),
    h("p", reason),
    tokenField("Token"),
    h("div.controls", h("button.primary", "Continue")),
  );
}

function signOut() {
  token.forget();
  Object.assign(shown, { streams: [], content: null, loadedAt: null });
  load();
}

const notCurrent = ({ fault, loadedAt }) =>
  banner(
    { role: "alert", key: "not-current" },
    "This page is not current",
    `${fault} What you see is from ${format.instant(loadedAt)}.`,
  );

function draw() {
  const { content, busy, fault, loadedAt } = shown;
  const frame = [
    h(
      "aside",
      h(
        "div",
        h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "robustcast"),
        navigation(shown),
        h(
          "footer",
          loadedAt && h("span", `Updated ${format.clock(loadedAt)}`),
          h("a", { href: "openapi.json" }, "OpenAPI"),
          loadedAt && token.get() && h("button", { onClick: signOut }, "Sign out"),
        ),
      ),
    ),
    h(
      `main.${fault ? "outdated" : ""}`,
      { "aria-busy": String(busy) },
      fault && loadedAt && notCurrent(shown),
      h("div.page", { key: shown.route.path }, content),
    ),
  ];
  keepingFocus(() => render(frame, app));
}

/** If a change removes the control in focus, the nearest one that is left takes over. */
function keepingFocus(change) {
  const around = [];
  for (let each = document.activeElement; each; each = each.parentElement) around.push(each);
  change();
  if (around[0]?.isConnected !== false) return;
  const place = around.find((each) => each.isConnected && each.querySelector(CONTROLS));
  if (place?.closest(".page")) place.querySelector(CONTROLS).focus({ preventScroll: true });
}

/**
 * Links and buttons are made for the address that was drawn. A click that comes after a further
 * choice, as one that ends typing does, waits until that choice is drawn too.
 */
function holdEarlyClick(event) {
  const control = event.target.closest(".page :is(a, button)");
  const isBehind = location.hash !== shown.hash && currentRoute().path === shown.route.path;
  const opensApart = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!control || !isBehind || opensApart) return;
  event.preventDefault();
  event.stopPropagation();
  heldClicks.push([control, control.textContent]);
}

function releaseClicks() {
  for (const [control, text] of heldClicks.splice(0)) {
    if (control.isConnected && control.textContent === text) control.click();
  }
}

async function fetched(route) {
  const streams = (await get(["streams"], { limit: 10000 })).items;
  try {
    return { streams, content: await page({ ...route, streams }) };
  } catch (error) {
    if (isOutage(error)) throw error;
    return { streams, content: h("section.card", failure(error)) };
  }
}

const isOutage = ({ status }) => status === 0 || status === 401 || status >= 500;

async function load() {
  const [turn, route, hash] = [++newestLoad, currentRoute(), location.hash];
  const moved = route.path !== shown.route.path;
  // As after a sleep, or in a tab that was hidden.
  if (!shown.fault && shown.loadedAt && Date.now() - shown.loadedAt > 3000 * REFRESH_SECONDS) {
    shown.fault = "It is being refreshed.";
  }
  shown.busy = hash !== shown.hash;
  draw();
  let outcome;
  try {
    outcome = { ...(await fetched(route)), fault: null, loadedAt: Date.now() };
  } catch (error) {
    if (error.status === 401) {
      outcome = { streams: [], content: signIn(), fault: null, loadedAt: null };
    } else if (moved || !shown.loadedAt) {
      const content = h("section.card", failure(error));
      outcome = { content, fault: error.message, loadedAt: null };
    } else {
      outcome = { fault: error.message };
    }
  }
  if (turn !== newestLoad) return;
  // A view may complete its own address, which must not look like a move.
  Object.assign(shown, outcome, { route, hash: location.hash, busy: false });
  document.title = [route.parts[1] ?? route.parts[0], "robustcast"].filter(Boolean).join(" · ");
  draw();
  if (moved) scrollTo(0, 0);
  // After a failure the screen is still that of the earlier choice.
  if (shown.fault) heldClicks.length = 0;
  releaseClicks();
}

const loadIfVisible = () => document.hidden || load();

app.addEventListener("click", holdEarlyClick, { capture: true });
addEventListener("hashchange", load);
addEventListener("refresh", load);
document.addEventListener("visibilitychange", loadIfVisible);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", load);
setInterval(loadIfVisible, REFRESH_SECONDS * 1000);
load();
