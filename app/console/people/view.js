// The People view: a searchable, paginated grid.

import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { firstSteps, openEnrolment } from "../enrol/dialog.js";
import { count, gallerySize, number } from "../format.js";
import { currentRoute, updateRoute } from "../route.js";
import { openSync } from "../sync/dialog.js";
import { thumbnail } from "../thumbnails.js";
import {
  alertLine,
  attempt,
  button,
  checkbox,
  field,
  pageTitle,
  personLabel,
  recoverFocus,
  showError,
} from "../widgets.js";
import { hasDeclined } from "./details.js";
import { inviteEveryone } from "./invitations.js";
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
  const unpictured = checkbox({ checked: currentRoute().picture === "none", onchange: () => showPage([null]) });
  const invite = button("Invite them", () => attempt(filter, alert, () => inviteEveryone(api)));
  const filter = element("div.row", field("Only people with no picture", unpictured), invite);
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
      const query = { search: text, has_picture: unpictured.checked && "false" };
      const page = await api.get("identities", { ...query, limit: PEOPLE_PER_PAGE, cursor: cursors.at(-1) });
      if (request !== latestRequest) return;
      if (!page.items.length && cursors.length > 1) return await showPage(cursors.slice(0, -1));
      [pageCursors, nextCursor] = [cursors, page.next_cursor];
      updateRoute({ search: text, picture: unpictured.checked && "none" }, { pageCursors });
      const skipped = PEOPLE_PER_PAGE * (pageCursors.length - 1);
      const range = `Showing ${number(skipped + 1)} to ${number(skipped + page.items.length)} of ${number(page.total)}`;
      const wasPaging = pager.contains(document.activeElement);
      fill(alert);
      fill(grid, page.items.map(tile));
      const nobody = text ? "Nobody has such a name or number." : "Everyone has a picture.";
      fill(position, page.items.length ? range : nobody);
      invite.hidden = !unpictured.checked || Boolean(text) || !page.total;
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
        hasDeclined(person) && element("span.hint", "Declined"),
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
    filter,
    alert,
    grid,
    element("div.row.spread", position, pager),
  ];
}
