"""Chromium, for the tests of pages."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from programs import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu"]  # Emulating one takes more time than the pages do.
LEAST_CONTRAST = """elements => {
  const luminance = (color) => {
    const linear = (c) => (c > 0.04045 ? ((c + 0.055) / 1.055) ** 2.4 : c / 12.92);
    const [red, green, blue] = color.match(/[\\d.]+/g).map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const ratios = elements.map((element) => {
    const ratio = luminance(getComputedStyle(element).color) /
      luminance(getComputedStyle(document.body).backgroundColor);
    return Math.max(ratio, 1 / ratio);
  });
  return ratios.length && Math.min(...ratios);
}"""

TIMEOUT_MS = 180_000
"""Only keeps a broken test from hanging. On a busy machine, Swagger UI can take 30 s to appear."""

expect.set_options(timeout=TIMEOUT_MS)


@contextlib.contextmanager
def open_page(**options):
    """One tab, to share between tests: a new one costs more than most tests do."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(**options)
        page.set_default_timeout(TIMEOUT_MS)
        yield page


def contrast(page, selector):
    """The lowest WCAG contrast ratio of these elements' text with the page's background."""
    return page.locator(selector).evaluate_all(LEAST_CONTRAST)
