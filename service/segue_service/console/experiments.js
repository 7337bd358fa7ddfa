// The Experiments page: each one's arms, and its verdict so far.

import { call } from "./api.js";
import { byId, card, element, note, table, tag, warning } from "./dom.js";
import { poll } from "./polling.js";
import { amount, count, moment, percent } from "./wording.js";

/** A mean with its 95% interval, on a scale from 0 to `most`. */
function interval({ mean, low, high }, most) {
  const [range, dot] = [
    element("span", { className: "range" }),
    element("span", { className: "dot" }),
  ];
  const place = (value) => `${(100 * value) / (most || 1)}%`;
  Object.assign(range.style, { left: place(low ?? mean), width: place(high - low) });
  dot.style.left = place(mean);
  const bounds =
    high !== null && element("span", { className: "quiet" }, ` (${amount(low)} to ${amount(high)})`);
  return element(
    "div",
    {},
    amount(mean),
    bounds,
    element("span", { className: "interval" }, range, dot),
  );
}

function armName(name, arm, { winner }) {
  const remarks = [arm.external && "your own list", arm.version && `version ${arm.version}`];
  const standing =
    name === winner ? tag("winner", "good") : arm.beaten_by?.length && tag("has lost", "bad");
  return element(
    "div",
    {},
    element("b", {}, name),
    " ",
    standing,
    note(remarks.filter(Boolean).join(" · ")),
  );
}

function drawArms({ arms, results }) {
  const measured = results?.arms ?? {};
  const figureOf = (arm) => arm.per_user?.[results.metric];
  const most = Math.max(
    ...Object.values(measured)
      .map(figureOf)
      .map(({ mean, high }) => high ?? mean),
  );
  const rows = Object.keys({ ...measured, ...arms }).map((name) => {
    const arm = { ...measured[name], ...arms[name] };
    const start = [armName(name, arm, results ?? {}), percent(arm.share)];
    if (!results) return start;
    const clicked = typeof arm.click_rate === "number" ? percent(arm.click_rate) : "–";
    return [
      ...start,
      count(arm.users ?? 0),
      clicked,
      figureOf(arm) ? interval(figureOf(arm), most) : "–",
    ];
  });
  const figures = results
    ? ["Users", "Lists clicked", `${results.metric} per user, with its 95% interval`]
    : [];
  return Object.assign(table(["Arm", "Share", ...figures], rows), { className: "arms" });
}

function drawExperiment(experiment, waiting) {
  const { name, slots, running, results } = experiment;
  const link = (slot) =>
    element(
      "a",
      { href: `?${new URLSearchParams({ page: "slots", slot })}`, name: `${name} ${slot}` },
      slot,
    );
  const places = slots.flatMap((slot, n) => [n && ", ", running ? link(slot) : slot]);
  const period = results && `, from ${moment(results.first_list)} to ${moment(results.last_list)}`;
  return element(
    "section",
    { className: `card verdict ${results?.winner ? "good" : ""}`, ariaLabel: name },
    element(
      "div",
      { className: "row heading" },
      element("h2", {}, name),
      running ? tag("running") : tag("ended", "plain"),
    ),
    element(
      "p",
      { className: "quiet" },
      `In the slot${slots.length > 1 ? "s" : ""} `,
      ...places,
      period,
      ".",
    ),
    element("p", { className: "sentence" }, results?.verdict ?? waiting),
    ...(results?.warnings ?? []).map(warning),
    drawArms(experiment),
  );
}

function draw({ journal, computing, computed_at, simulated, error, experiments }) {
  let waiting = computing && !computed_at ? "Counting the journal…" : "No user has been in it yet.";
  if (!journal) waiting = "There can be no verdict, as the service was started without --journal.";
  return [
    error && warning(`The results could not be brought up to date: ${error}`),
    simulated &&
      warning("Some of these users are simulated, so the figures say nothing of real ones."),
    ...experiments.map((experiment) => drawExperiment(experiment, waiting)),
    !experiments.length &&
      card(
        "No experiments",
        note(
          "To start one, give a slot an “experiment” with two arms, under “The whole slot as JSON”.",
        ),
      ),
    computed_at &&
      note(`Counted ${moment(computed_at)}. Look as often as you like: the test allows for it.`),
  ];
}

export const openExperiments = (show) =>
  poll(byId("experiments"), show, { ask: () => call("experiments"), draw, seconds: 3 });
