// The log's rows, the newest first. New ones come in at the top, however many earlier ones are shown.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { clock, date } from "../format.js";
import { whenVisible } from "../gallery.js";
import { linkTo } from "../route.js";
import { alertLine, attempt, button, personLabel, recoverFocus, showError, table, tableRow } from "../widgets.js";
import { removeCheckin } from "./manual.js";

const ROWS_PER_PAGE = 50;
const MAX_ROWS_PER_REQUEST = 1000;
const WAIT_SECONDS = PATIENCE.read - 5;
const RETRY_MILLISECONDS = 3000;
const SOURCES = { face: "Face", hand: "By hand" };
const PHOTO_CHECKS = { marked: "Looked like a picture", not_judged: "No photo check was possible" };

/** `show(filter)` fills `node`, and follows the log until it is called again. */
export function logRows(api) {
  const alert = alertLine();
  const grid = table(["Name", "Day", "Time", "How", ""], []);
  const rows = grid.tBodies[0];
  const none = element("p.muted", "No check-ins to show. They appear here as the Desk greets people.");
  const more = button("Show earlier", () => attempt(node, alert, showEarlier));
  const node = element("section.card", { "aria-label": "Check-ins", tabindex: -1 });
  let showing = new AbortController();
  let read, earlier, shownFilter;

  function row(checkin) {
    const remove = button("Remove", async () => (await removeCheckin(api, checkin)) && takeOut(line), "quiet.small");
    remove.ariaLabel = `Remove the check-in of ${checkin.identity} at ${clock(checkin.at)}`;
    const link = { href: linkTo("checkins", { gallery: api.gallery, person: checkin.identity_id }) };
    const doubt = PHOTO_CHECKS[checkin.photo_check];
    const line = tableRow(
      element("a", link, personLabel({ ...checkin, name: checkin.identity })),
      date(checkin.at),
      clock(checkin.at),
      [SOURCES[checkin.source], doubt && [" ", element("span.badge.unknown", doubt)]],
      remove,
    );
    line.dataset.id = checkin.id;
    return line;
  }

  function takeOut(line) {
    line.remove();
    settle();
    recoverFocus(node);
  }

  function settle() {
    grid.hidden = !rows.firstChild;
    none.hidden = !grid.hidden;
    more.hidden = !earlier;
  }

  async function showEarlier() {
    const page = await read({ order: "newest", cursor: earlier });
    rows.append(...page.items.map(row));
    earlier = page.next_cursor;
    settle();
  }

  async function show(filter, limit = ROWS_PER_PAGE) {
    shownFilter = filter;
    showing.abort();
    showing = new AbortController();
    const signal = AbortSignal.any([api.signal, showing.signal]);
    read = (query) => api.send("GET", "checkins", { query: { ...filter, limit: ROWS_PER_PAGE, ...query }, signal });
    earlier = null;
    const page = await read({ order: "newest", limit });
    fill(rows, page.items.map(row));
    fill(alert);
    earlier = page.next_cursor;
    settle();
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
        settle();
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

  return { refresh, node: fill(node, alert, element("div.scrolls.log", grid), none, more), show };
}
