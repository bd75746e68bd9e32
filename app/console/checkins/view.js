// The Check-ins view: the log with its filters and downloads, and manual check-in.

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
import { logRows } from "./log.js";
import { manualCheckinList } from "./manual.js";

const galleryNotes = (gallery) => [erasureHoldNote(gallery), webhookWarning(gallery.webhook)];
const logSettings = (gallery) => String([gallery?.id, gallery?.keep_checkins_days, gallery?.time_zone]);

export async function checkinsView(context) {
  const { api, gallery } = context;
  const title = pageTitle("Check-ins");
  let onUpdate;
  pollGallery(api, (current) => {
    if (logSettings(current) === logSettings(gallery)) return onUpdate?.(current);
    if (!isDialogOpen()) context.reload({ moveFocus: false });
  });
  if (!gallery?.keep_checkins_days) {
    const about = "With the log on, the Desk records who came and when. It keeps no picture, and no stranger.";
    return [title, emptyState("The check-in log is off", element("p.muted", about), logForm(context))];
  }
  const route = currentRoute();
  const person = route.person && (await api.get(`identities/${encodeURIComponent(route.person)}`));
  const search = element("input", { type: "search", autocomplete: "off", maxlength: 200, oninput: applyFilters });
  const [from, to] = [route.from, route.to].map((value) => dayInput({ value, onchange: applyFilters }));
  const alert = alertLine();
  const log = logRows(api);
  const people = manualCheckinList(api, alert, person);

  const filter = () => ({
    identity_id: person?.id,
    search: search.value.trim(),
    since: from.value && from.validity.valid && startOf(from.value),
    until: to.value && to.validity.valid && startOf(to.value, 1),
  });

  function applyFilters() {
    updateRoute({ from: from.value, to: to.value });
    fill(alert, [from, to].some((day) => !day.validity.valid) && "Check the year: that day is not used as a filter.");
    people.show(filter().search);
    log.show(filter()).catch((error) => showError(alert, error));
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
    field("From", from),
    field("To", to),
    downloadButton("Download for Excel", "xlsx"),
    downloadButton("Download CSV", "csv"),
  );

  await log.show(filter());
  people.show("");
  const notices = element("div.stack", { role: "status" }, galleryNotes(gallery));
  let { version } = gallery;
  onUpdate = async (current) => {
    update(notices, galleryNotes(current));
    if (current.version === version || isDialogOpen()) return;
    // People may have been renamed, merged or erased, along with their rows.
    await Promise.all([log.refresh(), people.show(filter().search)]);
    version = current.version;
  };
  return [
    element("div.page-head", element("div", title, element("p.muted", summary(gallery, person)))),
    notices,
    filters,
    alert,
    people.node,
    log.node,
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
