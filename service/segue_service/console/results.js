// The chosen model's list, its further pages, and the other models' lists. Each has its reasons.

import { service } from "./api.js";
import { fetchItems, recommend } from "./catalog.js";
import { byId, element, named, note, options, redraw, tag, warning } from "./dom.js";
import { showFailure } from "./failures.js";
import { itemRow, ranking } from "./items.js";
import { change, state } from "./state.js";
import { remarkOn, why } from "./why.js";
import { modelName } from "./wording.js";

const ABOUT = {
  blend: "Gathers candidates from the other models, and ranks them for the question.",
  isdsrec: "A neural network that reads the history in order, and trusts older events less.",
  epic: "A neural network that narrows the catalog step by step, down to one item.",
  together: "Bought together: what shares baskets with the cart, or with the last visit.",
  repeats: "Buy it again: the user’s own items, by how often and how lately.",
  followers: "What other users turned to after this user’s latest items.",
  popular: "Recent best-sellers, the same for everyone.",
  trending: "What is taken most just now, in this context.",
};
const QUESTIONS = {
  next_event: "What comes next",
  next_visit: "For the next visit",
  basket: "The rest of the basket",
};
/** With no history or cart, every other model falls back on `popular`. */
const NEED_NO_HISTORY = ["popular", "trending"];
const hasRoomBeside = matchMedia("(min-width: 70rem)");

/** The models whose reasons the user has opened or closed. */
const isOpen = new Map();

/** The request for one model, in the mode chosen for it. Without a model, the service chooses. */
export function forModel(request, model = request.model) {
  if (!model) return request;
  const mode = state.modes[model];
  return { ...request, model, ...(service.model.models[model]?.modes.includes(mode) && { mode }) };
}

async function ask(request) {
  const reply = await recommend({ ...request, explain: true });
  const { rules = [], items = [] } = reply.explanation;
  await fetchItems([...rules, ...items.map(({ because }) => because)].map((own) => own?.item_id));
  return { ...reply, request };
}

export const askChosen = (request) => ask(forModel(request));

/** One after another, so that no model's time includes waiting for the others. */
export async function askOthers(request, chosen, isLatest) {
  const hasPast = request.history.length || request.cart;
  const models = Object.keys(service.model.models).reverse();
  const answers = [];
  for (const model of models.filter((name) => hasPast || NEED_NO_HISTORY.includes(name))) {
    if (!isLatest()) break;
    if (model === chosen.model) continue;
    answers.push({ ...(await ask(forModel(request, model)).catch((error) => ({ error }))), model });
  }
  return answers;
}

/** Without an answer, this clears the list. `row` are `itemRow`'s options. */
export function drawChosen(answer, row) {
  byId("results-heading").textContent =
    QUESTIONS[answer?.explanation.question] ?? "Recommendations";
  redraw(byId("chosen"), answer && drawAnswer(answer, row, true));
}

export function drawOthers(answers, row) {
  byId("others-heading").hidden = !answers.length;
  redraw(byId("others"), ...answers.map((answer) => drawAnswer(answer, row, false)));
}

function drawAnswer(answer, row, isChosen) {
  const { model, error, explanation, milliseconds, unknown_items } = answer;
  const card = element("article", { className: "card", ariaLabel: modelName(model) });
  card.append(drawHeading(answer, isChosen), note(ABOUT[model]));
  if (error) {
    card.append(element("p", { className: "error" }, error.message));
    return card;
  }
  const rowsOf = (page) =>
    page.items.map(({ item_id: id }) =>
      itemRow(id, { ...row, place: model, remark: isChosen && remarkOn(id, page) }),
    );
  const list = ranking(rowsOf(answer));
  const warnings = (explanation.mistakes ?? []).map(
    ({ rule, message }) => `A ${rule} does nothing: ${message}`,
  );
  if (unknown_items.length)
    warnings.push(`Skipped, as the catalog lacks them: ${unknown_items.join(", ")}`);
  const listed = element(
    "div",
    { className: "stack tight" },
    ...(isChosen ? warnings.map(warning) : []),
    list,
    isChosen && answer.cursor && nextPageButton(answer, (page) => list.append(...rowsOf(page))),
    note(milliseconds && `Took ${milliseconds} ms, with its reasons`),
  );
  const reasons = answer.items.length && drawReasons(answer, isChosen);
  card.append(element("div", { className: "answer" }, reasons, listed));
  return card;
}

/** They open in place, above the list or, where there is room, beside it. */
function drawReasons(answer, isChosen) {
  const key = isChosen ? "chosen" : answer.model;
  const summary = element("summary", {}, "Why this list?");
  const open = isOpen.get(key) ?? (isChosen && hasRoomBeside.matches);
  const reasons = element("div", { className: "stack tight" }, ...why(answer));
  const details = element("details", { className: "why", open }, summary, reasons);
  summary.onclick = () => void isOpen.set(key, !details.open);
  return details;
}

function nextPageButton({ request, cursor }, addPage) {
  const button = element("button", { name: "next page" }, "Next page");
  let isAsking = false;
  button.onclick = async () => {
    if (isAsking || !cursor) return;
    isAsking = true;
    try {
      const page = await ask({ ...request, cursor });
      addPage(page);
      if (!(cursor = page.cursor))
        Object.assign(button, { textContent: "The list ends here", ariaDisabled: true });
    } catch (error) {
      showFailure(error);
    }
    isAsking = false;
  };
  return button;
}

function drawHeading({ model, mode }, isChosen) {
  const { modes = [], default_mode } = service.model.models[model] ?? {};
  const choices = default_mode ? modes : [["", "usual"], ...modes];
  const picker = element(
    "select",
    named("Mode", modelName(model)),
    ...options(choices, mode ?? ""),
  );
  picker.onchange = () =>
    change({
      modes: { ...state.modes, [model]: picker.value },
      ...(isChosen && { rules: { ...state.rules, model } }),
    });
  return element(
    "div",
    { className: "row heading" },
    element("h3", {}, modelName(model)),
    isChosen && !state.rules.model && tag("default"),
    modes.length && picker,
  );
}
