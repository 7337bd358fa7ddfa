// What the console has learned of the live version: its columns, and the items met so far.

import { call, service, slotPath } from "./api.js";
import { byId } from "./dom.js";
import { counted } from "./wording.js";

const MOST_IDS = 20; // In one URL, which a proxy may limit to 8 kB.
const PREVIEW = { "X-Segue-Preview": "1" };

const items = new Map();

/** `columns` has each one's `kind` and commonest `values`. `context` has each column's values. */
export const catalog = { columns: {}, context: {} };

/** The version can change at any time. `withValues` reads the columns and their values again. */
export async function loadModel({ withValues = false } = {}) {
  const model = await call("model");
  const edition = (own) => JSON.stringify([own?.version, own?.columns]);
  const isOther = edition(model) !== edition(service.model);
  if (isOther || withValues) Object.assign(catalog, await call("console/columns"));
  if (isOther) items.clear();
  service.model = model;
  byId("live").textContent = `Version ${model.version} · ${counted(model.data.items, "item")}`;
}

/** The catalog's columns that are shown with an item. Each may be missing. */
function shownColumns() {
  const { columns, title_column } = service.model;
  const named = (...patterns) =>
    patterns.map((pattern) => columns.find((name) => pattern.test(name))).find(Boolean);
  return {
    title: title_column,
    price: named(/^price$/i, /price/i),
    picture: named(/^(image|img|picture|photo|thumbnail|poster)s?[ _-]?(url|link|src)?s?$/i),
  };
}

/** An item's `title`, `price` or `picture`. */
export const partOf = (id, part) => items.get(id)?.[shownColumns()[part]];
export const title = (id) => String(partOf(id, "title") || id);
export const quoted = (id) => `“${title(id)}”`;

function remember(reply) {
  for (const item of reply.items) items.set(item.item_id, item);
  return reply;
}

const withColumns = (fields) => ({
  ...fields,
  include: [...new Set(Object.values(shownColumns()))].filter(Boolean),
});

/** No user sees the console's lists, so the service leaves them out of its records. */
const preview = (path, body) => call(path, { body, headers: PREVIEW });

export const recommend = async (request) =>
  remember(await preview("recommend", withColumns(request)));

/** The list that a slot would give. Without `slot`, the one in force gives it. */
export async function trySlot(name, { slot, arm, request }) {
  const body = { slot, arm, request: withColumns(request) };
  return remember(await preview(`${slotPath(name)}/try`, body));
}

export async function recommendPage({ rows, ...user }) {
  const reply = await preview("recommend/page", { ...user, rows: rows.map(withColumns) });
  return reply.rows.map(remember);
}

export const findItems = async (query) =>
  remember(await call(`items?${new URLSearchParams(query)}`)).items;

/** Fetch the columns of items that the page knows only by ID, whether they are available or not. */
export async function fetchItems(ids) {
  const missing = [...new Set(ids)].filter((id) => id && !items.has(id));
  while (missing.length) await findItems(missing.splice(0, MOST_IDS).map((id) => ["id", id]));
}
