// The doors on the Check-ins view: each camera's state, warnings and advice, and the list of missed visits.

import { ask } from "../dialogs.js";
import { element, fill, update } from "../dom.js";
import { clock, date, number, sentence } from "../format.js";
import { linkTo } from "../route.js";
import { alertLine, attempt, button, note, personName, personTitle } from "../widgets.js";

const MISSES_PER_PAGE = 20;
// Advice needs this many misses for one reason. They must also be most of the door's misses, and this share of its
// visits, because every door sees a few strangers.
const MIN_MISSES_FOR_ADVICE = 5;
const MIN_SHARE_FOR_ADVICE = 0.2;
const REASONS = {
  not_recognised: [
    "not recognised",
    "If they are members, search for them below and take a picture with this door's camera.",
  ],
  too_far: [
    "too far away",
    "Move the camera closer, or zoom in. If they are passers-by, leave their path out of the region.",
  ],
  too_dark: ["too dark", "Light people's faces from the front, and turn the camera away from windows."],
  blurred_or_turned: ["blurred or turned away", "Mount the camera at eye level, where people stop and face it."],
  lapsed: ["lapsed", "If they have renewed, check that the member list is being synced."],
  refused: ["refused by the photo check", "If they are real people, add light, or ease the photo check in Settings."],
};
const PICTURE_WARNINGS = {
  dark: "shows a dark picture. Check the lights, and that nothing covers the lens.",
  frozen: "shows a frozen picture. Restart its camera.",
};
const NOBODY_SEEN = "Nobody was seen. If people came, test the camera with kernelface watch --check.";

const when = (time) => `${date(time)} at ${clock(time)}`;
const doorName = (door) => element("strong", personName(door.name));

/** Builds the doors' card, and their `warnings`. `refresh()` reads the doors again, and resolves to them. */
export function doorList(api) {
  const warnings = element("div.stack", { role: "status" });
  const node = element("section.card", { "aria-label": "Doors", hidden: true });

  async function refresh() {
    const { items: doors } = await api.get("doors");
    node.hidden = !doors.length;
    const notes = doors.flatMap((door) => [warning(door), advice(door)]).filter(Boolean);
    warnings.hidden = !notes.length;
    update(warnings, notes);
    update(node, element("h2", "Doors, in the last 24 hours"), element("ul.doors", doors.map(doorItem)));
    return doors;
  }

  function warning(door) {
    if (!door.quiet) {
      return door.picture !== "live" && note(element("p", doorName(door), ` ${PICTURE_WARNINGS[door.picture]}`));
    }
    const text = ` has sent nothing since ${when(door.last_reported_at)}. Check its camera, its power and its key.`;
    return note(element("p", doorName(door), text), button("Forget this door", () => forget(door), "plain.small"));
  }

  function forget(door) {
    const action = () => api.delete("doors", { door: door.name }).then(refresh);
    return ask(
      { title: ["Forget ", personName(door.name), "?"], verb: "Forget", signal: api.signal, action },
      element("p", "Its check-ins stay. It is listed again if it sends a picture."),
    );
  }

  return { node, warnings, refresh };
}

function doorItem(door) {
  const state = door.quiet ? "quiet" : door.picture;
  const badge = element(`span.badge.${state === "live" ? "named" : "unknown"}`, sentence(state));
  return element(
    "li",
    element("div.row", doorName(door), badge),
    element("p", `${number(door.named)} named, ${number(door.missed)} missed`),
    element("p.hint", `Last report: ${when(door.last_reported_at)}`),
    state === "live" && !door.named && !door.missed && element("p.hint", NOBODY_SEEN),
  );
}

function advice(door) {
  const visits = door.named + door.missed;
  const [reason, misses] = Object.entries(door.missed_by_reason).find(([, some]) => some > door.missed / 2) ?? [];
  if (!reason || misses < Math.max(MIN_MISSES_FOR_ADVICE, MIN_SHARE_FOR_ADVICE * visits)) return null;
  const [words, remedy] = REASONS[reason];
  const finding = `, ${number(misses)} of ${number(visits)} visits were ${words}. `;
  return note(element("p", "At ", doorName(door), finding, remedy));
}

/** Builds the list of misses. `show(filter)` fills `node` with the newest. */
export function missList(api) {
  const alert = alertLine();
  const list = element("ul.notes.tall");
  const emptyMessage = element("p.muted", "No missed visits to show.");
  const more = button("Show earlier misses", () => attempt(node, alert, () => show(shownFilter, earlierCursor)));
  const node = element("section.card", { "aria-label": "Missed visits", hidden: true });
  let shownFilter, earlierCursor;

  async function show(filter, cursor) {
    shownFilter = filter;
    const { identity_id, door, since, until } = filter;
    const page = await api.get("misses", { identity_id, door, since, until, cursor, limit: MISSES_PER_PAGE });
    if (filter !== shownFilter) return;
    fill(list, cursor && [...list.children], page.items.map(missItem));
    earlierCursor = page.next_cursor;
    more.hidden = !earlierCursor;
    list.hidden = !list.firstChild;
    emptyMessage.hidden = !list.hidden;
  }

  function missItem(miss) {
    const link = { href: linkTo("checkins", { gallery: api.gallery, person: miss.identity_id }) };
    return element(
      "li",
      element("strong", sentence(REASONS[miss.reason][0])),
      miss.identity && [": ", element("a", link, personTitle({ ...miss, name: miss.identity }))],
      element("p.hint", `${when(miss.at)} · `, personName(miss.door), ` · face ${miss.face_width} px wide`),
    );
  }

  const about = element("p.hint", "Visits with no check-in. They are kept for up to 7 days, with no picture.");
  return { node: fill(node, element("h2", "Missed visits"), about, alert, list, emptyMessage, more), show };
}
