// The Try page. It asks again whenever the request changes.

import { latest, service } from "./api.js";
import { fetchItems, loadModel, title } from "./catalog.js";
import { afterGesture, byId, options, redraw } from "./dom.js";
import { showFailure } from "./failures.js";
import { addToCart, addToHistory, drawHistory, startHistory } from "./history.js";
import { askRows, drawRowChoice, drawRows } from "./page_rows.js";
import { askChosen, askOthers, drawChosen, drawOthers, forModel } from "./results.js";
import { ruleEditor } from "./rule_editor.js";
import { inWords, itemsOf, rulesOf } from "./rules.js";
import { catalogSearch } from "./search.js";
import { drawSnippet } from "./snippets.js";
import { DEFAULTS, change, changes, listFields, state, userFields } from "./state.js";
import { versionCard } from "./version.js";

const chosenSlot = () =>
  Object.hasOwn(service.model.slots, state.slot) && service.model.slots[state.slot];

const editor = ruleEditor(byId("try-rules"), {
  get: () => state.rules,
  set: (rules) => change({ rules }),
  defaults: () => (state.slot ? (chosenSlot().defaults ?? {}) : DEFAULTS),
});
const row = { onclick: addToHistory, actions: { Cart: addToCart, Pin: editor.actions.Pin } };
const updateSearch = catalogSearch(byId("try-catalog"), row, "Click one to add it to the history.");

function slotInWords() {
  if (!chosenSlot()) return "A slot is a named set of rules. The Slots page edits them.";
  const { defaults, experiment } = chosenSlot();
  const sets = rulesOf(defaults).map(inWords).join(" · ") || "It has no rules";
  return experiment
    ? `${sets}. Its experiment “${experiment.name}” needs a user, so no arm applies here.`
    : sets;
}

const namedItems = () => [
  ...state.history.map(({ id }) => id),
  ...state.cart,
  ...state.rows.map(({ item_id }) => item_id),
  ...[state.rules, chosenSlot().defaults].flatMap(itemsOf),
];

/** Changes when the page learns of another version, slot or title. */
const knowledge = () => JSON.stringify([service.model, namedItems().filter(Boolean).map(title)]);

function drawInputs() {
  const names = [...new Set([...Object.keys(service.model.slots), state.slot])].filter(Boolean);
  redraw(byId("slot"), ...options([["", "None"], ...names], state.slot));
  byId("slot-note").textContent = slotInWords();
  drawHistory();
  editor.draw();
  drawRowChoice();
  drawSnippet(forModel({ ...userFields(), ...listFields() }), {
    ...userFields(),
    rows: state.rows,
  });
  redraw(byId("version"), versionCard());
  const size = state.history.length + state.cart.length + rulesOf(state.rules).length;
  byId("request-size").textContent = size ? `(${size})` : "";
}

const update = latest(async (isLatest, failure) => {
  const draw = async (task) => {
    await afterGesture();
    if (isLatest()) task();
  };
  byId("outputs").ariaBusy = "true";
  await draw(() => {
    byId("results-note").textContent = "Asking the models…";
    drawInputs();
  });
  try {
    const drawnFrom = knowledge();
    await loadModel();
    await Promise.all([fetchItems(namedItems()), updateSearch()]);
    // Only if there is news, as a second draw could interrupt the user's next edit.
    if (knowledge() !== drawnFrom) await draw(drawInputs);
    const request = { ...userFields(), ...listFields() };
    const chosen = await askChosen(request);
    await draw(() => drawChosen(chosen, row));
    const rows = await askRows();
    await draw(() => drawRows(rows, row));
    const others = await askOthers(request, chosen, isLatest);
    await draw(() => drawOthers(others, { onclick: addToHistory }));
  } catch (error) {
    failure = error;
    await draw(() => {
      drawChosen(null);
      drawRows([]);
      drawOthers([]);
    });
  }
  await draw(() => {
    if (!byId("try").hidden) showFailure(failure);
    byId("outputs").ariaBusy = "false";
    byId("results-note").textContent = failure ? "" : "Click an item to add it to the history.";
  });
});

export function openTry(show, failure) {
  show();
  update(failure);
}

startHistory(showFailure);
changes.addEventListener("change", () => update());
byId("slot").onchange = () => change({ slot: byId("slot").value });
