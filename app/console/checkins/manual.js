// Manual check-in: the list of people above the log, and the staff's actions on people and rows.

import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { openEnrolment } from "../enrol/dialog.js";
import { clock, date } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { announce, attempt, button, field, personLabel, personTitle, showError } from "../widgets.js";
import { PHOTO_REASONS } from "../words.js";

const MOST_FOUND = 5;
const FROM_THE_LOG = ["often_by_hand", "only_just_named"];

/** `show(search)` fills `node`. With `person`, it lists only them. */
export function peopleAtHand(api, alert, person) {
  const node = element("section.card", { hidden: true });
  let latestRequest = 0;

  async function listed(search) {
    if (person) return { title: "By hand", people: [await api.get(`identities/${person.id}`)] };
    if (search) {
      const found = await api.get("identities", { search, limit: MOST_FOUND });
      return { title: "By hand", people: found.items, hasMore: Boolean(found.next_cursor) };
    }
    const needs = (await api.get("model")).needs_photo.filter(({ reason }) => FROM_THE_LOG.includes(reason));
    const people = needs.map(({ identity, reason }) => ({ ...identity, remark: PHOTO_REASONS[reason] }));
    return { title: "A picture from the desk's camera would help", people };
  }

  async function show(search) {
    const request = ++latestRequest;
    try {
      const { title, people, hasMore } = await listed(search);
      if (request !== latestRequest) return;
      const onDone = () => search || person || show(search); // a new picture takes someone off the list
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

/** Now, unless `at` gives a time. */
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
  time.oninput = () => (time.max = new Date().toLocaleString("sv").slice(0, 16).replace(" ", "T")); // now, in ISO 8601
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

/** A person in a list, with what can be done for them. `onDone` follows each change. */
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
