// Manual check-in: the list of people above the log, and the staff's actions on people and rows.

import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { openEnrolment } from "../enrol/dialog.js";
import { clock, date } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { announce, attempt, button, field, personLabel, personTitle, showError } from "../widgets.js";
import { PHOTO_REASONS } from "../words.js";

const MAX_SEARCH_RESULTS = 5;
const CHECKIN_REASONS = ["often_by_hand", "only_just_named"];

/**
 * Builds the list above the log. `show(search)` lists the search results or, without a search, the people whom the
 * camera often misses. With `person`, the list shows only that person.
 */
export function manualCheckinList(api, alert, person) {
  const node = element("section.card", { hidden: true });
  let latestRequest = 0;

  async function listed(search) {
    if (person) return { title: "By hand", people: [await api.get(`identities/${person.id}`)] };
    if (search) {
      const found = await api.get("identities", { search, limit: MAX_SEARCH_RESULTS });
      return { title: "By hand", people: found.items, hasMore: Boolean(found.next_cursor) };
    }
    const needs = (await api.get("model")).needs_photo.filter(({ reason }) => CHECKIN_REASONS.includes(reason));
    const people = needs.map(({ identity, reason }) => ({ ...identity, remark: PHOTO_REASONS[reason] }));
    return { title: "A picture from the desk's camera would help", people };
  }

  async function show(search) {
    const request = ++latestRequest;
    try {
      const { title, people, hasMore } = await listed(search);
      if (request !== latestRequest) return;
      const onDone = () => search || person || show(search); // a new photo removes the person from the list
      const rows = people.map((one) => personRow(api, one, { alert, onDone, remark: one.remark }));
      node.hidden = !people.length && !search;
      fill(
        node,
        element("h2", title),
        rows.length
          ? element("ul.notes", { "aria-label": title }, rows)
          : element("p.muted", "Nobody has such a name or number."),
        hasMore && element("p.hint", "More people have such a name. Type more of it."),
      );
    } catch (error) {
      if (error.code === "identity_not_found") node.hidden = true;
      showError(alert, error);
    }
  }

  return { node, show };
}

/** Checks a person in at the time `at`, or now. */
export async function checkIn(api, person, at) {
  let isNew;
  const checkin = await api.send("POST", "checkins", {
    body: { identity_id: person.id, at },
    onStatus: (status) => (isNew = status === 201),
  });
  announce(api, personTitle(person), isNew ? " is" : " was already", ` checked in, ${when(checkin)}.`);
}

const when = ({ at }) => `${date(at)} at ${clock(at)}`;

function checkInEarlier(api, person) {
  const time = element("input", { type: "datetime-local", required: true });
  // The Swedish locale writes the local time in ISO 8601.
  time.oninput = () => (time.max = new Date().toLocaleString("sv").slice(0, 16).replace(" ", "T"));
  const action = () => checkIn(api, person, new Date(time.value).toISOString());
  const title = ["When did ", personTitle(person), " come?"];
  return ask({ title, verb: "Check in", signal: api.signal, action }, field("Day and time", time));
}

export const removeCheckin = (api, checkin) =>
  ask(
    {
      title: "Remove this check-in?",
      verb: "Remove",
      destructive: true,
      signal: api.signal,
      action: () => api.delete(`checkins/${checkin.id}`),
    },
    element("p", personTitle({ ...checkin, name: checkin.identity }), ` on ${when(checkin)}.`),
    element("p.muted", "Another system that has received it keeps its copy, unless it handles removals."),
  );

/** Builds a list item with the staff's actions for one person. `onDone` is called after each action. */
function personRow(api, person, { alert, onDone, remark }) {
  const action = (label, change, kind) => {
    const control = button(label, () => attempt(row, alert, () => change().then(onDone)), `${kind}.small`);
    return Object.assign(control, { ariaLabel: `${label}: ${person.name} ${person.external_id ?? ""}`.trim() });
  };
  const row = element(
    "li.media.wraps",
    "cover_image_id" in person && thumbnail(api, person.cover_image_id),
    element("div", personLabel(person), remark && element("p.hint", remark)),
    element(
      "div.row.last",
      action("Check in", () => checkIn(api, person), "plain"),
      action("Came earlier", () => checkInEarlier(api, person), "quiet"),
      action("Take a picture", () => openEnrolment(api, { person, withCamera: true }), "quiet"),
    ),
  );
  return row;
}
