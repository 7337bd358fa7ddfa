// Edits the fields that shape a list: a request's on the Try page, and a slot's on the Slots page.

import { service } from "./api.js";
import { quoted } from "./catalog.js";
import { element, labelled, named, options, redraw, setUnlessTyping } from "./dom.js";
import { ruleForm } from "./rule_form.js";
import { edited, inWords, keyOf, overlap, rulesOf } from "./rules.js";
import { asDate, modelName } from "./wording.js";

const ITEM_FACTOR = 3;
const SEEN = {
  Default: {},
  "Left out": { exclude_seen: true },
  Allowed: { exclude_seen: false },
  "Only these": { exclude_seen: false, only_seen: true },
};

/** A time as a `datetime-local` field takes it. Sweden writes dates in that order. */
const localTime = (time) => (time ? asDate(time).toLocaleString("sv").slice(0, 16) : "");

/** These have controls of their own. Every other rule is a line in the list. */
const hasControl = ({ field, value }) =>
  ["k", "model", "diversity"].includes(field) ||
  (["cursor", "exclude_seen", "only_seen"].includes(field) && typeof value === "boolean");

/**
 * Fills `parent`. `get()` gives the fields, `set(fields)` takes new ones, and `defaults()` gives
 * those that lie under them. Returns `draw`, and the actions for an item's row.
 */
