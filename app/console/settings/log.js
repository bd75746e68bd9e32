// Turn the check-in log on or off, and say how long it is kept.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { count } from "../format.js";
import { button, field, form, toast, withSubmit } from "../widgets.js";

const USUAL_DAYS = 90;

export function logForm({ api, gallery, reload }) {
  if (!gallery) return element("p.muted", "Enrol someone first: that creates the gallery.");
  const kept = gallery.keep_checkins_days;
  const days = element("input", { type: "number", min: 1, max: 3650, required: true, value: kept ?? USUAL_DAYS });
  const send = (value) => api.send("PATCH", `galleries/${gallery.name}`, { body: { keep_checkins_days: value } });

  async function keepFor(value) {
    if (!kept || value >= kept) await send(value);
    else if (!(await askToErase(value))) return;
    toast(value ? `Check-ins are kept for ${count(value, "day")}.` : "The log is off, and erased.");
    reload();
  }

  const askToErase = (value) =>
    ask(
      {
        title: value ? "Shorten the log?" : "Turn the log off?",
        verb: "Erase",
        destructive: true,
        signal: api.signal,
        action: () => send(value),
      },
      element("p", `This erases ${value ? `check-ins older than ${count(value, "day")}` : "every check-in"} for good.`),
    );

  return form(
    () => keepFor(days.valueAsNumber),
    withSubmit(field("Days to keep each check-in", days), kept ? "Save" : "Turn on", kept ? "plain" : "primary"),
    kept &&
      element(
        "div.row",
        button("Turn off and erase", () => keepFor(null), "plain.danger"),
      ),
  );
}
