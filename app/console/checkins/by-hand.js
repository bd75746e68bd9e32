// What staff do for someone whom the camera missed or mistook.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { openEnrolment } from "../enrol/dialog.js";
import { clock, date } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { announce, attempt, button, field, personLabel, personTitle } from "../widgets.js";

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
export function personRow(api, person, { alert, onDone, remark }) {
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