export function ruleEditor(parent, { get, set, defaults }) {
  const status = element("p", { className: "quiet", role: "status" });
  const edit = (changes, words = "") => {
    status.textContent = words;
    set(edited(get(), changes));
  };
  const assign = (fields) => set(edited({ ...get(), ...fields }, {}));

  const model = element("select", { ariaLabel: "Model" });
  const length = element("input", { type: "number", min: 1, max: 500 });
  const diversity = element("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    ariaLabel: "Diversity",
  });
  const figure = element("span", { className: "figure", ariaHidden: true });
  const seen = element(
    "select",
    { ariaLabel: "Items of the history" },
    ...options(Object.keys(SEEN)),
  );
  const endless = element("input", { type: "checkbox" });
  model.onchange = () => assign({ model: model.value || null, mode: null });
  length.onchange = () => length.reportValidity() && assign({ k: length.valueAsNumber || null });
  diversity.oninput = () => (figure.textContent = diversity.value);
  diversity.onchange = () =>
    assign({ diversity: diversity.valueAsNumber || (defaults().diversity ? 0 : null) });
  seen.onchange = () => assign({ exclude_seen: null, only_seen: null, ...SEEN[seen.value] });
  endless.onchange = () =>
    assign({ cursor: endless.checked || (defaults().cursor ? false : null) });

  const adder = ruleForm((rule) => edit({ add: [rule] }));
  const list = element("ul", { className: "rules", ariaLabel: "Rules in force" });
  /** The rule whose dates are open. */
  let dated = null;
  /** Lines are kept between draws, so that a draw interrupts no edit. */
  let lines = new Map();
  parent.append(
    labelled("Model", model),
    labelled("Length", length),
    labelled("Diversity", element("span", { className: "row" }, diversity, figure)),
    labelled("Items of the history", seen),
    labelled("Endless, in pages", endless),
    adder.form,
    list,
    status,
  );

  const asPin = (value) => ({ field: "pin", value });

  function pin(id) {
    const pins = [...(defaults().pin ?? []), ...(get().pin ?? [])];
    const own = pins.find((other) => other.item_id === id);
    let position = 1;
    while (pins.some((other) => other.position === position)) position++;
    if (own) status.textContent = `${quoted(id)} is already pinned at ${own.position}.`;
    else edit({ add: [asPin({ item_id: id, position })] });
  }

  /** A pin that holds the wanted position trades with this one. */
  function movePin(moved, position) {
    const holder = get().pin.find((other) => other.position === position && overlap(other, moved));
    const add = [{ ...moved, position }, holder && { ...holder, position: moved.position }];
    const words =
      holder && `${quoted(holder.item_id)} held ${position}, and moves to ${moved.position}.`;
    edit({ add: add.filter(Boolean).map(asPin) }, words);
  }

  function numberField(rule, name, action, properties, onchange) {
    const subject = rule.value.item_id ? quoted(rule.value.item_id) : inWords(rule);
    const control = named(action, subject, keyOf({ ...rule.value, [name]: null }));
    const input = element("input", { type: "number", required: true, ...control, ...properties });
    input.value = rule.value[name];
    input.onchange = () => input.reportValidity() && onchange(input.valueAsNumber);
    return input;
  }

  function datesForm(rule) {
    const field = (name) =>
      element("input", { type: "datetime-local", name, value: localTime(rule.value[name]) });
    const [from, until] = [field("from"), field("until")];
    const time = ({ value }) => (value ? new Date(value).toISOString() : undefined);
    const onsubmit = (submit) => {
      submit.preventDefault();
      dated = null;
      const value = JSON.parse(
        JSON.stringify({ ...rule.value, from: time(from), until: time(until) }),
      );
      edit({ remove: [rule], add: [{ ...rule, value }] });
    };
    const parts = [
      labelled("From", from),
      labelled("Until", until),
      element("button", {}, "Set dates"),
    ];
    return element("form", { className: "dates", onsubmit }, ...parts);
  }

  function drawLine(rule, isOpen) {
    const { field, value } = rule;
    const button = (action, sign, properties) =>
      element(
        "button",
        { className: "small", ...named(action, inWords(rule)), ...properties },
        sign,
      );
    const toggleDates = () => {
      dated = isOpen ? null : keyOf(rule);
      draw();
    };
    const setFactor = (factor) => edit({ add: [{ field, value: { ...value, factor } }] });
    const controls = [
      field === "pin" &&
        numberField(rule, "position", "Position", { min: 1 }, (to) => movePin(value, to)),
      value.factor && numberField(rule, "factor", "Factor", { min: 0.001, step: "any" }, setFactor),
      (field === "pin" || field === "boost") &&
        button("Dates", "Dates", { ariaExpanded: isOpen, onclick: toggleDates }),
      button("Remove rule", "×", { onclick: () => edit({ remove: [rule] }) }),
    ];
    const words = element("span", { className: "grow" }, inWords(rule));
    const line = element("div", { className: "row" }, words, ...controls);
    return element("li", {}, line, isOpen && datesForm(rule));
  }

  function draw() {
    const [own, all] = [get(), { ...defaults(), ...get() }];
    const models = Object.keys(service.model.models).reverse();
    const choices = [["", "Default"], ...models.map((name) => [name, modelName(name)])];
    if (model.length !== choices.length) redraw(model, ...options(choices));
    model.value = own.model ?? "";
    length.placeholder = defaults().k ?? 10;
    setUnlessTyping(length, own.k ?? "");
    figure.textContent = diversity.value = all.diversity ?? 0;
    const isChosen = ([, fields]) =>
      fields.exclude_seen === own.exclude_seen && fields.only_seen === own.only_seen;
    seen.value = own.only_seen
      ? "Only these"
      : (Object.entries(SEEN).find(isChosen)?.[0] ?? "Default");
    const isLeftOut = defaults().exclude_seen ?? service.model.exclude_seen;
    Object.assign(seen.options[0], {
      value: "Default",
      text: `Default: ${isLeftOut ? "left out" : "allowed"}`,
    });
    endless.checked = Boolean(all.cursor);
    adder.draw();

    const rules = rulesOf(own).filter((rule) => !hasControl(rule));
    const place = ({ field, value }) => (field === "pin" ? value.position : 0);
    rules.sort((a, b) => a.field.localeCompare(b.field) || place(a) - place(b));
    const drawn = rules.map((rule) => {
      const isOpen = dated === keyOf(rule);
      const key = keyOf([rule, inWords(rule), isOpen]);
      return [key, lines.get(key) ?? drawLine(rule, isOpen)];
    });
    lines = new Map(drawn);
    redraw(list, ...lines.values());
  }

  return {
    draw,
    actions: {
      Pin: pin,
      Boost: (id) =>
        edit({ add: [{ field: "boost", value: { items: [id], factor: ITEM_FACTOR } }] }),
      Hide(id) {
        const pins = (get().pin ?? []).filter((own) => own.item_id === id);
        edit({ remove: pins.map(asPin), add: [{ field: "exclude", value: id }] });
      },
    },
  };
}
