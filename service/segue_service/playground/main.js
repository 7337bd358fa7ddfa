// Starts the page, and asks again whenever the request changes.

import { call, latest, service, withTitles } from "./api.js";
import { byId, redraw } from "./dom.js";
import { rules, startFilters } from "./filters.js";
import { asSent, startHistory } from "./history.js";
import { askEach, drawResults, forModel, modelNames } from "./results.js";
import { startSearch } from "./search.js";
import { copySnippet, drawSnippet } from "./snippets.js";
import { drawVersion } from "./version.js";
import { whyEpic, whyIsdsrec } from "./why.js";

const EXPLAINERS = { isdsrec: whyIsdsrec, epic: whyEpic };

const currentRequest = () => ({ history: asSent(), k: 8, ...rules() });

function showFailure(error) {
  Object.assign(byId("failure"), { hidden: !error, textContent: error?.message ?? "" });
}

function showSnippet() {
  drawSnippet(withTitles(forModel(currentRequest(), byId("snippet-model").value)));
}

async function loadModel() {
  service.model = await call("model");
  drawVersion();
  const chosen = byId("snippet-model").value;
  redraw(byId("snippet-model"), ...modelNames().map((n) => new Option(n, n, false, n === chosen)));
}

async function explain(request, answers, isLatest) {
  for (const [model, explainer] of Object.entries(EXPLAINERS)) {
    const answered = answers.some((answer) => answer.model === model && !answer.error);
    const parts = answered ? await explainer(forModel(request, model)) : [];
    if (!isLatest()) return;
    redraw(byId(`why-${model}`), ...parts);
    byId(`why-${model}`).hidden = !parts.length;
  }
}

const update = latest(async (isLatest) => {
  const request = currentRequest();
  byId("outputs").ariaBusy = "true";
  byId("results-note").textContent = "Asking the models…";
  showFailure(null);
  showSnippet();
  try {
    const answers = await askEach(request);
    if (!isLatest()) return;
    drawResults(answers, update);
    await explain(request, answers, isLatest);
    if (answers.some(({ version }) => version && version !== service.model.version))
      await loadModel();
  } catch (error) {
    if (isLatest()) showFailure(error);
  }
  if (!isLatest()) return;
  byId("outputs").ariaBusy = "false";
  byId("results-note").textContent = request.history.length
    ? "Click an item to add it to the history."
    : "With no history, the answer is what has been popular lately.";
});

async function start() {
  await loadModel();
  await startSearch();
  startFilters(update);
  startHistory(update, showFailure);
  byId("snippet-model").onchange = byId("snippet-language").onchange = showSnippet;
  byId("copy").onclick = copySnippet;
  byId("key-form").hidden = true;
  byId("playground").hidden = false;
  await update();
}

if (document.body.dataset.access === "key") {
  byId("live").textContent = "";
  byId("key-form").hidden = false;
  byId("key").focus();
  byId("key-form").onsubmit = (submit) => {
    submit.preventDefault();
    service.key = byId("key").value.trim();
    start().then(() => byId("search").focus(), showFailure);
  };
} else {
  start().catch(showFailure);
}
