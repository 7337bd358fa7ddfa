// The Slots page: a draft of one slot, its saving, and undoing.

import { call, latest, slotPath } from "./api.js";
import { fetchItems, loadModel } from "./catalog.js";
import { afterGesture, byId, element, note, options, redraw } from "./dom.js";
import { showFailure } from "./failures.js";
import { askPreview, drawPreview, startPreview } from "./preview.js";
import { changeList, drawRevisions } from "./revisions.js";
import { ruleEditor } from "./rule_editor.js";
import { difference, edited, itemsOf } from "./rules.js";
import { catalogSearch } from "./search.js";
import { counted, moment } from "./wording.js";

const CONFLICT = 409;

/** The entries of `GET /slots`, by name. */
let entries = new Map();
/** The entry that is being edited, as it was when it was loaded. Null if there is no slot. */
let base = null;
/** The draft after each edit, starting with the saved slot. */
let drafts = [{}];
/** What the last save did. While it is set, Undo takes that save back. */
let outcome = "";
let isSaving = false;

const draft = () => drafts.at(-1);
const unsaved = () => difference(base?.slot, draft());
const isChanged = () => Object.values(unsaved()).some((rules) => rules.length);
const isNew = () => base.slot === null;
const unstored = (name) => ({ name, slot: null, revision: 0, source: "deleted" });

function edit(fields) {
  drafts.push(fields);
  update();
}

const editor = ruleEditor(byId("slot-rules"), { get: draft, set: edit, defaults: () => ({}) });
const updateSearch = catalogSearch(byId("slot-catalog"), { actions: editor.actions });

async function loadEntries() {
  entries = new Map((await call("slots")).slots.map((entry) => [entry.name, entry]));
}

/** Start again from this entry. */
function choose(entry, words = "") {
  [base, drafts, outcome] = [entry, [entry?.slot ?? {}], words];
  if (entry) entries.set(entry.name, entry);
  if (entry && !byId("slots").hidden) {
    history.replaceState(
      null,
      "",
      `?${new URLSearchParams({ page: "slots", slot: entry.name })}${location.hash}`,
    );
  }
  redraw(byId("conflict"));
}

function sourceInWords() {
  if (!base)
    return "There is no slot yet. A slot is a named set of rules for one place where a list appears.";
  if (base.source === "file") return "From the slots file. What you save here overrides it.";
  if (isNew())
    return base.revision ? "Deleted. Restore a revision to bring it back." : "Not saved yet.";
  return `Revision ${base.revision}, saved ${moment(base.changed_at)}.`;
}

function statusInWords() {
  if (!isChanged())
    return outcome || (isNew() ? "Add rules, and save the slot." : "No unsaved changes.");
  // An edited rule is one change, though it is both removed and added.
  const { add } = unsaved();
  const { remove } = difference(edited(base.slot, { add }), draft());
  return `${counted(add.length + remove.length, "unsaved change")}. Users see nothing of that until you save.`;
}

function drawInputs() {
  const names = [...entries.values()]
    .filter((own) => own.slot || own.name === base?.name)
    .map((own) => own.name);
  redraw(byId("slot-name"), ...options(names, base?.name));
  byId("slot-source").textContent = sourceInWords();
  for (const part of [byId("slot-name").parentNode, ...document.querySelectorAll(".with-slot")])
    part.hidden = !base;
  if (!base) return;
  editor.draw();
  byId("slot-status").textContent = statusInWords();
  byId("slot-json").value = JSON.stringify(draft(), null, 2);
  // A disabled button would lose the keyboard's focus.
  byId("save").ariaDisabled = !isChanged() && !isNew();
  byId("discard").ariaDisabled = !isChanged();
  byId("undo").ariaDisabled = drafts.length === 1 && !outcome;
  byId("undo").textContent = drafts.length === 1 && outcome ? "Undo the save" : "Undo";
  byId("delete").hidden = base.source !== "stored";
  byId("delete").textContent = base.in_file ? "Go back to the file’s slot" : "Delete the slot";
}

const update = latest(async (isLatest, failure) => {
  byId("preview").ariaBusy = "true";
  await afterGesture();
  drawInputs();
  try {
    if (!base) return;
    await loadModel();
    const revisions = base.revision
      ? (await call(`${slotPath(base.name)}/revisions`)).revisions
      : [];
    const slots = [draft(), base.slot, ...revisions.map(({ slot }) => slot)];
    await Promise.all([fetchItems(slots.flatMap(itemsOf)), updateSearch()]);
    const preview = await askPreview(base, draft());
    await afterGesture();
    if (!isLatest()) return;
    editor.draw();
    drawPreview(preview, editor.actions);
    drawRevisions(revisions, base, edit);
  } catch (error) {
    failure = error;
  }
  if (!isLatest()) return;
  if (!byId("slots").hidden) showFailure(failure);
  byId("preview").ariaBusy = "false";
});

