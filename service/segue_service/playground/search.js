// Finding items in the catalog.

import { call, label, latest } from "./api.js";
import { byId, element, redraw } from "./dom.js";
import { addToHistory } from "./history.js";

const SHOWN = 6;

export function itemButton(id, name, ...details) {
  const button = element(
    "button",
    { name, onclick: () => addToHistory(id) },
    label(id),
    ...details,
  );
  return element("li", {}, button);
}

const search = latest(async (isLatest) => {
  const q = byId("search").value;
  let found = [];
  let message;
  try {
    // More than are shown, as the filters take their suggestions from these.
    found = (await call(`items?${new URLSearchParams({ q, limit: 100 })}`)).items;
    message = found.length
      ? "Most popular first. Click one to add it."
      : "No item has these words.";
  } catch (error) {
    message = error.message;
  }
  if (!isLatest()) return;
  const buttons = found
    .slice(0, SHOWN)
    .map((item, row) => itemButton(item.item_id, `found ${row}`));
  redraw(byId("found"), ...buttons);
  byId("search-note").textContent = message;
});

export async function startSearch() {
  byId("search").oninput = search;
  await search();
}
