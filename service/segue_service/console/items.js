// An item as a row of a list.

import { partOf, title } from "./catalog.js";
import { element, named, note } from "./dom.js";

export const label = (id) => element("span", { className: "title" }, title(id));

/**
 * `place` tells the row from the same item's in another list. `onclick` and each of `actions`,
 * which are by their buttons' words, are given the ID. `figure` stands in place of the price.
 */
export function itemRow(id, { place, remark, figure = price(id), onclick, actions = {} } = {}) {
  const key = `${place} ${id}`;
  const quiet = (part) => part && element("span", { className: "quiet" }, part);
  const parts = [
    picture(id),
    element("span", { className: "grow" }, label(id), quiet(remark)),
    quiet(figure),
  ];
  const clickable = { name: key, title: "Add to the history", onclick: () => onclick(id) };
  const main = element(
    onclick ? "button" : "div",
    { className: "item", ...(onclick && clickable) },
    ...parts,
  );
  const buttons = Object.entries(actions).map(([action, act]) => {
    const own = { className: "small", ...named(action, title(id), key), onclick: () => act(id) };
    return element("button", own, action);
  });
  return element(
    "li",
    {},
    main,
    buttons.length && element("span", { className: "actions" }, ...buttons),
  );
}

export const ranking = (rows, ifEmpty = "No item passes the rules.") =>
  rows.length ? element("ol", { className: "items" }, ...rows) : note(ifEmpty);

function price(id) {
  const value = partOf(id, "price") ?? "";
  return typeof value === "number" ? value.toFixed(2) : String(value);
}

function picture(id) {
  const [src] = [partOf(id, "picture")].flat();
  if (!/^(https?:\/\/|data:image\/)/i.test(src)) return null;
  return element("img", { loading: "lazy", alt: "", src });
}
