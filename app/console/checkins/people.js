// The people above the log: those whom the search finds, or else those whom the camera has trouble with.

import { element, fill } from "../dom.js";
import { showError } from "../widgets.js";
import { PHOTO_REASONS } from "../words.js";
import { personRow } from "./by-hand.js";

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
