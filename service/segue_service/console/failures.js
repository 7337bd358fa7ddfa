// What the console does when a call fails: it asks for a key, or says what went wrong.

import { byId } from "./dom.js";

const KEPT = "The console keeps it until you leave or reload.";

export function askForKey(needsAdmin) {
  for (const page of document.querySelectorAll("main")) page.hidden = true;
  byId("key-heading").textContent = needsAdmin
    ? "This page needs the admin key"
    : "This service needs a key";
  byId("key-note").textContent = needsAdmin ? `It is the service’s --admin-key. ${KEPT}` : KEPT;
  byId("key-form").hidden = false;
  byId("key").focus();
}

/** With no error, this clears the last one. */
export function showFailure(error) {
  const needsKey = error?.status === 401 || error?.status === 403;
  if (needsKey) askForKey(byId("pages").querySelector("[aria-current]").search !== "?page=try");
  Object.assign(byId("failure"), { hidden: !error || needsKey, textContent: error?.message ?? "" });
}
