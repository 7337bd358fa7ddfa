// What the user has chosen on the Try page. It lives in the URL's fragment, so that a reload or a
// shared link gives the same page. The key is no part of it.

import { asFilter, fieldsOf, inWords, rulesOf } from "./rules.js";

export const UNITS = { minutes: 60, hours: 3_600, days: 86_400 };
export const DEFAULTS = { k: 8 };

const blank = () => ({
  now: Math.floor(Date.now() / 1000), // Ages and `at` count from this moment.
  history: [], // { id, amount, unit }, oldest first
  cart: [], // IDs
  at: { amount: null, unit: "days" },
  context: {},
  slot: "",
  rules: {}, // The request's other fields, as the service takes them.
  modes: {}, // by model
  rows: [], // of a page
});

export const state = blank();
export const changes = new EventTarget();

export function change(fields) {
  Object.assign(state, fields);
  const unchanged = { ...blank(), now: null };
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(unchanged[name]);
  const saved = Object.fromEntries(Object.entries(state).filter(differs));
  history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(saved))}`);
  changes.dispatchEvent(new Event("change"));
}

/** Read the state from the URL. False if that is damaged, and the page then starts empty. */
export function restore() {
  try {
    const link = JSON.parse(decodeURIComponent(location.hash.slice(1)) || "{}");
    const saved = { ...blank(), rules: rulesOfOlderLink(link), ...link };
    for (const name of Object.keys(state)) state[name] = saved[name];
    if (isWellFormed(state)) return true;
  } catch {
    // Not JSON, or a list is not a list.
  }
  Object.assign(state, blank());
  return false;
}

/** A link of Segue 0.2 holds its rules in lists of their own. */
function rulesOfOlderLink({ filters = [], boosts = [], quotas = [], pins = [], seen, model }) {
  const settings = { model: model || null, exclude_seen: seen ? seen === "exclude" : null };
  return fieldsOf([
    ...rulesOf({ ...settings, only_seen: seen === "only" || null }),
    ...filters.map((condition) => ({ field: "filter", ...condition })),
    ...boosts.map((own) => ({
      field: "boost",
      value: { filter: asFilter([own]), factor: own.factor },
    })),
    ...quotas.map(({ column, most }) => ({ field: "max_per", column, value: most })),
    ...pins.map(({ id, position }) => ({ field: "pin", value: { item_id: id, position } })),
  ]);
}

function isWellFormed({ now, history, cart, at, context, slot, rules, modes, rows }) {
  const texts = [slot, ...cart, ...history.map(({ id }) => id), ...Object.values(context)];
  return (
    [history, cart, rows].every(Array.isArray) &&
    [now, ...history.map(({ amount }) => amount)].every(Number.isFinite) &&
    texts.every((text) => typeof text === "string") &&
    [at, ...history].every(({ unit }) => Object.hasOwn(UNITS, unit)) &&
    [rules, modes, ...rows].every((part) => part.constructor === Object) &&
    [rules, ...rows].flatMap(rulesOf).every(inWords)
  );
}

export const seconds = ({ amount, unit }) => Math.round(amount * UNITS[unit]);

/** The request's fields that say who the list is for. */
export function userFields({ now, history, cart, at, context } = state) {
  return {
    history: history.map((event) => ({ item_id: event.id, timestamp: now - seconds(event) })),
    ...(cart.length && { cart }),
    ...(at.amount !== null && { at: now + seconds(at) }),
    ...(Object.keys(context).length && { context }),
  };
}

/** Its other fields. What is not chosen is left to the slot. */
export const listFields = () => ({
  ...(state.slot ? { slot: state.slot } : DEFAULTS),
  ...state.rules,
});
