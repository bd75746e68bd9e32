// Merging two records of one person: choosing the other record, previewing the result, and confirming.

import { ask, askWithVersion } from "../dialogs.js";
import { element } from "../dom.js";
import { comparison, thumbnail } from "../thumbnails.js";
import { announce, choices, note, option, personLabel, personName, personTitle, table, tableRow } from "../widgets.js";
import { dateFacts, fetchPerson } from "./details.js";
import { personPicker } from "./picker.js";

const CAUTIONS = {
  twoFaces: "Their pictures seem to show two people. ",
  lookAlike: "Two different people can look alike, especially relatives. ",
  twoNumbers: "Each has a member number of their own. ",
  consequence: "Merge only if you know that they are one person, or each will be checked in as the other.",
};

/** Resolves to the merged person, or to false. */
export async function merge(api, person) {
  const picker = personPicker(api, {
    label: "Who is the same person?",
    hint: "You see both records before anything changes.",
    except: person,
    imageId: person.cover_image_id,
  });
  const title = ["Merge ", personTitle(person)];
  const isChosen = await ask({ title, verb: "Next", signal: api.signal, action: picker.chosen }, picker.node);
  return isChosen && mergePair(api, [person.id, picker.chosen()]);
}

/** Resolves to the merged person, or to false. `onDifferent` adds a button that says the two are different people. */
export async function mergePair(api, ids, onDifferent) {
  let merged;
  const isMerged = await askWithVersion(async () => {
    const pair = await Promise.all(ids.map((id) => fetchPerson(api, id)));
    const { result, twoFaces } = await previewMerge(api, pair);
    const [name, number] = [choiceOf(pair, "name", "Name to keep"), choiceOf(pair, "external_id", "Number to keep")];
    const action = async () => {
      merged = await send(api, name.holder() === pair[0] ? pair : pair.toReversed(), number.holder(), {
        force: twoFaces,
      });
      announce(api, "The two records are now one: ", personTitle(merged), ".");
    };
    const twoNumbers = pair.every((person) => person.external_id);
    const isDoubtful = twoFaces || twoNumbers;
    const lostNotes = Object.keys(result.dropped.metadata ?? {}).join(", ");
    return [
      {
        title: "Merge these two records?",
        verb: isDoubtful ? "Merge anyway" : "Merge",
        destructive: isDoubtful,
        alternative: onDifferent && { verb: "Different people", action: onDifferent },
        signal: api.signal,
        action,
      },
      note(twoFaces ? CAUTIONS.twoFaces : CAUTIONS.lookAlike, twoNumbers && CAUTIONS.twoNumbers, CAUTIONS.consequence),
      comparison(...pair.map((person) => [thumbnail(api, person.cover_image_id), personLabel(person)])),
      name.node,
      number.node,
      sideBySide(pair, { ...result, time_zone: pair[0].time_zone }),
      lostNotes &&
        note(
          element(
            "p",
            "They also differ in ",
            personName(lostNotes),
            ". The record whose name you keep supplies those values.",
          ),
        ),
      element("p.hint", "All their images and check-ins are kept. A merge cannot be undone."),
    ];
  });
  return isMerged && merged;
}

const send = (api, [target, source], numbered, query) =>
  api.send("POST", `identities/${target.id}/merge`, {
    query: { if_version: target.version, ...query },
    body: { source_id: source.id, source_version: source.version, external_id: numbered.external_id },
  });

async function previewMerge(api, pair) {
  const dryRun = (force) => send(api, pair, pair[0], { dry_run: true, force });
  try {
    return { result: await dryRun(false), twoFaces: false };
  } catch (error) {
    if (error.code !== "not_same_person") throw error;
    return { result: await dryRun(true), twoFaces: true };
  }
}

/**
 * Offers a choice if the two records have different values of `field`. No member number is preselected, because other
 * systems depend on it.
 */
function choiceOf(pair, field, title) {
  const values = pair.map((person) => person[field]);
  if (!values.every(Boolean) || values[0] === values[1]) return { node: null, holder: () => pair[0] };
  const options = choices(
    title,
    values.map((text, value) => option({ name: field, value, checked: field === "name" && !value }, personName(text))),
  );
  options.classList.add("pair");
  return {
    node: element("div.stack.tight", element("h3", title), options),
    holder: () => pair[options.querySelector(":checked").value],
  };
}

function sideBySide(pair, result) {
  const columns = [...pair, result].map((person) => ({ Images: String(person.image_count), ...dateFacts(person) }));
  const rows = Object.keys(columns[0]).map((term) => tableRow(term, ...columns.map((facts) => facts[term])));
  return element("div.wrapping", table(["", ...pair.map(personTitle), "Kept"], rows));
}
