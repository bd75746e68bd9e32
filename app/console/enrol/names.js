// A typed name: suggestions while typing, and a confirmation if the name is already enrolled.

import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { detailChanges, fetchPerson } from "../people/details.js";
import { personOption } from "../people/picker.js";
import { choices, table, tableRow } from "../widgets.js";

const SUGGESTIONS = 8;
let listCount = 0;

/** Returns a datalist of enrolled names for `input`. The caller must add it to the page. */
export function suggestNames(api, input) {
  const list = element("datalist", { id: `names-${++listCount}` });
  input.setAttribute("list", list.id);
  input.addEventListener("input", async () => {
    const name = input.value;
    const { items } = await api
      .get("identities", { name: name.trim(), limit: SUGGESTIONS })
      .catch(() => ({ items: [] }));
    const names = new Set(items.map((person) => person.name));
    if (name === input.value)
      fill(
        list,
        [...names].map((value) => element("option", { value })),
      );
  });
  return list;
}

/** Tells whether enrolling a new person failed because the name or the member number is taken. */
export const isTaken = (error) => error.identityIds?.length > 0;

/**
 * Shows `picture` beside the people who have the name, with the changes that the `typed` details would make. Resolves
 * to the person whom the user confirms, and throws if the user declines.
 */
export async function chooseNamesake(api, error, picture, typed = {}) {
  const people = await Promise.all(error.identityIds.map((id) => fetchPerson(api, id)));
  const options = choices(
    "Already enrolled",
    people.map((person) => personOption(api, person, null, { checked: people.length === 1, onchange: showChanges })),
  );
  const chosen = () => people.find(({ id }) => id === options.querySelector(":checked")?.value);
  const changes = element("div.stack.tight.wrapping");

  function showChanges() {
    const rows = chosen() ? detailChanges(chosen(), typed).map((cells) => tableRow(...cells)) : [];
    fill(
      changes,
      rows.length > 0 && [
        element("h3", "If a photo is accepted, their details change too"),
        table(["", "Now", "After"], rows),
      ],
    );
  }

  showChanges();
  const isSame = await ask(
    { title: "Is this the same person?", verb: "Yes, add to them", refusal: "No", signal: api.signal },
    element("p", "That name or member number is already enrolled."),
    element("div.namesakes", element("figure", picture, element("figcaption", "This face")), options),
    changes,
  );
  if (!isSame)
    throw new Error("Nothing was enrolled. Use another name, or give each of the two a member number of their own.");
  return chosen();
}
