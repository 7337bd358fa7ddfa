// The history being edited: oldest first, each event with its age.

import { label, recommend, title } from "./api.js";
import { byId, element, redraw, select } from "./dom.js";

const UNITS = { minutes: 60, hours: 3_600, days: 86_400 };
const MADE_UP_DAYS = [30, 12, 3, 1, 0];
const OLDEST = 3_650;
const now = Math.floor(Date.now() / 1000);

let events = [];
let onChange;
let lastKey = 0;

const seconds = (event) => Math.round(event.age * UNITS[event.unit]);
const newEvent = (id, days) => ({ id, age: days, unit: "days", key: ++lastKey });

export const asSent = () => events.map((e) => ({ item_id: e.id, timestamp: now - seconds(e) }));

/** Each event's item and age in words, with a run of one item as its last event, as models read. */
export function asRead() {
  const ends = events.filter((event, row) => event.id !== events[row + 1]?.id);
  const words = ({ age, unit }) => `${age} ${age === 1 ? unit.slice(0, -1) : unit} ago`;
  return ends.map((event) => ({ id: event.id, when: event.age ? words(event) : "now" }));
}

export function addToHistory(id) {
  // The new event is now, so whatever was now becomes the day before.
  if (events.at(-1)?.age === 0) {
    for (const event of events) event.age += UNITS.days / UNITS[event.unit];
  }
  change([...events, newEvent(id, 0)]);
}

async function makeUp() {
  const ids = [];
  for (const _ of MADE_UP_DAYS) {
    const source = ids.length ? { model: "followers", k: 4 } : { model: "popular", k: 40 };
    const { items } = await recommend({ ...source, history: ids, exclude_seen: true });
    if (items.length) ids.push(items[Math.floor(Math.random() * items.length)].item_id);
  }
  change(ids.map((id, row) => newEvent(id, MADE_UP_DAYS[row])));
}

/** Two events trade places, and each takes the other's time. */
function move(row, by) {
  const [event, other] = [events[row], events[row + by]];
  if (!other) return;
  events[row] = { ...other, age: event.age, unit: event.unit };
  events[row + by] = { ...event, age: other.age, unit: other.unit };
  change(events);
}

function change(changed) {
  events = changed.toSorted((a, b) => seconds(b) - seconds(a));
  // Later, so that a Tab which ended an edit has first moved the focus that `redraw` keeps.
  setTimeout(draw);
  onChange();
}

function draw() {
  redraw(byId("history"), ...events.map(drawEvent));
  byId("history-note").textContent = events.length
    ? "Oldest first."
    : "Empty. Click items in the catalog, or make one up.";
}

function drawEvent(event, row) {
  const named = (action) => ({
    name: `${action} ${event.key}`,
    ariaLabel: `${action}: ${title(event.id)}`,
  });
  const edit = (fields) => change(events.with(row, { ...event, ...fields }));
  const button = (action, sign, onclick) => element("button", { ...named(action), onclick }, sign);
  const age = element("input", { type: "number", min: 0, step: "any", ...named("Age") });
  age.value = event.age;
  age.onchange = () => edit({ age: Math.min(Math.max(age.valueAsNumber || 0, 0), OLDEST) });
  const unit = select(Object.keys(UNITS), event.unit, named("Unit"));
  unit.onchange = () => edit({ unit: unit.value });
  const controls = element(
    "div",
    { className: "row" },
    age,
    unit,
    element("span", { className: "quiet grow" }, "ago"),
    button("Earlier", "↑", () => move(row, -1)),
    button("Later", "↓", () => move(row, 1)),
    button("Remove", "×", () => {
      change(events.toSpliced(row, 1));
      byId("make-up").focus({ preventScroll: true });
    }),
  );
  return element("li", {}, label(event.id), controls);
}

export function startHistory(changed, showFailure) {
  onChange = changed;
  byId("make-up").onclick = () => makeUp().catch(showFailure);
  byId("clear").onclick = () => change([]);
  draw();
}
