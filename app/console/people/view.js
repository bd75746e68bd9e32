// The People view: a searchable, paginated grid.

import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { firstSteps, openEnrolment } from "../enrol/dialog.js";
import { count, gallerySize, number } from "../format.js";
import { currentRoute, updateRoute } from "../route.js";
import { openSync } from "../sync/dialog.js";
import { thumbnail } from "../thumbnails.js";
import { alertLine, button, pageTitle, personLabel, recoverFocus, showError } from "../widgets.js";
import { openPerson } from "./person.js";

const PEOPLE_PER_PAGE = 24;

export async function peopleView(context) {
  const title = pageTitle("People");
  if (!context.gallery?.identity_count) return [title, firstSteps(context)];
  const { api } = context;
  const totals = element("p.muted");
  const alert = alertLine();
  const grid = element("ul.people", { "aria-label": "People" });
  const position = element("p.muted", { role: "status" });
  const search = element("input", {
    type: "search",
    value: currentRoute().search,
    placeholder: "Name or number",
    "aria-label": "Search",
    maxlength: 200,
    oninput: () => showPage([null]),
  });
  let pageCursors = history.state?.pageCursors ?? [null]; // the cursor of each page up to this one
  let nextCursor = null;
  let latestRequest = 0;
  const previous = button("Previous", () => showPage(pageCursors.slice(0, -1)));
  const next = button("Next", () => showPage([...pageCursors, nextCursor]));
  const pager = element("div.row", previous, next);

  async function showPage(cursors) {
    const request = ++latestRequest;
    const text = search.value.trim();
    try {
      const page = await api.get("identities", { search: text, limit: PEOPLE_PER_PAGE, cursor: cursors.at(-1) });
      if (request !== latestRequest) return;
      if (!page.items.length && cursors.length > 1) return await showPage(cursors.slice(0, -1));
      [pageCursors, nextCursor] = [cursors, page.next_cursor];
      updateRoute({ search: text }, { pageCursors });
      const skipped = PEOPLE_PER_PAGE * (pageCursors.length - 1);
      const range = `Showing ${number(skipped + 1)} to ${number(skipped + page.items.length)} of ${number(page.total)}`;
      const wasPaging = pager.contains(document.activeElement);
      fill(alert);
      fill(grid, page.items.map(tile));
      fill(position, page.items.length ? range : "Nobody has such a name or number.");
      previous.disabled = pageCursors.length === 1;
      next.disabled = !nextCursor;
      pager.hidden = previous.disabled && next.disabled;
      if (wasPaging) grid.querySelector("button")?.focus();
    } catch (error) {
      if (request === latestRequest) showError(alert, error);
    }
  }

  async function refresh() {
    try {
      const gallery = (await api.get("galleries")).items.find(({ name }) => name === api.gallery);
      if (!gallery?.identity_count) return context.reload();
      fill(totals, gallerySize(gallery));
      await showPage(pageCursors);
    } catch (error) {
      showError(alert, error);
    }
  }

  function tile(person) {
    const open = async () => {
      if (!(await openPerson(api, person))) return;
      await refresh();
      recoverFocus(grid.querySelector(`[data-id="${person.id}"]`) ?? title);
    };
    return element(
      "li",
      element(
        "button.person",
        { type: "button", "data-id": person.id, onclick: open },
        thumbnail(api, person.cover_image_id),
        personLabel(person),
        element("span.hint", count(person.image_count, "image")),
        person.lapsed && element("span.hint.danger", "Lapsed"),
      ),
    );
  }

  const enrol = async (files) => (await openEnrolment(api, { files })) && refresh();
  acceptDrops(grid, enrol);
  await refresh();
  return [
    element(
      "div.page-head",
      element("div", title, totals),
      element(
        "div.row",
        search,
        button("Sync a list", async () => (await openSync(api)) && refresh()),
        button("Enrol people", () => enrol(), "primary"),
      ),
    ),
    alert,
    grid,
    element("div.row.spread", position, pager),
  ];
}
