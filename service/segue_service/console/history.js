// Who a list is for: the history with each event's age, the cart, the time and the context.

import { catalog, recommend, title } from "./catalog.js";
import { byId, element, labelled, named, options, redraw, setUnlessTyping } from "./dom.js";
import { label } from "./items.js";
import { UNITS, change, seconds, state } from "./state.js";

const MADE_UP_DAYS = [30, 12, 3, 1, 0];

/** Each event's row. Rows are kept between draws, so that an edit closes no open menu. */
const rows = new WeakMap();
let rowsMade = 0;
let drawnContext;

const setHistory = (events) =>
  change({ history: events.toSorted((a, b) => seconds(b) - seconds(a)) });

/** A likely history: a popular item, and then what others turned to after it. */
export async function madeUpHistory() {
  const ids = [];
  for (const _ of MADE_UP_DAYS) {
    const source = ids.length ? { model: "followers", k: 4 } : { model: "popular", k: 40 };
    const { items } = await recommend({ ...source, history: ids, exclude_seen: true });
    if (items.length) ids.push(items[Math.floor(Math.random() * items.length)].item_id);
  }
  return ids.map((id, row) => ({ id, amount: MADE_UP_DAYS[row], unit: "days" }));
}

/**
 * Events of one time are one basket, whose order counts for nothing. So the event at `row` is made
 * a minute older than the next one if need be, and those before it make way in turn.
 */
function makeOlder(events, row) {
  for (; row >= 0 && seconds(events[row]) <= seconds(events[row + 1]); row--) {
    const amount = Math.floor(seconds(events[row + 1]) / UNITS.minutes) + 1;
    Object.assign(events[row], { amount, unit: "minutes" });
  }
  return events;
}

export function addToHistory(id) {
  const events = [...state.history, { id, amount: 0, unit: "minutes" }];
  setHistory(makeOlder(events, events.length - 2));
}

export const addToCart = (id) => change({ cart: [...new Set([...state.cart, id])] });

/** Two events trade places, and each takes the other's time. */
function move(event, by) {
  const row = state.history.indexOf(event);
  const other = state.history[row + by];
  if (!other) return;
  [event.amount, other.amount] = [other.amount, event.amount];
  [event.unit, other.unit] = [other.unit, event.unit];
  const events = state.history.with(row, other).with(row + by, event);
  setHistory(makeOlder(events, Math.min(row, row + by)));
}

function newRow(event) {
  const key = ++rowsMade;
  const control = (action) => named(action, title(event.id), key);
  const edit = (fields) => {
    Object.assign(event, fields);
    setHistory(state.history);
  };
  const button = (action, sign, onclick) =>
    element("button", { ...control(action), onclick }, sign);
  const age = element("input", {
    type: "number",
    min: 0,
    step: "any",
    required: true,
    ...control("Age"),
  });
  const unit = element("select", control("Unit"), ...options(Object.keys(UNITS)));
  age.onchange = () => age.reportValidity() && edit({ amount: age.valueAsNumber });
  unit.onchange = () => edit({ unit: unit.value });
  const controls = element(
    "div",
    { className: "row" },
    age,
    unit,
    element("span", { className: "quiet" }, "ago"),
    button("Earlier", "↑", () => move(event, -1)),
    button("Later", "↓", () => move(event, 1)),
    button("Remove", "×", () => setHistory(state.history.filter((other) => other !== event))),
  );
  return { item: element("li", {}, label(event.id), controls), age, unit, title: title(event.id) };
}

function drawEvent(event) {
  if (rows.get(event)?.title !== title(event.id)) rows.set(event, newRow(event));
  const { item, age, unit } = rows.get(event);
  setUnlessTyping(age, event.amount);
  unit.value = event.unit;
  return item;
}

function drawCartItem(id) {
  const onclick = () => change({ cart: state.cart.filter((other) => other !== id) });
  const remove = element(
    "button",
    { ...named("Take out of the cart", title(id), id), onclick },
    "×",
  );
  return element(
    "li",
    { className: "row" },
    element("span", { className: "grow" }, label(id)),
    remove,
  );
}

function contextField(column) {
  const values = element(
    "datalist",
    { id: `context-${++rowsMade}` },
    ...options(catalog.context[column]),
  );
  const input = element("input", {
    name: column,
    maxLength: 64,
    placeholder: "any",
    autocomplete: "off",
  });
  input.setAttribute("list", values.id);
  input.onchange = () => {
    const entries = Object.entries({ ...state.context, [column]: input.value.trim() });
    change({ context: Object.fromEntries(entries.filter(([, value]) => value)) });
  };
  return element("div", {}, labelled(column, input), values);
}

function drawContext() {
  if (drawnContext !== catalog.context) {
    redraw(byId("context"), ...Object.keys((drawnContext = catalog.context)).map(contextField));
  }
  const given = new Map(Object.entries(state.context));
  for (const input of byId("context").querySelectorAll("input")) {
    setUnlessTyping(input, given.get(input.name) ?? "");
  }
  const isNew = ([column, value]) => !catalog.context[column]?.includes(value);
  const unmet = [...given].filter(isNew).map(([column, value]) => `${column} “${value}”`);
  byId("context-note").textContent = unmet.length
    ? `No event so far has ${unmet.join(" or ")}, so that counts as no value.`
    : "";
}

export function drawHistory() {
  const { history, cart, at } = state;
  redraw(byId("history"), ...history.map(drawEvent));
  byId("history-note").textContent = history.length
    ? "Oldest first."
    : "Empty. Click items in the catalog, or make one up.";
  redraw(byId("cart"), ...cart.map(drawCartItem));
  byId("cart-note").textContent = cart.length
    ? ""
    : "The cart is empty. Put an item in it to ask for the rest of the basket.";
  setUnlessTyping(byId("at"), at.amount ?? "");
  byId("at-unit").value = at.unit;
  drawContext();
}

export function startHistory(showFailure) {
  const [at, unit] = [byId("at"), byId("at-unit")];
  unit.append(...options(Object.keys(UNITS)));
  at.onchange = unit.onchange = () =>
    at.reportValidity() &&
    change({ at: { amount: at.value ? at.valueAsNumber : null, unit: unit.value } });
  byId("make-up").onclick = () => madeUpHistory().then(setHistory, showFailure);
  byId("clear").onclick = () => setHistory([]);
}
