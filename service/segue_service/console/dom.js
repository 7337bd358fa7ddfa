// Building the page. Text always goes in as text, so an item's title is never read as markup.

import { percent } from "./wording.js";

export const byId = (id) => document.getElementById(id);

/** An element with these properties, as in `className` or `onclick`, and children. */
export function element(kind, properties = {}, ...children) {
  const made = Object.assign(document.createElement(kind), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/**
 * Replace the children. Keyboard focus stays on the control that has the same `name`. If that is
 * gone it moves to the section, where another Enter does nothing.
 */
export function redraw(parent, ...children) {
  const [before, after] = [[...parent.childNodes], children.filter(Boolean)];
  if (before.length === after.length && before.every((child, n) => child === after[n])) return;
  const focused = parent.contains(document.activeElement) && document.activeElement;
  parent.replaceChildren(...after);
  if (!focused) return;
  const same = [...parent.querySelectorAll("[name]")].find(({ name }) => name === focused.name);
  (same ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

let released = Promise.resolve();

addEventListener("pointerdown", ({ target, button }) => {
  // An open menu can swallow the release.
  if (button || target.closest("select")) return;
  released = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel", "contextmenu", "keydown"]) {
      addEventListener(type, resolve, { once: true });
    }
  });
});

/**
 * Wait until a click or a Tab in progress is over. Pressing on a button ends the edit of a field,
 * and a redraw at that moment would take the button from under the pointer.
 */
export async function afterGesture() {
  for (let awaited; awaited !== released;) {
    await (awaited = released);
    await new Promise((resolve) => setTimeout(resolve));
  }
}

/** Properties that name a control for `redraw`, and for screen readers. */
export const named = (action, subject, key = subject) => ({
  name: `${action} ${key}`,
  ariaLabel: `${action}: ${subject}`,
});

export const note = (text) => element("p", { className: "quiet" }, text);
export const warning = (text) => element("p", { className: "warning" }, text);
export const tag = (text, tone = "") => element("span", { className: `tag ${tone}` }, text);
export const card = (heading, ...parts) =>
  element(
    "section",
    { className: "card", ariaLabel: heading },
    element("h2", {}, heading),
    ...parts,
  );
export const details = (summary, ...parts) =>
  element("details", {}, element("summary", {}, summary), ...parts);

/** A field with its label before it. */
export const labelled = (words, field) =>
  element("label", { className: "row" }, element("span", {}, words), field);

export function setUnlessTyping(input, value) {
  if (input !== document.activeElement) input.value = value;
}

/** Each choice is a value, or a value and its label. */
export function options(choices, chosen) {
  const pairs = choices.map((choice) => [choice].flat());
  return pairs.map(([value, label = value]) => new Option(label, value, false, value === chosen));
}

/** A bar that is filled to `share`, with its figure beside it. */
export function measure(share, figure = percent(share)) {
  const filled = element("span");
  filled.style.width = `${100 * share}%`;
  const bar = element("span", { className: "bar" }, filled);
  return element("span", { className: "measure" }, bar, figure);
}

export function table(headings, rows) {
  const row = (kind, cells) => element("tr", {}, ...cells.map((cell) => element(kind, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}
