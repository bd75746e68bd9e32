// A person's details: the member number, and the dates of consent, end of membership and erasure. Dates are in the
// gallery's time zone, which `fetchPerson` adds to the person as `time_zone`.

import { element } from "../dom.js";
import { dayInput, field, personName } from "../widgets.js";

/** Formats a time as the value of a date input. The Swedish locale writes ISO 8601. */
const dayIn = (time, timeZone) => new Date(time).toLocaleDateString("sv", { timeZone });

/**
 * Builds the fields. `changes()` returns only the edited values, so it cannot undo someone else's concurrent change.
 */
export function detailFields(person = {}) {
  const day = (time) => dayInput({ value: time && dayIn(time, person.time_zone) });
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
  // Today's date in the gallery's zone and in the device's, the earlier first.
  const today = [dayIn(Date.now(), person.time_zone), dayIn(Date.now())].sort();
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

const DAYS = { consented_at: "Consent", valid_until: "Member until", expires_at: "Erased after" };
const dateIn = (time, timeZone, style) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeZone, ...style });

/** Only a consent that is dated on the day of a refusal, or later, overrules the refusal. The server has the same rule. */
export const hasDeclined = ({ consent, consented_at: time }) =>
  consent?.given === false && !(Date.parse(time) > Date.parse(consent.at) - 24 * 3600 * 1000);

function consentFact(person) {
  const { consent, consented_at: time, time_zone: zone } = person;
  if (hasDeclined(person)) return `Declined on ${dateIn(consent.at, zone)}`;
  if (!time) return "Not recorded";
  return dateIn(time, zone) + (Date.parse(consent?.at) === Date.parse(time) ? ", by invitation" : "");
}

export function dateFacts(person) {
  const { valid_until: until, expires_at: expiry, time_zone: zone } = person;
  const isEndOfDay = (time) => dayIn(time, zone) !== dayIn(Date.parse(time) + 1000, zone);
  const end = (time) => dateIn(time, zone, !isEndOfDay(time) && { timeStyle: "short" });
  return {
    [DAYS.consented_at]: consentFact(person),
    [DAYS.valid_until]: until ? end(until) : "No end",
    [DAYS.expires_at]: expiry ? end(expiry) : "Never",
  };
}

export function detailFacts(person) {
  const days = Object.entries(dateFacts(person));
  return [
    ["Member number", person.external_id ? personName(person.external_id) : "None"],
    ["Enrolled", dateIn(person.created_at, person.time_zone)],
    ...days.map(([term, text]) => [person.lapsed && term === DAYS.valid_until ? "Lapsed after" : term, text]),
  ];
}

/** Lists the changes that the `typed` details would make, each as `[term, now, after]`. */
export function detailChanges(person, typed) {
  const now = dateFacts(person);
  return [
    ["Member number", person.external_id ?? "None", typed.external_id],
    ...Object.entries(DAYS).map(([name, term]) => [term, now[term], typed[name] && dateIn(typed[name], "UTC")]),
  ].filter(([, before, after]) => after && after !== before);
}

export async function fetchPerson(api, id) {
  const person = await api.get(`identities/${id}`);
  return { ...person, time_zone: (await api.get(`galleries/${api.gallery}`)).time_zone };
}