/** `send(path)` asks the service for a change, and `words(entry)` says what it did. */
async function store(send, words) {
  if (isSaving) return;
  isSaving = true;
  const [sent, name] = [draft(), base.name];
  let failure;
  try {
    const entry = await send(slotPath(name));
    const meanwhile = difference(sent, draft());
    entries.set(name, entry);
    if (name === base.name) choose(entry, words(entry));
    if (name === base.name && meanwhile.add.length + meanwhile.remove.length)
      drafts.push(edited(draft(), meanwhile));
  } catch (error) {
    if (error.status === CONFLICT) failure = await showConflict().catch((other) => other);
    else failure = Object.assign(error, { message: `Not saved. ${error.message}` });
  }
  isSaving = false;
  update(failure);
}

async function showConflict() {
  await loadEntries();
  const [theirs, mine] = [entries.get(base.name) ?? unstored(base.name), unsaved()];
  await fetchItems(itemsOf(theirs.slot));
  const resolve = (words, className, changes) => {
    const onclick = () => {
      choose(theirs);
      if (changes) drafts.push(edited(draft(), changes));
      byId("save").focus();
      update();
    };
    return element("button", { className, onclick }, words);
  };
  redraw(
    byId("conflict"),
    element("h2", {}, `Someone else saved “${base.name}” first`),
    note(
      `Nothing of yours was saved. Their revision ${theirs.revision} ${theirs.slot ? "did this:" : "deleted the slot."}`,
    ),
    theirs.slot && changeList(difference(base.slot, theirs.slot)),
    element(
      "div",
      { className: "row wrap" },
      isChanged() && resolve("Add my changes to theirs", "primary", mine),
      resolve(isChanged() ? "Discard mine" : "Load theirs", ""),
    ),
  );
  byId("conflict").focus();
}

const save = () =>
  store(
    (path) => call(path, { method: "PUT", body: { ...draft(), revision: base.revision } }),
    ({ revision }) => `Saved as revision ${revision}. Users see it now.`,
  );

function undo() {
  if (drafts.length > 1) {
    drafts.pop();
    return update();
  }
  return store(
    (path) => call(`${path}/restore`, { body: { to: base.revision - 1, revision: base.revision } }),
    ({ revision }) => `Undone, as revision ${revision}. Users see it now.`,
  );
}

const mayLeave = () => !isChanged() || confirm(`Discard the unsaved changes to “${base.name}”?`);

async function switchTo(name) {
  if (mayLeave()) {
    await loadEntries().catch(showFailure);
    choose(entries.get(name) ?? unstored(name));
  }
  update();
}

/** A draft outlives a visit to another page. */
export async function openSlots(show) {
  await loadEntries();
  show();
  const wanted = entries.get(new URLSearchParams(location.search).get("slot") ?? base?.name);
  const isKept = isChanged() && (!wanted || wanted.name === base.name || !mayLeave());
  if (!isKept) choose(wanted ?? [...entries.values()].find(({ slot }) => slot) ?? null);
  update();
}

const unlessDisabled = (act) => (click) => click.target.ariaDisabled === "true" || act();
byId("save").onclick = unlessDisabled(save);
byId("undo").onclick = unlessDisabled(undo);
byId("discard").onclick = unlessDisabled(() => edit(drafts[0]));
byId("delete").onclick = () =>
  (base.in_file || confirm(`Delete “${base.name}”? Requests that name it will be refused.`)) &&
  store(
    (path) => call(`${path}?revision=${base.revision}`, { method: "DELETE" }),
    ({ slot }) => (slot ? "The file’s slot is in force again." : "Deleted."),
  );
byId("slot-name").onchange = () => switchTo(byId("slot-name").value);
byId("new-slot").onsubmit = (submit) => {
  submit.preventDefault();
  switchTo(byId("new-slot-name").value.trim());
  submit.target.reset();
};
byId("slot-json-form").onsubmit = (submit) => {
  submit.preventDefault();
  try {
    const fields = JSON.parse(byId("slot-json").value);
    changeList(difference({}, fields)); // Throws if a rule is of the wrong shape.
    edit(edited(fields, {}));
  } catch (error) {
    showFailure(new Error(`That is not a slot in JSON: ${error.message}`));
  }
};
addEventListener("beforeunload", (leaving) => isChanged() && leaving.preventDefault());
startPreview(() => update());
