// Starts the console, and opens the page that the URL's `page` names.

import { service } from "./api.js";
import { loadModel } from "./catalog.js";
import { byId } from "./dom.js";
import { openExperiments } from "./experiments.js";
import { askForKey, showFailure } from "./failures.js";
import { openNow } from "./now.js";
import { openSlots } from "./slots.js";
import { restore } from "./state.js";
import { openTry } from "./try.js";

const PAGES = new Map(
  Object.entries({ try: openTry, slots: openSlots, now: openNow, experiments: openExperiments }),
);
const links = [...byId("pages").children];
const pageOf = (url) => new URL(url).searchParams.get("page");

const currentPage = () => (PAGES.has(pageOf(location)) ? pageOf(location) : "try");

/** Each page's function is given one that shows it, to call once it has something to show. */
async function openPage(failure) {
  const name = currentPage();
  const show = () => {
    if (name !== currentPage()) return;
    byId("key-form").hidden = true;
    byId(name).hidden = false;
  };
  for (const link of links) {
    link.ariaCurrent = pageOf(link) === name ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Segue`;
  }
  for (const other of PAGES.keys()) byId(other).hidden ||= other !== name;
  showFailure(failure);
  try {
    await loadModel({ withValues: true });
    await PAGES.get(name)(show, failure);
  } catch (error) {
    showFailure(error);
  }
}

const openLink = () =>
  openPage(restore() ? null : new Error("This link is damaged, so the page starts empty."));

/** Pages are opened in place, as a load would lose the key. */
function followLink(click) {
  const link = click.target.closest("a[href^='?']");
  if (!link || click.ctrlKey || click.metaKey || click.shiftKey) return;
  click.preventDefault();
  history.pushState(null, "", link.search + location.hash);
  openPage();
}

/** A phone shows one pane of a page at a time, so that an edit in one never moves another. */
function startPanes(nav) {
  const show = (chosen) => {
    for (const button of nav.children) button.ariaPressed = button === chosen;
    for (const part of nav.parentNode.querySelectorAll("[data-pane]")) {
      part.classList.toggle("other-pane", part.dataset.pane !== chosen.value);
    }
    scrollTo(0, 0);
  };
  for (const button of nav.children) button.onclick = () => show(button);
  show(nav.querySelector("[aria-pressed]"));
}

/** A refused key doesn't take the place of one that works on other pages. */
async function useKey(submit) {
  submit.preventDefault();
  const previous = service.key;
  service.key = byId("key").value.trim();
  byId("key").value = "";
  await openLink();
  if (byId("key-form").hidden || !byId("failure").hidden) return;
  service.key = previous;
  showFailure(new Error("That key was not accepted."));
}

document.querySelectorAll(".panes").forEach(startPanes);
addEventListener("click", followLink);
addEventListener("popstate", openLink);
byId("key-form").onsubmit = useKey;
if (document.body.dataset.access === "key") askForKey(currentPage() !== "try");
else openLink();
