// Requests to the service. Addresses are relative, so a proxy may serve it under any prefix.

const TOKEN = "robustcast-token";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// The token lasts as long as the tab, and is no cookie: no other page can make the browser send it.
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
};

export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const search = given.length ? `?${new URLSearchParams(given)}` : "";
  return parts.map(encodeURIComponent).join("/") + search;
}

async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The service does not answer. Check that it is running.");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  const fallback = `The service answered with status ${response.status}. Its log says why.`;
  throw new ApiError(response.status, problem.detail ?? fallback);
}

export const get = (parts, query) => request(address(parts, query));

export const post = (parts, body) =>
  request(address(parts), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
