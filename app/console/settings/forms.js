// The forms for the check-in log, the time zone and the photo check, and saving a setting safely.

import { askWithVersion } from "../dialogs.js";
import { element, update } from "../dom.js";
import { count, deviceZone, percent } from "../format.js";
import { countCheckins, fetchSameGallery } from "../gallery.js";
import { announce, button, card, checkbox, field, form, menu, note, submitButton, withSubmit } from "../widgets.js";

const CHANGED_ELSEWHERE = "Nothing was saved, as this setting was changed elsewhere. The page now shows it as it is.";
const DEFAULT_KEEP_DAYS = 90;
const INTERVALS = { 60: "1 minute", 300: "5 minutes", 1800: "30 minutes", 7200: "2 hours", 43200: "12 hours" };
const MODES = { off: "Off", mark: "Mark it, and let it through", refuse: "Refuse it" };
const NOT_JUDGED_REASONS = {
  grey: "the picture was grey or infrared",
  too_dark: "the picture was too dark",
  too_small: "the face was too small",
  no_surroundings: "the picture was cropped to the face",
  networks_missing: "the server lacked the check's networks",
};

/**
 * Runs `change` with the gallery's current version, unless `isUnchanged` finds that the setting was changed elsewhere.
 * `change` resolves to the message to show. In both cases the page is drawn again.
 */
export async function changeSetting(context, isUnchanged, change) {
  const { api, reload } = context;
  const current = await fetchSameGallery(context);
  announce(api, (await isUnchanged(current)) ? await change({ if_version: current.version }) : CHANGED_ELSEWHERE);
  reload();
}

/** Saves the `wanted` settings that differ from the ones on the page. */
function saveSettings(context, wanted, outcome) {
  const { api, gallery: shown } = context;
  const body = Object.fromEntries(Object.entries(wanted).filter(([name, value]) => value !== shown[name]));
  const checked = Object.keys(Object.keys(body).length ? body : wanted); // the settings that `outcome` speaks of
  return changeSetting(
    context,
    (current) => checked.every((name) => current[name] === shown[name]),
    (query) => api.send("PATCH", `galleries/${shown.name}`, { query, body }).then(() => outcome),
  );
}

export function logForm(context) {
  const { api, gallery } = context;
  if (!gallery) return element("p.muted", "Enrol someone, or make a key: that creates the gallery.");
  const kept = gallery.keep_checkins_days;
  const days = element("input", {
    type: "number",
    min: 1,
    max: 3650,
    required: true,
    value: kept ?? DEFAULT_KEEP_DAYS,
  });

  const save = (value) =>
    saveSettings(
      context,
      { keep_checkins_days: value },
      value ? `Check-ins are kept for ${count(value, "day")}.` : "No check-ins are kept now.",
    );
  const askToErase = (value) =>
    askWithVersion(async () => {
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
    field("Check in people whom CompreFace clients recognise", compreface, "Such as Double Take."),
    element("div.row", submitButton("Save days and visits", "plain")),
  );
}

export function photoCheckCard(context) {
  const { gallery } = context;
  const mode = menu(MODES, gallery.photo_check);
  const threshold = element("input", {
    type: "number",
    min: 0.01,
    max: 0.99,
    step: "any",
    required: true,
    value: gallery.photo_check_threshold,
  });

  const recent = element("div.stack");
  const showRecent = ({ photo_check_status: status }) => update(recent, status && recentVisits(status));
  showRecent(gallery);
  context.onGalleryUpdate(showRecent);

  function save() {
    const wanted = { photo_check: mode.value, photo_check_threshold: threshold.valueAsNumber };
    return saveSettings(context, wanted, "The photo check is saved.");
  }

  return card(
    "Photo check",
    element(
      "p.muted",
      "It deters someone who holds a member's photo up to a colour camera. It is no security control: a picture " +
        "that fills the frame usually passes. Mark first, to see how it suits your camera.",
    ),
    recent,
    form(
      save,
      field("A visit that looks like a picture", mode),
      field("Threshold", threshold, "Lower it if real people are marked. More pictures then pass."),
      element("div.row", submitButton("Save photo check", "plain")),
    ),
  );
}

function recentVisits({ problem, visits, marked, not_judged: notJudged }) {
  const share = `${percent(marked / visits)} looked like a picture: ${marked} of the last ${count(visits, "visit")}.`;
  return [
    problem && note(element("p", problem)),
    element("p", visits ? share : "No visit has been checked at this threshold yet."),
    ...Object.entries(notJudged).map(([reason, number]) =>
      element("p", `${count(number, "visit")} could not be judged, as ${NOT_JUDGED_REASONS[reason]}.`),
    ),
  ];
}
