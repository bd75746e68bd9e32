// The table of check-ins, newest first. It long-polls the server for new and removed rows.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { clock, date } from "../format.js";
import { whenVisible } from "../gallery.js";
import { linkTo } from "../route.js";
import {
  alertLine,
  attempt,
  button,
  personLabel,
  personName,
  recoverFocus,
  showError,
  table,
  tableRow,
} from "../widgets.js";
import { removeCheckin } from "./manual.js";

const ROWS_PER_PAGE = 50;
const MAX_ROWS_PER_REQUEST = 1000;
const WAIT_SECONDS = PATIENCE.read - 5;
const RETRY_MILLISECONDS = 3000;
const SOURCES = { face: "Face", hand: "By hand" };
const PHOTO_CHECKS = { marked: "Looked like a picture", not_judged: "No photo check was possible" };

/** Builds the table. `show(filter)` fills `node`, and follows the log until the next call. */
export function logRows(api) {
  const alert = alertLine();
  const grid = table(["Name", "Day", "Time", "Door", "How", ""], []);
  const rows = grid.tBodies[0];
  const emptyMessage = element("p.muted", "No check-ins to show. They appear here as the Desk greets people.");
  const more = button("Show earlier", () => attempt(node, alert, showEarlier));
  const node = element("section.card", { "aria-label": "Check-ins", tabindex: -1 });
  let following = new AbortController();
  let read, earlierCursor, shownFilter;

  function row(checkin) {
    const remove = button("Remove", async () => (await removeCheckin(api, checkin)) && removeRow(line), "quiet.small");
    remove.ariaLabel = `Remove the check-in of ${checkin.identity} at ${clock(checkin.at)}`;
    const link = { href: linkTo("checkins", { gallery: api.gallery, person: checkin.identity_id }) };
    const doorLink = { href: linkTo("checkins", { gallery: api.gallery, door: checkin.door }) };
    const photoCheckLabel = PHOTO_CHECKS[checkin.photo_check];
    const line = tableRow(
      element("a", link, personLabel({ ...checkin, name: checkin.identity })),
      date(checkin.at),
      clock(checkin.at),
      checkin.door && element("a", doorLink, personName(checkin.door)),
      [SOURCES[checkin.source], photoCheckLabel && [" ", element("span.badge.unknown", photoCheckLabel)]],
      remove,
    );
    line.dataset.id = checkin.id;
    return line;
  }

  function removeRow(line) {
    line.remove();
    updateVisibility();
    recoverFocus(node);
  }

  function updateVisibility() {
    grid.hidden = !rows.firstChild;
    emptyMessage.hidden = !grid.hidden;
    more.hidden = !earlierCursor;
  }

  async function showEarlier() {
    const page = await read({ order: "newest", cursor: earlierCursor });
    rows.append(...page.items.map(row));
    earlierCursor = page.next_cursor;
    updateVisibility();
  }

  async function show(filter, limit = ROWS_PER_PAGE) {
    shownFilter = filter;
    following.abort();
    following = new AbortController();
    const signal = AbortSignal.any([api.signal, following.signal]);
    read = (query) => api.send("GET", "checkins", { query: { ...filter, limit: ROWS_PER_PAGE, ...query }, signal });
    earlierCursor = null;
    const page = await read({ order: "newest", limit });
    fill(rows, page.items.map(row));
    fill(alert);
    earlierCursor = page.next_cursor;
    updateVisibility();
    follow(page.follow_cursor, signal, () => show(filter));
  }

  async function follow(cursor, signal, startAgain) {
    while (await whenVisible(signal)) {
      try {
        const page = await read({ cursor, wait: alert.firstChild ? 0 : WAIT_SECONDS });
        cursor = page.follow_cursor;
        rows.prepend(...page.items.reverse().map(row));
        for (const id of page.removed) rows.querySelector(`[data-id="${id}"]`)?.remove();
        fill(alert);
        updateVisibility();
      } catch (error) {
        if (error.code === "stale_cursor") return startAgain().catch((next) => showError(alert, next));
        if (!signal.aborted) fill(alert, `New check-ins are not coming in. ${error.message}`);
        await pause(RETRY_MILLISECONDS);
      }
    }
  }

  /** Reads the rows again, as many as are shown. */
  const refresh = () =>
    show(shownFilter, Math.min(Math.max(rows.children.length, ROWS_PER_PAGE), MAX_ROWS_PER_REQUEST));

  return { refresh, node: fill(node, alert, element("div.scrolls.log", grid), emptyMessage, more), show };
}
