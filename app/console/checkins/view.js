// The Check-ins view: the log with its filters and downloads, manual check-in, and the doors.

import { PATIENCE } from "../api.js";
import { isDialogOpen } from "../dialogs.js";
import { element, fill, update } from "../dom.js";
import { count, deviceZone, startOf } from "../format.js";
import { erasureHoldNote, pollGallery } from "../gallery.js";
import { currentRoute, linkTo, updateRoute } from "../route.js";
import { logForm } from "../settings/forms.js";
import { webhookWarning } from "../settings/webhook.js";
import {
  alertLine,
  attempt,
  button,
  dayInput,
  download,
  emptyState,
  field,
  pageTitle,
  personTitle,
  showError,
} from "../widgets.js";
import { doorList, missList } from "./doors.js";
import { logRows } from "./log.js";
import { manualCheckinList } from "./manual.js";

const galleryNotes = (gallery) => [erasureHoldNote(gallery), webhookWarning(gallery.webhook)];
const missedCounts = (doors) => String(doors.map((door) => door.missed));
const logSettings = (gallery) => String([gallery?.id, gallery?.keep_checkins_days, gallery?.time_zone]);

export async function checkinsView(context) {
  const { api, gallery } = context;
  const title = pageTitle("Check-ins");
  let onUpdate;
  pollGallery(api, (current) => {
    if (logSettings(current) === logSettings(gallery)) return onUpdate?.(current);
    if (!isDialogOpen()) context.reload({ moveFocus: false });
  });
  const doors = doorList(api);
  let knownDoors = await doors.refresh();
  if (!gallery?.keep_checkins_days) {
    onUpdate = doors.refresh;
    const about = "The log records who came and when, and why a visit was missed. It keeps no picture.";
    const logOff = emptyState("The check-in log is off", element("p.muted", about), logForm(context));
    return [title, doors.warnings, doors.node, logOff];
  }
  const route = currentRoute();
  const person = route.person && (await api.get(`identities/${encodeURIComponent(route.person)}`));
  const search = element("input", { type: "search", autocomplete: "off", maxlength: 200, oninput: applyFilters });
  const [from, to] = [route.from, route.to].map((value) => dayInput({ value, onchange: applyFilters }));
  const alert = alertLine();
  const door = element("select", { onchange: applyFilters });
  const doorField = field("Door", door);
  const log = logRows(api);
  const misses = missList(api);
  const people = manualCheckinList(api, alert, person);

  const filter = () => ({
    identity_id: person?.id,
    search: search.value.trim(),
    door: door.value,
    since: from.value && from.validity.valid && startOf(from.value),
    until: to.value && to.validity.valid && startOf(to.value, 1),
  });

  function applyFilters() {
    updateRoute({ from: from.value, to: to.value, door: door.value });
    fill(alert, [from, to].some((day) => !day.validity.valid) && "Check the year: that day is not used as a filter.");
    people.show(filter().search);
    Promise.all([log.show(filter()), misses.show(filter())]).catch((error) => showError(alert, error));
  }

  /** Offers the known doors, and the chosen one even if it has been forgotten. */
  function offerDoors(chosen = "") {
    const names = new Set(["", ...knownDoors.map(({ name }) => name), chosen]);
    update(
      door,
      [...names].map((name) => element("option", { value: name }, name || "All doors")),
    );
    door.value = chosen;
    doorField.hidden = names.size === 1;
    misses.node.hidden = doorField.hidden;
  }

  const downloadButton = (label, format) =>
    button(label, () =>
      attempt(filters, alert, async () => {
        const options = { query: { ...filter(), format }, read: (blob) => blob, patience: PATIENCE.write };
        download(await api.send("GET", "checkins", options), `checkins-${api.gallery}.${format}`);
      }),
    );
  const filters = element(
    "div.filters",
    person ? null : field("Name or member number", search),
    doorField,
    field("From", from),
    field("To", to),
    downloadButton("Download for Excel", "xlsx"),
    downloadButton("Download CSV", "csv"),
  );

  offerDoors(route.door);
  await Promise.all([log.show(filter()), misses.show(filter())]);
  people.show("");
  const notices = element("div.stack", { role: "status" }, galleryNotes(gallery));
  let { version } = gallery;
  onUpdate = async (current) => {
    update(notices, galleryNotes(current));
    const missedBefore = missedCounts(knownDoors);
    knownDoors = await doors.refresh();
    if (missedCounts(knownDoors) !== missedBefore) await misses.show(filter());
    offerDoors(door.value);
    if (current.version === version || isDialogOpen()) return;
    // People may have been renamed, merged or erased, along with their rows.
    await Promise.all([log.refresh(), misses.show(filter()), people.show(filter().search)]);
    version = current.version;
  };
  return [
    element("div.page-head", element("div", title, element("p.muted", summary(gallery, person)))),
    notices,
    doors.warnings,
    doors.node,
    filters,
    alert,
    people.node,
    element("div.beside", log.node, misses.node),
  ];
}

function summary({ name, keep_checkins_days: days, time_zone: zone }, person) {
  const link = (view, text) => element("a", { href: linkTo(view, { gallery: name }) }, text);
  if (person) return ["Of ", personTitle(person), ". ", link("checkins", "Show everyone")];
  return [
    `Kept for ${count(days, "day")}. To check someone in by hand, search for them. `,
    zone !== deviceZone() && [
      `Times here are this device's, and in a download ${zone}'s. `,
      link("settings", "Change"),
    ],
  ];
}
