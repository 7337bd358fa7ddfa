// Finding items in the catalog.

import { latest, service } from "./api.js";
import { findItems } from "./catalog.js";
import { afterGesture, element, redraw } from "./dom.js";
import { itemRow } from "./items.js";

const PAGE = 10;
const MOST = 100; // The limit of `GET /items`.

/** Fills `parent`. `row` are `itemRow`'s options. Returns a function to call with each update. */
export function catalogSearch(parent, row, hint = "") {
  const input = element("input", {
    type: "search",
    ariaLabel: "Search the catalog",
    maxLength: 256,
  });
  const list = element("ul", { className: "items found" });
  const status = element("p", { className: "quiet", role: "status" });
  input.placeholder = "Search by title or ID";
  parent.append(input, list, status);
  let searchedVersion;

  function draw(found, shown) {
    const rows = found
      .slice(0, shown)
      .map((item) => itemRow(item.item_id, { place: "found", ...row }));
    const more = element("button", { name: "more", className: "grow" }, "Show more");
    more.onclick = () => draw(found, shown + 2 * PAGE);
    redraw(list, ...rows, found.length > shown && element("li", {}, more));
  }

  const search = latest(async (isLatest) => {
    let found = [];
    let message;
    try {
      found = await findItems({ q: input.value, limit: MOST });
      searchedVersion = service.model.version;
      const size = found.length < MOST ? `${found.length} found` : `The first ${MOST}`;
      message = found.length ? `${size}, most popular first. ${hint}` : "No item has these words.";
    } catch (error) {
      message = error.message;
    }
    await afterGesture();
    if (!isLatest()) return;
    draw(found, PAGE);
    list.scrollTop = 0;
    status.textContent = message;
  });
  input.oninput = () => search();
  return () => searchedVersion === service.model.version || search();
}
