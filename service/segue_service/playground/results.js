// Each model's answer, side by side.

import { recommend, service } from "./api.js";
import { byId, element, note, redraw, select } from "./dom.js";
import { itemButton } from "./search.js";

const NAMES = { isdsrec: "ISDSRec", epic: "EPIC" };
const chosenModes = {};

/** The default first, and the baselines last. */
export function modelNames() {
  const { models, default_model } = service.model;
  return [...new Set([default_model, ...Object.keys(models).reverse()])];
}

export function forModel(request, model) {
  const mode = chosenModes[model] ?? service.model.models[model].default_mode;
  return { ...request, model, ...(mode && { mode }) };
}

/** One after another, so that no model's time includes waiting for the others. */
export async function askEach(request) {
  const answers = [];
  // With no history, every model would fall back on `popular`.
  const models = request.history.length ? modelNames().filter((n) => n !== "popular") : ["popular"];
  for (const model of models) {
    const sent = forModel(request, model);
    const reply = await recommend(sent).catch((error) => ({ error }));
    answers.push({ ...sent, ...reply, model });
  }
  return answers;
}

export function drawResults(answers, onChange) {
  redraw(byId("results"), ...answers.map((answer) => drawAnswer(answer, onChange)));
}

function drawAnswer({ model, mode, items, error, milliseconds }, onChange) {
  const name = NAMES[model] ?? model;
  const { modes } = service.model.models[model];
  const onchange = (change) => {
    chosenModes[model] = change.target.value;
    onChange();
  };
  const heading = element(
    "div",
    { className: "row heading" },
    element("h3", {}, name),
    model === service.model.default_model && element("span", { className: "tag" }, "default"),
    modes.length && select(modes, mode, { name: model, ariaLabel: `${name} mode`, onchange }),
  );
  const card = element("article", { className: "card", ariaLabel: name }, heading);
  if (error) {
    card.append(element("p", { className: "error", role: "alert" }, error.message));
    return card;
  }
  const rows = items.map(({ item_id, score }, rank) =>
    itemButton(
      item_id,
      `${model} ${rank}`,
      element("span", { className: "quiet" }, score.toFixed(2)),
    ),
  );
  card.append(
    rows.length
      ? element("ol", { className: "items" }, ...rows)
      : note("No item passes the filters."),
    note(milliseconds ? `Took ${milliseconds} ms` : ""),
  );
  return card;
}
