// The request as a command or a program. Neither holds the key: both read it from a variable.

import { service } from "./api.js";
import { byId } from "./dom.js";

const address = new URL(".", location).href.replace(/\/\/[^/]*@/, "//").replace(/\/$/, "");

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function python(value) {
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  // Python reads JSON's strings and numbers alike.
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value)
    .map((pair) => pair.map(python).join(": "))
    .join(", ")}}`;
}

const LANGUAGES = {
  curl: (request) =>
    [
      `curl ${shellWord(`${address}/recommend${request.rows ? "/page" : ""}`)}`,
      ...(service.key ? ['-H "X-API-Key: $SEGUE_API_KEY"'] : []),
      "-H 'Content-Type: application/json'",
      `-d ${shellWord(JSON.stringify(request))}`,
    ].join(" \\\n  "),
  Python: ({ history, ...fields }) =>
    [
      `${service.key ? "import os\n" : ""}from segue.client import Client\n`,
      "history = [",
      ...history.map((event) => `    ${python(event)},`),
      "]",
      `with Client(${python(address)}${service.key ? ', key=os.environ["SEGUE_API_KEY"]' : ""}) as client:`,
      fields.rows ? "    rows = client.recommend_page(" : "    answer = client.recommend(",
      "        history=history,",
      ...Object.entries(fields).map(([name, value]) => `        ${name}=${python(value)},`),
      "    )",
      fields.rows
        ? "for item in (item for row in rows for item in row.items):"
        : "for item in answer.items:",
      "    print(item.item_id, item.score)",
    ].join("\n"),
};

/** The requests for the list, and for the whole page. */
export function drawSnippet(list, page) {
  const include = service.model.title_column && { include: [service.model.title_column] };
  const [language, subject] = [byId("snippet-language"), byId("snippet-subject")];
  subject.hidden = !page.rows.length;
  const request =
    subject.value === "page" && page.rows.length
      ? { ...page, rows: page.rows.map((row) => ({ ...row, ...include })) }
      : { ...list, ...include };
  byId("snippet").textContent = LANGUAGES[language.value](request);
  byId("copy-note").textContent = "";
  language.onchange = subject.onchange = () => drawSnippet(list, page);
}

async function copySnippet() {
  try {
    await navigator.clipboard.writeText(byId("snippet").textContent);
    byId("copy-note").textContent = "Copied.";
  } catch {
    // Browsers give the clipboard only to pages on HTTPS or localhost.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copy-note").textContent = "Selected. Copy it with your keyboard or menu.";
  }
}

byId("copy").onclick = copySnippet;
