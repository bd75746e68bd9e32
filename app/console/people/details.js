// What is kept on a person beside their name: a member number, and the days of their consent and erasure.

import { element } from "../dom.js";
import { date, dayOf, startOf } from "../format.js";
import { field, personName } from "../widgets.js";

/** `changes()` gives only what was edited, so that it cannot undo what someone else has set meanwhile. */
export function detailFields(person = {}) {
  const today = dayOf(Date.now());
  const day = (time) => element("input", { type: "date", value: time && dayOf(time) });
  const inputs = {
    external_id: element("input", {
      type: "text",
      value: person.external_id,
      maxlength: 200,
      autocomplete: "off",
      spellcheck: "false",
    }),
    consented_at: day(person.consented_at),
    expires_at: day(person.expires_at),
  };
  inputs.consented_at.oninput = ({ target }) => (target.max = today);
  // A day that has begun would erase them at once.
  inputs.expires_at.oninput = ({ target }) => (target.min = dayOf(startOf(today, 1)));
  const read = ({ type, value }) => (value.trim() ? (type === "date" ? startOf(value) : value.trim()) : null);
  const changes = () =>
    Object.fromEntries(
      Object.entries(inputs)
        .filter(([, input]) => input.value !== input.defaultValue)
        .map(([name, input]) => [name, read(input)]),
    );
  const node = element(
    "div.stack",
    field("Member number", inputs.external_id, "Their id in your own records. It tells two people of one name apart."),
    element(
      "div.fields",
      field("Consent given on", inputs.consented_at),
      field("Erase on", inputs.expires_at, "They are erased for good as that day begins."),
    ),
  );
  return { node, changes };
}

export const detailFacts = (person) => ({
  "Member number": person.external_id ? personName(person.external_id) : "None",
  Enrolled: date(person.created_at),
  Consent: person.consented_at ? date(person.consented_at) : "Not recorded",
  "To be erased": person.expires_at ? date(person.expires_at) : "Never",
});
