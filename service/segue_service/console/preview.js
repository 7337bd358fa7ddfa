// A slot's list before and after the unsaved changes, side by side.

import { Refusal } from "./api.js";
import { fetchItems, title, trySlot } from "./catalog.js";
import { byId, element, note, options, redraw, tag, warning } from "./dom.js";
import { madeUpHistory } from "./history.js";
import { itemRow, ranking } from "./items.js";
import { state, userFields } from "./state.js";

const UNPROCESSABLE = 422;

let madeUp = null;

async function previewedUser() {
  const kind = byId("preview-user").value;
  byId("another-user").hidden = kind !== "made-up";
  if (kind === "new") return { history: [] };
  if (kind === "try") return userFields();
  madeUp ??= await madeUpHistory();
  return userFields({ ...state, history: madeUp, cart: [], at: { amount: null }, context: {} });
}

/** A slot that is refused has `refusal` in place of a list, as the next edit may mend it. */
export async function askPreview({ name, slot, fault }, draft) {
  const armsOf = (own) => Object.keys(own.experiment?.arms ?? {});
  const picker = byId("preview-arm");
  const arms = armsOf(draft).map((arm) => [arm, `Arm ${arm}`]);
  redraw(picker, ...options([["", "Outside the experiment"], ...arms], picker.value));
  picker.hidden = !arms.length;

  const request = await previewedUser();
  await fetchItems(request.history.map(({ item_id }) => item_id));
  const ask = async (own) => {
    const arm = armsOf(own).find((other) => other === picker.value);
    try {
      return await trySlot(name, { slot: own, arm, request: { ...request, explain: true } });
    } catch (error) {
      if (!(error instanceof Refusal && error.status === UNPROCESSABLE)) throw error;
      return { items: [], refusal: error.message };
    }
  };
  return { request, fault, before: slot && (await ask(slot)), after: await ask(draft) };
}

const idsOf = (answer) => answer?.items.map(({ item_id }) => item_id) ?? [];

function movement(from, to) {
  if (from < 0) return tag("new", "good");
  if (from === to) return "";
  return from > to ? tag(`up ${from - to}`, "good") : tag(`down ${to - from}`, "plain");
}

/** `actions` are for the items of the list after. */
export function drawPreview({ request, fault, before, after }, actions) {
  const [was, now] = [idsOf(before), idsOf(after)];
  const titles = request.history.map(({ item_id }) => title(item_id));
  byId("preview-note").textContent = titles.length ? `Their history: ${titles.join(" · ")}` : "";
  const warnings = [fault && `Not in force as it is saved: ${fault}`, ...(after.mistakes ?? [])];
  redraw(byId("preview-warnings"), ...warnings.filter(Boolean).map(warning));

  const drawList = (id, heading, answer, rows) => {
    const refusal = answer?.refusal && element("p", { className: "error" }, answer.refusal);
    const list = answer
      ? refusal || ranking(rows, "This list is empty.")
      : note("There is no such slot yet.");
    redraw(byId(id), element("h3", {}, heading), list);
  };
  const ruleOf = (id) => after.explanation?.rules?.find(({ item_id }) => item_id === id)?.rule;
  const marks = (id, place) => {
    const cause = { pin: "pinned", boost: "boosted" }[ruleOf(id)];
    const tags = [before && movement(was.indexOf(id), place), cause && tag(cause)];
    return tags.some(Boolean) && element("span", { className: "marks" }, ...tags);
  };
  const dropped = (id) => !after.refusal && !now.includes(id) && tag("dropped", "bad");
  drawList(
    "before",
    "Before",
    before,
    was.map((id) => itemRow(id, { remark: dropped(id) })),
  );
  drawList(
    "after",
    "After",
    after,
    now.map((id, n) => itemRow(id, { place: "after", remark: marks(id, n), actions })),
  );
}

export function startPreview(update) {
  byId("preview-user").onchange = byId("preview-arm").onchange = update;
  byId("another-user").onclick = () => {
    madeUp = null;
    update();
  };
}
