// Requests to the service. Addresses are relative, so a proxy may serve it under any prefix.

const TOKEN = "robustcast-token";
const READ_SECONDS = 10;
// A rollback issues a forecast, and a large workbook takes a while to write.
const WORK_SECONDS = 120;

export class ApiError extends Error {
  /** `wantsToken` says that another token would be let in. */
  constructor(status, message, wantsToken = false) {
    super(message);
    this.status = status;
    this.wantsToken = wantsToken;
  }
}

// The token lasts as long as the tab, and is no cookie: no other page can make the browser send it.
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return parts.map(encodeURIComponent).join("/") + search;
}

async function request(path, { seconds, read = "json", bearer = token.get(), ...options }) {
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const limit = new AbortController();
  const timer = setTimeout(() => limit.abort(), seconds * 1000);
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, signal: limit.signal });
    if (response.ok) return await response[read]();
  } catch {
    const fault = limit.signal.aborted ? `did not answer in ${seconds} seconds` : "does not answer";
    throw new ApiError(0, `The service ${fault}. Check that it is running.`);
  } finally {
    clearTimeout(timer);
  }
  const problem = await response.json().catch(() => ({}));
  const fallback = `The service answered with status ${response.status}. Its log says why.`;
  const wantsToken = response.headers.has("WWW-Authenticate");
  throw new ApiError(response.status, problem.detail ?? fallback, wantsToken);
}

export const get = (parts, query) => request(address(parts, query), { seconds: READ_SECONDS });

/** As `get`, for an answer that the model has to work out. */
export const work = (parts, query) => request(address(parts, query), { seconds: WORK_SECONDS });

/** `bearer` is a token to try in place of the one that is kept. */
export const post = (parts, body, bearer) =>
  request(address(parts), {
    seconds: WORK_SECONDS,
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    bearer,
  });

/** Saves a reply as a file. A plain link could not carry the token. */
export async function download(parts, query, name) {
  const file = await request(address(parts, query), { seconds: WORK_SECONDS, read: "blob" });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), WORK_SECONDS * 1000);
}
