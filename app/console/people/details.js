// What is kept on a person beside their name: a member number, and the days of their consent, membership and erasure.
// Days are the gallery's. A person who has any comes with its `time_zone`.

import { element } from "../dom.js";
import { field, personName } from "../widgets.js";

/** As a date field holds it. Swedish writes ISO 8601. */
const dayIn = (time, timeZone) => new Date(time).toLocaleDateString("sv", { timeZone });

/** `changes()` gives only what was edited, so that it cannot undo what someone else has set meanwhile. */
export function detailFields(person = {}) {
  const day = (time) => element("input", { type: "date", max: "9999-12-31", value: time && dayIn(time, person.time_zone) });
  const inputs = {
    external_id: element("input", {
      type: "text",
      value: person.external_id,
      maxlength: 200,
      autocomplete: "off",
      spellcheck: "false",
    }),
    consented_at: day(person.consented_at),
    valid_until: day(person.valid_until),
    expires_at: day(person.expires_at),
  };
  const today = [dayIn(Date.now(), person.time_zone), dayIn(Date.now())].sort(); // there, and where the user is
  inputs.consented_at.oninput = ({ target }) => (target.max = today[1]);
  inputs.expires_at.oninput = ({ target }) => (target.min = today[1]);
  const changes = () =>
    Object.fromEntries(
      Object.entries(inputs)
        .filter(([, input]) => input.value !== input.defaultValue)
        .map(([name, input]) => [name, input.value.trim() || null]),
    );
  const node = element(
    "div.stack",
    field("Member number", inputs.external_id, "Their id in your own records. It tells two people of one name apart."),
    element(
      "div.fields",
      field("Consent given on", inputs.consented_at),
      field("Member until", inputs.valid_until, "After that day they are asked to see the staff. Nothing is erased."),
      field("Erase after", inputs.expires_at, "They are erased for good as that day ends."),
    ),
  );
  return { node, changes };
}

export function detailFacts(person) {
  const timeZone = person.time_zone;
  const date = (time, style) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeZone, ...style });
  const isDaysEnd = (time) => dayIn(time, timeZone) !== dayIn(Date.parse(time) + 1000, timeZone);
  const end = (time) => date(time, !isDaysEnd(time) && { timeStyle: "short" });
  return {
    "Member number": person.external_id ? personName(person.external_id) : "None",
    Enrolled: date(person.created_at),
    Consent: person.consented_at ? date(person.consented_at) : "Not recorded",
    [person.lapsed ? "Lapsed after" : "Member until"]: person.valid_until ? end(person.valid_until) : "No end",
    "Erased after": person.expires_at ? end(person.expires_at) : "Never",
  };
}

export const withTimeZone = async (api, person) => ({
  ...person,
  time_zone: (await api.get(`galleries/${api.gallery}`)).time_zone,
});
