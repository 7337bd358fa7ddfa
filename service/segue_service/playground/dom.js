// Building the page. Text always goes in as text, so an item's title is never read as markup.

export const byId = (id) => document.getElementById(id);

/** An element with these properties, as in `className` or `onclick`, and children. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Replace the children. Keyboard focus stays on the control that has the same `name`. */
export function redraw(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.replaceChildren(...children.filter(Boolean));
  if (focused) [...parent.querySelectorAll("[name]")].find((c) => c.name === focused)?.focus();
}

export const note = (text) => element("p", { className: "quiet" }, text);

export function select(choices, chosen, properties) {
  const options = choices.map((choice) => new Option(choice, choice, false, choice === chosen));
  return element("select", properties, ...options);
}

export function bar(share, kind = "") {
  const filled = element("span", { className: kind });
  filled.style.width = `${100 * share}%`;
  return element("span", { className: "bar" }, filled);
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("table", {}, element("thead", {}, row("th", headings)), body);
}

export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const count = (number) => number.toLocaleString("en");
