// Formatting of numbers, dates and times.

export const number = (value) => value.toLocaleString("en");
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
/** Converts a rate to a percentage without rounding noise: 0.07 gives 7, not 7.000000000000001. */
export const inPercent = (rate) => Number((100 * rate).toPrecision(10));
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const fieldName = (name) => sentence(name.replaceAll("_", " ").replace(/\bpca\b/, "PCA"));
export const cssPercent = (share) => `${100 * share}%`;

/** Formats a distance. Distances differ by orders of magnitude between recipes. */
export function distance(value) {
  if (value < 10) return value.toFixed(3);
  return value < 1e6 ? value.toLocaleString("en", { maximumSignificantDigits: 4 }) : value.toExponential(2);
}

export const date = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
export const clock = (time) => new Date(time).toLocaleTimeString(undefined, { timeStyle: "short" });

export const deviceZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Returns the start of a local day, plus `later` days, in ISO 8601. Daylight saving time can move it from midnight. */
export function startOf(day, later = 0) {
  const [year, month, dayOfMonth] = day.split("-").map(Number);
  return new Date(year, month - 1, dayOfMonth + later).toISOString();
}

export const gallerySize = (gallery) =>
  `${count(gallery.identity_count, "person", "people")} · ${count(gallery.image_count, "image")}`;
