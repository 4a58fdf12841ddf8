// The frame around the pages: addresses, navigation and refreshing.

import { ApiError, get, token } from "./api.js";
import { failure, h, href, name, statusTone, tokenForm } from "./parts.js";
import { incidentPage, incidentsPage } from "./views/incidents.js";
import { overviewPage } from "./views/overview.js";
import { runsPage } from "./views/runs.js";
import { streamPage } from "./views/stream.js";

const REFRESH_SECONDS = 30;
const main = document.querySelector("main");
let newestRender = 0;

function currentRoute() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    parts: path.split("/").filter(Boolean).map(decodeURIComponent),
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

function page(route, streams) {
  const [section, item] = route.parts;
  if (section === undefined) return overviewPage(streams);
  if (section === "runs") return runsPage(route);
  if (section === "incidents") return item ? incidentPage(item) : incidentsPage(route);
  const stream = section === "streams" && streams.find((each) => each.name === item);
  if (stream) return streamPage(route, stream);
  throw new ApiError(404, "There is no such page. Choose one from the menu.");
}

function navigation(route, streams) {
  const entry = (parts, ...children) => {
    const here = parts.length ? parts.every((p, i) => p === route.parts[i]) : !route.parts.length;
    return h("a", { href: href(parts), ariaCurrent: here ? "page" : null }, children);
  };
  const open = streams.reduce((sum, stream) => sum + stream.open_incidents, 0);
  const byName = streams.toSorted((a, b) => a.name.localeCompare(b.name));
  return [
    entry([], "Overview"),
    entry(["incidents"], "Incidents", open > 0 && h("span.tally", open)),
    entry(["runs"], "Runs"),
    h("h2", "Streams"),
    ...byName.map((stream) =>
      entry(["streams", stream.name], h(`i.dot.${statusTone(stream.status)}`), name(stream.name)),
    ),
  ];
}

function signIn() {
  const reason = token.get()
    ? "That token was not accepted. Enter the read token or the write token."
    : "This service needs a token. It is kept until you close this tab.";
  return h("section.card.sign-in", h("h1", "Sign in"), tokenForm(reason, render));
}

async function render() {
  const turn = ++newestRender;
  main.ariaBusy = "true";
  let content;
  try {
    const route = currentRoute();
    const streams = (await get(["streams"], { limit: 10000 })).items;
    if (turn !== newestRender) return;
    document.querySelector("nav").replaceChildren(...navigation(route, streams));
    document.title = [route.parts[1] ?? route.parts[0], "robustcast"].filter(Boolean).join(" · ");
    content = await page(route, streams);
    document.querySelector("#updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  } catch (error) {
    content = error.status === 401 ? signIn() : h("section.card", failure(error));
  }
  if (turn !== newestRender) return;
  main.replaceChildren(h("div.page", content));
  main.ariaBusy = "false";
}

function isInUse() {
  return main.querySelector("input:focus, select:focus, form, .zoomed") || `${getSelection()}`;
}

addEventListener("hashchange", () => render().then(() => scrollTo(0, 0)));
addEventListener("refresh", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
setInterval(() => document.hidden || isInUse() || render(), REFRESH_SECONDS * 1000);
render();
