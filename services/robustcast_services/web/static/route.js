// The page's address. It holds every choice on screen, so that a link shows the same view.

import { address } from "./api.js";

export const currentRoute = () => parsed(location.hash);

export function parsed(hash) {
  const [path, search] = hash.replace(/^#\/?/, "").split("?");
  return {
    path,
    parts: path.split("/").filter(Boolean).map(decoded),
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const href = (parts, query) => `#/${address(parts, query)}`;

/** The present page with some of its parameters changed. */
export const changed = (route, query) => href(route.parts, { ...route.query, ...query });

/** A configured stream, from the `streams` that a route is given. The store may know others. */
export const streamOf = (route, name) => route.streams.find((stream) => stream.name === name);

export function go(target) {
  location.hash = target;
}

/** Sets parameters from a control. The one before it may have changed the address just now. */
export const choose = (query) => go(changed(currentRoute(), query));

/** Loads the page's data again. What is on screen stays, and only its differences are drawn. */
export const refresh = () => dispatchEvent(new Event("refresh"));
