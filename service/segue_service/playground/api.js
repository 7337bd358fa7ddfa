// Calls to the service, and what the page has learned of the catalog from their replies.

import { element } from "./dom.js";

export const service = { key: "", model: null };

/** Each item met so far, by its ID, with the columns that came with it. */
export const items = new Map();

export async function call(path, body) {
  const headers = service.key ? { "X-API-Key": service.key } : {};
  const sent = body ? { method: "POST", body: JSON.stringify(body) } : {};
  let response, reply;
  try {
    response = await fetch(path, { headers, signal: AbortSignal.timeout(30_000), ...sent });
    reply = await response.json();
  } catch {
    throw new Error("The service did not answer. Check that it is still running.");
  }
  if (!response.ok) throw new Error(reply.error?.message ?? `HTTP ${response.status}`);
  for (const item of reply.items ?? []) {
    items.set(item.item_id, { ...items.get(item.item_id), ...item });
  }
  const milliseconds = response.headers.get("Server-Timing")?.match(/total;dur=([\d.]+)/)?.[1];
  return { ...reply, milliseconds };
}

export function withTitles(request) {
  const column = service.model.title_column;
  return column ? { ...request, include: [column] } : request;
}

export const recommend = (request) => call("recommend", withTitles(request));

export const title = (id) => String(items.get(id)?.[service.model.title_column] || id);

/** An item's title, cut to two lines. Pointing at it shows the rest. */
export const label = (id) => element("span", { className: "title", title: title(id) }, title(id));

export async function fetchTitles(ids) {
  const candidates = ids.filter((id) => !items.has(id));
  if (candidates.length) await recommend({ model: "popular", candidates, k: candidates.length });
}

/** Wraps `task(isLatest, ...)`, which can then tell whether it has been started again since. */
export function latest(task) {
  let started = 0;
  return (...values) => {
    const own = ++started;
    return task(() => own === started, ...values);
  };
}
