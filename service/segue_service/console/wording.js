// How numbers, times and models are written.

const SPANS = { day: 86_400, hour: 3_600, minute: 60, second: 1 };
const NAMES = new Map([
  ["isdsrec", "ISDSRec"],
  ["epic", "EPIC"],
]);

export const modelName = (model) => NAMES.get(model) ?? model;
export const percent = (share) => `${(100 * share).toFixed(share && share < 0.1 ? 1 : 0)}%`;
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Three significant digits or the whole number, and never an exponent. */
export const amount = (number) =>
  Math.abs(number) >= 100
    ? count(Math.round(number))
    : number.toLocaleString("en", { maximumSignificantDigits: 3 });

export function duration(seconds) {
  const [unit, size] = Object.entries(SPANS).find(([, own]) => seconds >= 2 * own) ?? [];
  return unit ? counted(Math.round(seconds / size), unit) : `${seconds.toFixed(1)} seconds`;
}

/** From Unix seconds or milliseconds, or from ISO 8601, which is in UTC if it names no zone. */
export function asDate(time) {
  if (typeof time === "number") return new Date(time < 1e11 ? time * 1000 : time);
  return new Date(/[T ][\d:.]+$/.test(time) ? `${time}Z` : time);
}

/** In the reader's own time zone. */
export const moment = (time) =>
  asDate(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
