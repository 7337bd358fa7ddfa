// A whole page on the Try page: its rows are asked for in one call.

import { service } from "./api.js";
import { quoted, recommendPage } from "./catalog.js";
import { byId, element, named, note, options, redraw } from "./dom.js";
import { itemRow, ranking } from "./items.js";
import { inWords, rulesOf } from "./rules.js";
import { change, listFields, state, userFields } from "./state.js";
import { modelName } from "./wording.js";

const K = 4;

function heading({ slot, item_id, model }) {
  if (item_id) return `Similar to ${quoted(item_id)}`;
  return slot ? `Slot ${slot}` : model ? modelName(model) : "The default model";
}

export function drawRowChoice() {
  const { slots, models } = service.model;
  const last = state.history.at(-1);
  const rows = [
    ...Object.keys(slots).map((slot) => ({ slot })),
    ...Object.keys(models)
      .map((model) => ({ model, k: K }))
      .reverse(),
    ...(last ? [{ item_id: last.id, k: K }] : []),
  ];
  const choices = rows.map((row) => [JSON.stringify(row), heading(row)]);
  redraw(
    byId("row-kind"),
    ...options([["", "The list above"], ...choices], byId("row-kind").value),
  );
}

/** Each row's answer or, if the page is refused, that `error`. */
export async function askRows() {
  const { rows } = state;
  if (!rows.length) return [];
  return recommendPage({ ...userFields(), rows }).catch((error) => rows.map(() => ({ error })));
}

/** `itemOptions` are `itemRow`'s. */
export function drawRows(answers, itemOptions) {
  const drawn = answers.map(({ items, error }, n) => {
    const { slot, item_id, model, k, ...rules } = state.rows[n];
    const name = `${n + 1}. ${heading(state.rows[n])}`;
    const onclick = () => change({ rows: state.rows.toSpliced(n, 1) });
    const remove = element(
      "button",
      { className: "small", ...named("Remove row", name), onclick },
      "×",
    );
    return element(
      "section",
      { className: "stack tight", ariaLabel: name },
      element("div", { className: "row" }, element("h3", { className: "grow" }, name), remove),
      note(rulesOf(rules).map(inWords).join(" · ")),
      error
        ? element("p", { className: "error" }, error.message)
        : ranking(items.map((item) => itemRow(item.item_id, { ...itemOptions, place: name }))),
    );
  });
  redraw(byId("rows"), ...drawn);
}

byId("row-form").onsubmit = (submit) => {
  submit.preventDefault();
  const chosen = byId("row-kind").value;
  change({ rows: [...state.rows, chosen ? JSON.parse(chosen) : listFields()] });
};
