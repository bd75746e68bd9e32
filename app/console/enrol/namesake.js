// A typed name never adds to an enrolled person unasked.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { personOption } from "../people/picker.js";
import { choices } from "../widgets.js";

/** Whether an enrolment of someone new failed because the name or the member number is taken. */
export const isTaken = (error) => error.identityIds?.length > 0;

/** Shows `picture` beside those who have the name. Resolves to the person that it is of, or throws. */
export async function chooseNamesake(api, error, picture) {
  const people = await Promise.all(error.identityIds.map((id) => api.get(`identities/${id}`)));
  const options = choices(
    "Already enrolled",
    people.map((person) => personOption(api, person, null, { checked: people.length === 1 })),
  );
  const isSame = await ask(
    { title: "Is this the same person?", verb: "Yes, add to them", refusal: "No", signal: api.signal },
    element("p", "That name or member number is already enrolled."),
    element("div.namesakes", element("figure", picture, element("figcaption", "This face")), options),
  );
  if (!isSame)
    throw new Error("Nothing was enrolled. Use another name, or give each of the two a member number of their own.");
  return people.find(({ id }) => id === options.querySelector(":checked").value);
}
