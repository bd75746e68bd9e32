// Check-ins: who came and when, the newest first.

import { pause } from "../api.js";
import { element, fill } from "../dom.js";
import { clock, count, date, startOf } from "../format.js";
import { currentRoute, linkTo, remember } from "../route.js";
import { logForm } from "../settings/log.js";
import {
  alertLine,
  attempt,
  button,
  download,
  emptyState,
  field,
  pageTitle,
  personLabel,
  showError,
  table,
  tableRow,
} from "../widgets.js";

const ROWS_PER_PAGE = 50;
const REFRESH_MILLISECONDS = 5000;

export async function checkinsView(context) {
  const { api, gallery } = context;
  const title = pageTitle("Check-ins");
  if (!gallery?.keep_checkins_days) {
    const about = "With the log on, the Desk records who came and when. It keeps no picture, and no stranger.";
    return [title, emptyState("The check-in log is off", element("p.muted", about), logForm(context))];
  }
  const route = currentRoute();
  const [from, to] = [route.from, route.to].map((value) =>
    element("input", { type: "date", value, onchange: refilter }),
  );
  const alert = alertLine();
  const list = element("section.card", { "aria-label": "Check-ins" });
  const rows = element("div.scrolls");
  const more = button("Show earlier", () => attempt(list, alert, () => load(shown.next_cursor)));
  const exportButton = button("Download CSV", () =>
    attempt(list, alert, async () =>
      download(await api.file("checkins", { ...filter(), format: "csv" }), `checkins-${api.gallery}.csv`),
    ),
  );
  let shown = { items: [] };
  let latestRequest = 0;

  const filter = () => ({
    identity_id: route.person,
    since: from.value && startOf(from.value),
    until: to.value && startOf(to.value, 1),
  });

  const row = (checkin) =>
    tableRow(
      element(
        "a",
        { href: linkTo("checkins", { gallery: api.gallery, person: checkin.identity_id }) },
        personLabel({ ...checkin, name: checkin.identity }),
      ),
      date(checkin.at),
      clock(checkin.at),
    );

  async function load(cursor) {
    const request = ++latestRequest;
    const page = await api.get("checkins", { ...filter(), order: "newest", limit: ROWS_PER_PAGE, cursor });
    if (request !== latestRequest) return;
    const before = JSON.stringify(shown.items);
    shown = { ...page, items: [...(cursor ? shown.items : []), ...page.items] };
    more.hidden = !shown.next_cursor;
    fill(alert);
    if (rows.firstChild && JSON.stringify(shown.items) === before) return; // a redraw would drop the focus
    fill(
      rows,
      shown.items.length
        ? table(["Name", "Day", "Time"], shown.items.map(row))
        : element("p.muted", "No check-ins to show. They appear here as the Desk greets people."),
    );
  }

  const refresh = () => load().catch((error) => showError(alert, error));

  function refilter() {
    remember({ from: from.value, to: to.value });
    refresh();
  }

  /** Until the user asks for earlier rows, which a refresh would take away. */
  async function follow() {
    while (!api.signal.aborted) {
      await pause(REFRESH_MILLISECONDS);
      if (!document.hidden && !list.ariaBusy && shown.items.length <= ROWS_PER_PAGE) await refresh();
    }
  }

  await load();
  follow();
  const everyone = element("a", { href: linkTo("checkins", { gallery: api.gallery }) }, "Show everyone");
  const about = route.person ? ["Of one person. ", everyone] : `Kept for ${count(gallery.keep_checkins_days, "day")}`;
  return [
    element(
      "div.page-head",
      element("div", title, element("p.muted", about)),
      element("div.filters", field("From", from), field("To", to), exportButton),
    ),
    alert,
    fill(list, rows, more),
  ];
}
