// The form that adds a filter, a boost or a limit on one of the catalog's columns.

import { catalog } from "./catalog.js";
import { element, options, redraw } from "./dom.js";
import { TESTS, asFilter } from "./rules.js";

const KINDS = {
  filter: "Keep only",
  boost: "Boost",
  column: "Weigh by",
  max_per: "Limit for each",
};
const FIELDS = {
  filter: ["test", "value"],
  boost: ["test", "value", "factor"],
  column: ["power"],
  max_per: ["most"],
};
const TESTS_OF = {
  number: ["lte", "gte", "in", "not_in"].map((test) => [test, TESTS[test]]),
  date: [
    ["gte", "is on or after"],
    ["lt", "is before"],
  ],
};
const TEXT_TESTS = ["in", "not_in"].map((test) => [test, TESTS[test]]);

let formsMade = 0;

/** The column's value that the text means, whatever its case. */
function readValue({ kind, values }, text) {
  if (kind === "number") return Number(text);
  const spelled = (fold) => values.find((value) => fold(String(value)) === fold(text));
  return spelled(String) ?? spelled((word) => word.toLowerCase()) ?? text;
}

/** Calls `onAdd(rule)`. Its `draw` offers the live version's columns. */
export function ruleForm(onAdd) {
  const input = (name, properties) =>
    element("input", { ariaLabel: name, placeholder: name, required: true, ...properties });
  const kind = element("select", { ariaLabel: "Kind of rule" }, ...options(Object.entries(KINDS)));
  const column = element("select", { ariaLabel: "Column", required: true });
  const suggestions = element("datalist", { id: `rule-values-${++formsMade}` });
  const fields = {
    test: element("select", { ariaLabel: "Test" }),
    value: input("Value", { step: "any", autocomplete: "off" }),
    factor: input("Times as likely", { type: "number", min: 0.001, step: "any" }),
    power: input("Power", { type: "number", min: -10, max: 10, step: "any", required: false }),
    most: input("Most items", { type: "number", min: 1 }),
  };
  fields.value.setAttribute("list", suggestions.id);
  fields.power.placeholder = "Power: 1";
  const parts = [
    kind,
    column,
    ...Object.values(fields),
    suggestions,
    element("button", {}, "Add rule"),
  ];
  const form = element("form", { className: "rule-form" }, ...parts);
  let drawnFrom;

  function drawFields() {
    const suits = (name) => kind.value !== "column" || catalog.columns[name].kind === "number";
    redraw(column, ...options(Object.keys(catalog.columns).filter(suits), column.value));
    const { kind: holds, values = [] } = catalog.columns[column.value] ?? {};
    redraw(fields.test, ...options(TESTS_OF[holds] ?? TEXT_TESTS, fields.test.value));
    fields.value.type = holds in TESTS_OF ? holds : "text";
    redraw(suggestions, ...options(values.map(String).sort()));
    for (const [name, field] of Object.entries(fields)) {
      field.hidden = field.disabled = !FIELDS[kind.value].includes(name);
    }
  }

  function read() {
    const number = (name) => fields[name].valueAsNumber;
    if (kind.value === "max_per")
      return { field: "max_per", column: column.value, value: number("most") };
    if (kind.value === "column") {
      return {
        field: "boost",
        value: { column: column.value, power: fields.power.value ? number("power") : 1 },
      };
    }
    const value = readValue(catalog.columns[column.value], fields.value.value.trim());
    const condition = { column: column.value, test: fields.test.value, value };
    if (kind.value === "filter") return { field: "filter", ...condition };
    return { field: "boost", value: { filter: asFilter([condition]), factor: number("factor") } };
  }

  kind.onchange = column.onchange = drawFields;
  form.onsubmit = (submit) => {
    submit.preventDefault();
    onAdd(read());
    fields.value.value = "";
  };
  return {
    form,
    draw() {
      if (drawnFrom === catalog.columns) return;
      drawnFrom = catalog.columns;
      form.hidden = !Object.keys(catalog.columns).length;
      drawFields();
    },
  };
}
