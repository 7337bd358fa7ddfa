// The Now page: what the service is showing, and whether its lists are in good health.

import { call } from "./api.js";
import { byId, card, element, measure, note, tag } from "./dom.js";
import { ranking } from "./items.js";
import { poll } from "./polling.js";
import { amount, count, counted, duration, moment, percent } from "./wording.js";

const ITEMS = 12;
const LATE_FEED_SECONDS = 10;
const QUALITY = {
  short: "Shorter than asked for",
  empty: "Empty",
  fallback: "Fell back on popular items",
  unknown_items: "Had unknown items",
};

function tile(name, figure, words, tone = "") {
  const parts = [element("h2", {}, name), element("b", {}, figure), note(words)];
  return element("section", { className: `card tile ${tone}`, ariaLabel: name }, ...parts);
}

function lagTile({ feed_lag_seconds: lag, live, workers }) {
  const isLate = lag > LATE_FEED_SECONDS;
  const slowest = workers.length > 1 ? `The slowest of ${workers.length} workers.` : "";
  const words = isLate
    ? "Too long: new events and edits are not reaching lists."
    : `From ${live ? "an event or edit" : "an edit"} to the lists.`;
  return tile("The feed’s lag", duration(lag), `${words} ${slowest}`, isLate ? "bad" : "");
}

function itemLine({ item_id, title }, figure) {
  const words = element("span", { className: "title grow" }, String(title ?? item_id));
  return element("li", {}, element("div", { className: "item" }, words, figure));
}

const withBars = (items, figure) =>
  items.map((item) => itemLine(item, measure(item.count / items[0].count, figure(item.count))));

function newItemLine(item) {
  const state = item.offered ? tag("offered", "good") : tag("not offered yet", "plain");
  const source = item.listed ? "added by you" : `taken by ${counted(item.users, "user")}`;
  return itemLine(item, element("span", { className: "marks quiet" }, source, state));
}

function draw(now) {
  const { lists, catalog, quality, new_item_count } = now;
  const window = `the last ${duration(now.window_seconds)}`;
  const share = (number) => number / (lists || 1);
  const faults = Object.entries(QUALITY).map(([name, words]) =>
    element(
      "li",
      { className: "item" },
      element("span", { className: "grow" }, words),
      measure(share(quality[name])),
    ),
  );
  return [
    element(
      "div",
      { className: "tiles" },
      tile("Lists shown", count(lists), `In ${window}.`),
      tile(
        "Catalog shown",
        percent(catalog.shown / catalog.items),
        `${count(catalog.shown)} of ${counted(catalog.items, "item")}.`,
      ),
      lagTile(now),
      tile(
        "The bundle’s age",
        duration(Math.max(Date.now() / 1000 - now.version_created, 0)),
        `Made ${moment(now.version_created)}.`,
      ),
    ),
    element(
      "div",
      { className: "columns wide" },
      card(
        "Trending",
        note(
          `Users who took each item. A user counts half as much every ${duration(now.half_life_seconds)}.`,
        ),
        !now.live && note("The service has --no-live, so these stand as they did at training."),
        ranking(withBars(now.trending, amount), "Nothing has been taken lately."),
      ),
      card(
        "Shown most",
        note(`The share of lists that had each item, in ${window}.`),
        ranking(
          withBars(now.shown_most, (own) => percent(share(own))),
          "No list has been shown.",
        ),
      ),
    ),
    element(
      "div",
      { className: "columns wide" },
      card(
        "New items",
        note(
          `${counted(new_item_count, "item")} that the bundle has never met. One that only events name is offered once three users have taken it.`,
        ),
        element("ul", { className: "items" }, ...now.new_items.map(newItemLine)),
      ),
      card(
        "Lists that went wrong",
        note(`As a share of all lists in ${window}.`),
        element("ul", { className: "items" }, ...faults),
      ),
    ),
  ];
}

export const openNow = (show) =>
  poll(byId("now"), show, { ask: () => call(`now?limit=${ITEMS}`), draw, seconds: 2 });
