// The rules of the request: filters on the item file's columns, and `exclude_seen`.

import { items, service } from "./api.js";
import { byId, element, redraw } from "./dom.js";

const TESTS = { in: "is", not_in: "is not", lte: "at most", gte: "at least" };

let filters = [];
let onChange;

export function rules() {
  const filter = new Map();
  for (const { column, test, value } of filters) {
    const condition = filter.get(column) ?? {};
    condition[test] = test.endsWith("in") ? [...(condition[test] ?? []), value] : value;
    filter.set(column, condition);
  }
  const exclude_seen = byId("exclude-seen").checked;
  return { exclude_seen, ...(filter.size && { filter: Object.fromEntries(filter) }) };
}

function valuesMet() {
  const column = byId("filter-column").value;
  return [...new Set([...items.values()].flatMap((item) => item[column] ?? []))];
}

function offerTests() {
  const values = valuesMet();
  const isNumber = typeof values[0] === "number";
  const tests = isNumber ? ["lte", "gte", "in", "not_in"] : ["in", "not_in"];
  redraw(byId("filter-test"), ...tests.map((test) => new Option(TESTS[test], test)));
  redraw(
    byId("filter-values"),
    ...(isNumber ? [] : values.slice(0, 200).map((v) => new Option(v))),
  );
  byId("filter-value").type = isNumber ? "number" : "text";
}

function add(submit) {
  submit.preventDefault();
  const [column, test, text] = ["column", "test", "value"].map((id) => byId(`filter-${id}`).value);
  const read = { number: Number, boolean: (word) => word === "true" }[typeof valuesMet()[0]];
  // A new bound takes the place of the old one.
  const kept = filters.filter((f) => test.endsWith("in") || f.column !== column || f.test !== test);
  byId("filter-value").value = "";
  change([...kept, { column, test, value: read ? read(text.trim()) : text.trim() }]);
}

function change(changed) {
  filters = changed;
  const chips = filters.map(({ column, test, value }, row) => {
    const words = `${column} ${TESTS[test]} ${value}`;
    const onclick = () => change(filters.toSpliced(row, 1));
    const properties = { name: `filter ${row}`, ariaLabel: `Remove filter: ${words}`, onclick };
    return element("li", {}, element("button", properties, `${words} ×`));
  });
  redraw(byId("filters"), ...chips);
  onChange();
}

export function startFilters(changed) {
  onChange = changed;
  const { columns, title_column, exclude_seen } = service.model;
  const offered = columns.filter((name) => name !== "item_id" && name !== title_column);
  redraw(byId("filter-column"), ...offered.map((name) => new Option(name, name)));
  Object.assign(byId("filter-form"), { hidden: !offered.length, onsubmit: add });
  Object.assign(byId("exclude-seen"), { checked: exclude_seen, onchange: changed });
  byId("filter-column").onchange = offerTests;
  offerTests();
}
