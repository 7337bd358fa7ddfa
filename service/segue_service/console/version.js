// How the live version did on validation events.

import { service } from "./api.js";
import { card, measure, note, table } from "./dom.js";
import { count, moment, percent } from "./wording.js";

export function versionCard() {
  const { created, data, models, validation } = service.model;

  // A model with modes is listed under each of them, and again under its own name.
  const isAlias = (name) => `${name}:${models[name]?.default_mode}` in validation;
  const listed = Object.keys(validation).filter((name) => !isAlias(name));
  const ndcg = (name) => validation[name]["ndcg@10"];
  const best = Math.max(...listed.map(ndcg)) || 1;
  const rows = listed
    .sort((a, b) => ndcg(b) - ndcg(a))
    .map((name) => [
      name,
      percent(validation[name]["hr@10"]),
      measure(ndcg(name) / best, ndcg(name).toFixed(3)),
    ]);
  return card(
    "How the models did on validation events",
    note(
      `Made ${moment(created)}, from ${count(data.events)} events by ${count(data.users)} users.`,
    ),
    rows.length
      ? table(["Model", "Right item in the top 10", "NDCG@10 (higher is better)"], rows)
      : note("This version has no figures."),
  );
}
