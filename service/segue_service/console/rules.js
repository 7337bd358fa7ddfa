// A request's or a slot's fields as a flat list of rules, which can be worded, added and compared.
// A rule is { field, value }. A limit also has a `column`, and a filter a `column` and a `test`.

import { quoted } from "./catalog.js";
import { asDate, count, modelName, moment } from "./wording.js";

export const TESTS = {
  in: "is",
  not_in: "is not",
  lte: "is at most",
  gte: "is at least",
  lt: "is under",
  gt: "is over",
};
const LISTS = ["boost", "pin", "exclude"];
const MOST_NAMED = 3;

const isSet = (test) => test === "in" || test === "not_in";
const given = (object) => Object.entries(object).filter(([, value]) => value !== null);

/** The same for equal rules, whatever the order of their fields. */
export const keyOf = (rule) =>
  JSON.stringify(rule, (_, part) =>
    part?.constructor === Object ? given(part).sort(([a], [b]) => (a < b ? -1 : 1)) : part,
  );

function conditionsOf(filter) {
  return Object.entries(filter).flatMap(([column, condition]) => {
    const tests = condition?.constructor === Object ? given(condition) : [["in", condition]];
    // An empty `in` passes no item, so it must not vanish.
    const each = (value) => (value.length === 0 ? [value] : [value].flat());
    return tests.flatMap(([test, values]) =>
      each(values).map((value) => ({ column, test, value })),
    );
  });
}

export function asFilter(conditions) {
  const filter = new Map();
  for (const { column, test, value } of conditions) {
    const condition = filter.get(column) ?? {};
    condition[test] = isSet(test) ? (condition[test] ?? []).concat(value) : value;
    filter.set(column, condition);
  }
  return Object.fromEntries(filter);
}

export function rulesOf(fields) {
  return given(fields ?? {}).flatMap(([field, value]) => {
    if (field === "filter") return conditionsOf(value).map((own) => ({ field, ...own }));
    if (field === "max_per")
      return given(value).map(([column, n]) => ({ field, column, value: n }));
    return (LISTS.includes(field) ? value : [value]).map((own) => ({ field, value: own }));
  });
}

export function fieldsOf(rules) {
  const joined = Object.entries(Object.groupBy(rules, ({ field }) => field)).map(([field, own]) => {
    if (field === "filter") return [field, asFilter(own)];
    if (field === "max_per")
      return [field, Object.fromEntries(own.map((r) => [r.column, r.value]))];
    return [field, LISTS.includes(field) ? own.map(({ value }) => value) : own[0].value];
  });
  return Object.fromEntries(joined);
}

/** A new rule replaces one about the same thing, such as an item's pin or a column's bound. */
function subjectOf({ field, column, test, value }) {
  if (field === "pin") return keyOf([field, value.item_id, value.from, value.until]);
  if (field === "boost") return keyOf([field, { ...value, factor: null, power: null }]);
  return keyOf([field, column, test, (field === "exclude" || isSet(test)) && value]);
}

export function edited(fields, { remove = [], add = [] }) {
  const [gone, subjects] = [new Set(remove.map(keyOf)), new Set(add.map(subjectOf))];
  const stays = (rule) => !gone.has(keyOf(rule)) && !subjects.has(subjectOf(rule));
  return fieldsOf([...rulesOf(fields).filter(stays), ...add]);
}

/** The edit that turns `before` into `after`. */
export function difference(before, after) {
  const lacking = (rules, others) => {
    const keys = new Set(others.map(keyOf));
    return rules.filter((rule) => !keys.has(keyOf(rule)));
  };
  const [was, now] = [rulesOf(before), rulesOf(after)];
  return { remove: lacking(was, now), add: lacking(now, was) };
}

/** Whether two pins or boosts ever apply at the same time. */
export function overlap(first, second) {
  const startsBefore = (a, b) => !a.from || !b.until || asDate(a.from) < asDate(b.until);
  return startsBefore(first, second) && startsBefore(second, first);
}

/** The items that `inWords` names. */
export const itemsOf = (fields) =>
  rulesOf(fields).flatMap(({ field, value }) => {
    if (field === "boost") return value.items?.slice(0, MOST_NAMED) ?? [];
    return field === "pin" ? value.item_id : field === "exclude" ? value : [];
  });

function conditionInWords({ column, test, value }) {
  const isDate = !isSet(test) && typeof value === "string";
  if (!isDate) return `${column} ${TESTS[test]} ${value}`;
  return `${column} is ${test.startsWith("l") ? "before" : "after"} ${value.replace(/T00:00:00.*/, "")}`;
}

function boostInWords({ column, power, factor, items, filter }) {
  if (column) return `Weigh by ${column}${(power ?? 1) === 1 ? "" : ` to the power ${power}`}`;
  const more = items?.length > MOST_NAMED ? ` and ${count(items.length - MOST_NAMED)} more` : "";
  const which = items
    ? items.slice(0, MOST_NAMED).map(quoted).join(", ") + more
    : `where ${conditionsOf(filter).map(conditionInWords).join(" and ")}`;
  return `${factor < 1 ? "Bury" : "Boost"} ${which}, ${factor}×`;
}

const periodInWords = ({ from, until }) =>
  `${from ? `, from ${moment(from)}` : ""}${until ? `, until ${moment(until)}` : ""}`;

const WORDS = {
  filter: (_, rule) => `Only where ${conditionInWords(rule)}`,
  max_per: (most, { column }) => `At most ${most} for each ${column}`,
  boost: (boost) => boostInWords(boost) + periodInWords(boost),
  pin: (pin) => `Pin ${quoted(pin.item_id)} at ${pin.position}${periodInWords(pin)}`,
  exclude: (id) => `Hide ${quoted(id)}`,
  k: (k) => `Length ${k}`,
  model: (model) => `Model ${modelName(model)}`,
  diversity: (diversity) => `Diversity ${diversity}`,
  experiment: ({ name, arms }) => `Experiment “${name}”: ${Object.keys(arms).join(", ")}`,
};

export const inWords = (rule) =>
  WORDS[rule.field]?.(rule.value, rule) ?? `${rule.field} = ${JSON.stringify(rule.value)}`;
