// Keeps a page up to date while someone can see it.

import { afterGesture, redraw } from "./dom.js";
import { showFailure } from "./failures.js";

const timers = new Map();

/** `draw(reply)` gives the page's parts. Only the first `ask` may throw: later ones try again. */
export async function poll(page, show, { ask, draw, seconds }) {
  async function update() {
    const parts = draw(await ask()).filter(Boolean);
    await afterGesture();
    // A part that has not changed stays, with its focus and any text selected in it.
    const kept = (part, n) =>
      part.isEqualNode(page.children[n] ?? null) ? page.children[n] : part;
    redraw(page, ...parts.map(kept));
  }
  function schedule() {
    clearTimeout(timers.get(page));
    timers.set(page, setTimeout(again, 1000 * seconds));
  }
  async function again() {
    if (page.hidden) return;
    const failure = document.hidden ? null : await update().catch((error) => error);
    if (!page.hidden) showFailure(failure);
    schedule();
  }
  await update();
  show();
  schedule();
}
