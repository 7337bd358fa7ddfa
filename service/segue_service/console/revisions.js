// A slot's revisions, each with what it changed.

import { byId, element, named, note, redraw, tag } from "./dom.js";
import { difference, inWords } from "./rules.js";
import { moment } from "./wording.js";

/** What `difference` gives, in words. */
export function changeList({ remove, add }) {
  const line = (kind, sign) => (rule) =>
    element("li", {}, element(kind, {}, `${sign} ${inWords(rule)}`));
  const lines = [...remove.map(line("del", "−")), ...add.map(line("ins", "+"))];
  return lines.length
    ? element("ul", { className: "changes" }, ...lines)
    : note("No rule changed.");
}

/** `revisions` are newest first. `restore(slot)` makes one the draft, to be looked at and saved. */
export function drawRevisions(revisions, base, restore) {
  const drawn = revisions.map(({ revision, changed_at, slot }, n) => {
    const name = `Revision ${revision}`;
    const button = element("button", { className: "small", ...named("Restore", name) }, "Restore");
    button.onclick = () => restore(slot);
    const heading = element(
      "span",
      { className: "grow" },
      element("b", {}, name),
      ` · ${moment(changed_at)}`,
    );
    return element(
      "li",
      {},
      element("div", { className: "row" }, heading, n === 0 ? tag("latest") : slot && button),
      slot
        ? changeList(difference(revisions[n + 1]?.slot, slot))
        : note(base.in_file ? "Went back to the file’s slot." : "Deleted the slot."),
    );
  });
  redraw(byId("revisions"), ...drawn);
  byId("revisions-note").textContent = drawn.length ? "" : "None yet. Each save makes one.";
}
