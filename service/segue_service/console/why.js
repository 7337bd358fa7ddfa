// The reasons for a list, from the same reply as the list: a plain sentence, then the detail.

import { quoted, title } from "./catalog.js";
import { details, element, measure, note, table } from "./dom.js";
import { label } from "./items.js";
import { amount, count, counted, percent } from "./wording.js";

const TIES = {
  followers: "it was taken after that",
  together: "the two have shared a basket",
  blend: "the two were taken together",
};
const SOURCES = {
  isdsrec: "ISDSRec",
  epic: "EPIC",
  recent: "the user’s latest items",
  repeats: "buy it again",
  together: "bought together",
  also_bought: "the same users bought both",
  followers: "what follows",
  popular: "popular lately",
  best_sellers: "best-sellers",
  context: "popular in this context",
  trending: "trending",
  live_followers: "what follows just now",
};

const entryOf = (id, entries) => entries?.find((entry) => entry.item_id === id);
const isPinned = (id, { rules }) => entryOf(id, rules)?.rule === "pin";
const wasLifted = ({ from, to }) => to !== null && (from ?? Infinity) > to;
const place = (position) => (position ? `place ${position}` : "outside the list");

/** The history's or cart's item that speaks most for this one. For a repeat, that is itself. */
function causeOf(id, { model, explanation, request }) {
  if (model === "blend" && request.history.some((event) => event.item_id === id))
    return { item_id: id };
  return entryOf(id, explanation.items)?.because;
}

/** A few words for an item's row. */
export function remarkOn(id, answer) {
  if (isPinned(id, answer.explanation)) return "pinned";
  const [cause, factor] = [
    causeOf(id, answer)?.item_id,
    entryOf(id, answer.explanation.rules)?.factor,
  ];
  const reason = cause && (cause === id ? "had before" : `because of ${title(cause)}`);
  return [factor && `boosted ${amount(factor)}×`, reason].filter(Boolean).join(" · ");
}

export function why(answer) {
  const { explanation, items } = answer;
  const first = items.find(({ item_id }) => !isPinned(item_id, explanation))?.item_id;
  const sentence = first === undefined ? "Every item here is pinned." : inASentence(first, answer);
  return [
    element("p", { className: "sentence" }, sentence),
    ...drawMoves(explanation),
    ...drawAttention(explanation),
    drawSources(answer),
    drawSteps(explanation),
  ];
}

function inASentence(first, answer) {
  const { model, source, explanation, request, unknown_items } = answer;
  const offered = `${quoted(first)} is offered`;
  const move = entryOf(first, explanation.rules);
  if (move?.rule === "boost" && wasLifted(move)) {
    return `${offered} here because of a boost of ${amount(move.factor)}×, which lifted it from ${place(move.from)}.`;
  }
  if (model === "trending")
    return "These items are taken most just now. The history plays no part in their order.";
  if (source === "popular") {
    const isKnown = (id) => !unknown_items.includes(id);
    return [...request.history.map(({ item_id }) => item_id), ...(request.cart ?? [])].some(isKnown)
      ? "These items have been popular lately. The history plays no part in their order."
      : "With no history or cart to go on, these are the items that have been popular lately.";
  }
  const cause = causeOf(first, answer);
  if (cause?.item_id === first) return `${offered} because this user has had it before.`;
  if (cause) {
    const times = cause.times > 1 ? `${count(cause.times)} times` : "once";
    return `${offered} because of ${quoted(cause.item_id)}: ${TIES[model]} at least ${times}.`;
  }
  const attention = new Map();
  for (const { item_id, attention: share } of explanation.history ?? []) {
    attention.set(item_id, (attention.get(item_id) ?? 0) + share);
  }
  const [heaviest] = [...attention].sort((a, b) => b[1] - a[1]);
  if (heaviest) return `${offered} above all because of ${quoted(heaviest[0])}.`;
  return explanation.items && model !== "blend"
    ? `${offered} for its popularity: nothing in the history or cart points to it.`
    : `${offered} for the request as a whole. The model doesn’t say which item counted most.`;
}

function drawMoves({ rules = [] }) {
  const inWords = ({ item_id, rule, factor, from, to }) => {
    if (rule === "pin") return `${quoted(item_id)} is pinned at ${to}.`;
    if (rule === "max_per") return `${quoted(item_id)} was left out by a limit.`;
    const effect = from === to ? "kept its place" : `went from ${place(from)} to ${place(to)}`;
    if (rule === "boost")
      return `${quoted(item_id)} was boosted ${amount(factor)}×, and ${effect}.`;
    return `${quoted(item_id)} ${effect}, by the candidates’ order.`;
  };
  const lifted = rules.filter((move) => move.rule === "diversity" && wasLifted(move)).length;
  const sentences = rules.filter(({ rule }) => rule !== "diversity").map(inWords);
  if (lifted)
    sentences.push(`Diversity lifted ${counted(lifted, "item")} past others that were more alike.`);
  const moves = sentences.map((words) => element("li", {}, words));
  if (!moves.length) return [];
  return [element("h3", {}, "What the rules did"), element("ul", { className: "moves" }, ...moves)];
}

function drawAttention({ history, long_term_gate: gate }) {
  if (!history?.length) return [];
  const fades = history.some((event) => event.retained_signal < 0.995);
  const rows = history.map(({ item_id, attention, retained_signal }) => [
    label(item_id),
    measure(attention),
    ...(fades ? [measure(retained_signal)] : []),
  ]);
  const weights = table(["Oldest first", "Attention", ...(fades ? ["Signal kept"] : [])], rows);
  weights.className = "attention";
  return [
    element("h3", {}, "How the network weighed each event"),
    note("Attention is an event’s share of what the network took from the history."),
    fades && note("Signal kept is how much of an event is left after blurring it for its age."),
    weights,
    gate > 0 &&
      gate < 1 &&
      note(`The whole history counts for ${percent(gate)}, and the last event for the rest.`),
  ];
}

function drawSources({ items, explanation }) {
  const rows = items
    .map(({ item_id }) => entryOf(item_id, explanation.items))
    .filter((entry) => entry?.sources?.length)
    .map(({ item_id, sources }) => [
      label(item_id),
      sources.map((s) => SOURCES[s] ?? s).join(", "),
    ]);
  return rows.length && details("Where each item came from", table(["Item", "Proposed by"], rows));
}

function drawSteps({ steps }) {
  if (!steps?.length) return null;
  const rows = steps.map(({ feasible }, step) => [
    String(step + 1),
    measure(Math.log1p(feasible) / Math.log1p(steps[0].feasible), count(feasible)),
  ]);
  return details(
    "How EPIC narrowed the catalog to its own first choice",
    note("At each step it picks one group of similar items, and looks only within that."),
    table(["Step", "Items still possible"], rows),
  );
}
