// Turn the check-in log on or off, and say how long it is kept and what counts as a visit.

import { askAsSeen } from "../dialogs.js";
import { element } from "../dom.js";
import { count, deviceZone } from "../format.js";
import { countCheckins, fetchSameGallery } from "../gallery.js";
import { button, checkbox, field, form, menu, submitButton, withSubmit } from "../widgets.js";
import { saveSettings } from "./save.js";

const USUAL_DAYS = 90;
const INTERVALS = { 60: "1 minute", 300: "5 minutes", 1800: "30 minutes", 7200: "2 hours", 43200: "12 hours" };

export function logForm(context) {
  const { api, gallery } = context;
  if (!gallery) return element("p.muted", "Enrol someone, or make a key: that creates the gallery.");
  const kept = gallery.keep_checkins_days;
  const days = element("input", { type: "number", min: 1, max: 3650, required: true, value: kept ?? USUAL_DAYS });

  const save = (value) =>
    saveSettings(
      context,
      { keep_checkins_days: value },
      value ? `Check-ins are kept for ${count(value, "day")}.` : "No check-ins are kept now.",
    );
  const askToErase = (value) =>
    askAsSeen(async () => {
      await fetchSameGallery(context);
      const erased = await countCheckins(api, { older_than_days: value });
      const which = value ? `the ${erased} older than ${count(value, "day")}` : `the whole log, ${erased},`;
      const title = value ? "Shorten the log?" : "Turn the log off?";
      return [
        { title, verb: "Erase", destructive: true, signal: api.signal, action: () => save(value) },
        element("p", `This erases ${which} for good.`),
      ];
    });
  const keepFor = (value) => (!kept || value >= kept ? save(value) : askToErase(value));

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

export function visitsForm(context) {
  const { gallery } = context;
  const zones = [gallery.time_zone, deviceZone(), "UTC", ...Intl.supportedValuesOf("timeZone")];
  const zone = menu(Object.fromEntries(zones.map((name) => [name, name.replaceAll("_", " ")])), gallery.time_zone);
  const seconds = gallery.checkin_interval_seconds;
  const interval = menu({ [seconds]: count(seconds, "second"), ...INTERVALS }, String(seconds));
  const compreface = checkbox({ checked: gallery.compreface_checkins });

  function save() {
    const wanted = {
      time_zone: zone.value,
      checkin_interval_seconds: Number(interval.value),
      compreface_checkins: compreface.checked,
    };
    return saveSettings(context, wanted, "The settings are saved.");
  }

  return form(
    save,
    field("Time zone", zone, "The gallery's days begin and end in it, and downloaded check-ins show its time."),
    field("Least time between a person's check-ins", interval, "A longer stay is still one check-in."),
    field("Check in those whom CompreFace clients recognise", compreface, "Such as Double Take."),
    element("div.row", submitButton("Save days and visits", "plain")),
  );
}
