// The live version, and how it did on validation events.

import { service } from "./api.js";
import { bar, byId, count, element, note, redraw, table } from "./dom.js";

export function drawVersion() {
  const { version, created, device, data, validation } = service.model;
  byId("live").textContent = `Version ${version} · ${count(data.items)} items · ${device}`;

  // A model with modes is listed under each of them, and again under its own name.
  const names = Object.keys(validation);
  const listed = names.filter((name) => !names.some((other) => other.startsWith(`${name}:`)));
  const ndcg = (name) => validation[name]["ndcg@10"];
  const best = Math.max(...listed.map(ndcg)) || 1;
  const rows = listed
    .sort((a, b) => ndcg(b) - ndcg(a))
    .map((name) => [
      name,
      validation[name]["hr@10"].toFixed(3),
      element("span", { className: "measure" }, bar(ndcg(name) / best), ndcg(name).toFixed(3)),
    ]);
  const date = new Date(created).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  redraw(
    byId("version"),
    element("h2", {}, "On validation events"),
    note(`Made ${date}, from ${count(data.events)} events by ${count(data.users)} users.`),
    rows.length ? table(["Model", "HR@10", "NDCG@10"], rows) : note("This version has no figures."),
  );
}
