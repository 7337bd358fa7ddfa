// What ISDSRec and EPIC say of their own answers.

import { fetchTitles, label, recommend } from "./api.js";
import { bar, count, element, note, percent, table } from "./dom.js";
import { asRead } from "./history.js";

const LEADERS = 3;

const measure = (share, kind) =>
  element("span", { className: "measure" }, bar(share, kind), percent(share));

export async function whyIsdsrec(request) {
  const events = asRead();
  const { explanation } = await recommend({ ...request, explain: true });
  if (!explanation.history) return [];
  const times = events.slice(-explanation.history.length);
  const rows = explanation.history.map((event, row) => [
    element("span", {}, note(times[row].when), label(event.item_id)),
    measure(event.attention),
    measure(event.retained_signal, "second"),
  ]);
  const timeline = table(["Event", "Attention", "Signal kept"], rows);
  timeline.className = "timeline";
  const gate = explanation.long_term_gate;
  return [
    element("h2", {}, "Why, for ISDSRec"),
    note("Older events get more noise, so they keep less signal. Attention then weighs them."),
    timeline,
    note(
      `The whole history counts for ${percent(gate)}, and the last event for ${percent(1 - gate)}.`,
    ),
  ];
}

export async function whyEpic(request) {
  const inline = await recommend({ ...request, mode: "inline", explain: true });
  const backbone = await recommend({ ...request, mode: "backbone" });
  const { steps } = inline.explanation;
  if (!steps || !inline.items.length) return [];
  await fetchTitles(steps.flatMap((step) => step.posterior.map((leader) => leader.item_id)));
  const reached = new Set(backbone.items.map((item) => item.item_id));
  const kept = inline.items.map((item) => item.item_id).filter((id) => !reached.has(id));
  return [
    element("h2", {}, "Why, for EPIC"),
    note("Each item has four codes. Settling one narrows the items that the answer can be."),
    element(
      "ol",
      { className: "steps" },
      ...steps.map((step) => drawStep(step, steps[0].feasible)),
    ),
    element("h3", {}, `In inline’s top ${inline.items.length}, but not in backbone’s`),
    kept.length
      ? element("ul", { className: "kept" }, ...kept.map((id) => element("li", {}, label(id))))
      : note("None: both modes found the same items."),
  ];
}

function drawStep({ position, code, feasible, posterior }, catalog) {
  const action = position === null ? "rank them" : `settle code ${position + 1} as ${code}`;
  const leaders = posterior
    .slice(0, LEADERS)
    .map(({ item_id, probability }) =>
      element(
        "li",
        { className: "row" },
        label(item_id),
        element("span", { className: "share" }, percent(probability)),
      ),
    );
  return element(
    "li",
    {},
    element("strong", {}, `${count(feasible)} feasible`),
    element("span", { className: "quiet" }, ` → ${action}`),
    bar(Math.log1p(feasible) / Math.log1p(catalog)),
    element("ul", { ariaLabel: "The posterior’s leaders" }, ...leaders),
  );
}
