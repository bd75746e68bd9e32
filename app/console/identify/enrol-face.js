// Enrol the selected face in one step.

import { ApiError, multipart } from "../api.js";
import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { chooseNamesake, isTaken } from "../enrol/namesake.js";
import { suggestNames } from "../enrol/suggestions.js";
import { cutOut, toFile } from "../pictures/pixels.js";
import { comparison, thumbnail } from "../thumbnails.js";
import { announce, field, form, nameInput, personTitle, withSubmit } from "../widgets.js";
import { explain } from "../words.js";
import { portraitOf } from "./picture.js";

export function enrolFaceForm(api, { file, canvas, upload, cropped }, faces, face, onEnrolled) {
  const otherBoxes = faces.filter((other) => other !== face).map((other) => other.box);
  if (otherBoxes.length && !canvas) {
    return element("p.hint", "To enrol one of several faces, open this picture as a JPEG or PNG.");
  }
  const name = nameInput();

  async function send(who, query) {
    const image = otherBoxes.length ? await toFile(cutOut(canvas, face.box, otherBoxes), file.name) : upload;
    const body = multipart(who, ["images", image]);
    const report = await api.send("POST", "enrol", { query: { cropped, ...query }, body }).catch((error) => {
      throw error.skipped?.length ? new ApiError(error.skipped[0]) : error;
    });
    announce(api, outcome(report), " ", !query?.force && report.warnings.map(explain).join(" "));
    onEnrolled();
  }

  async function addTo(person) {
    const who = ["identity_id", person.id];
    try {
      await send(who);
    } catch (error) {
      if (error.code !== "not_same_person") throw error;
      const title = ["This does not look like ", personTitle(person)];
      await ask(
        { title, verb: "Add anyway", destructive: true, signal: api.signal, action: () => send(who, { force: true }) },
        comparison(
          [portraitOf(canvas, face), "This face"],
          [thumbnail(api, person.cover_image_id), personTitle(person)],
        ),
        element("p", "If it is someone else, they will be named and checked in as this person."),
      );
    }
  }

  async function enrol() {
    try {
      await send(["identity", name.value], { only_new: true });
    } catch (error) {
      if (!isTaken(error)) throw error;
      await addTo(await chooseNamesake(api, error, portraitOf(canvas, face)));
    }
  }

  const hint = "A new name adds a person. For an enrolled name, you are shown who has it first.";
  return form(enrol, withSubmit(field("Enrol this face as", name, hint), "Enrol"), suggestNames(api, name));
}

function outcome({ identity, enrolled }) {
  const name = personTitle(identity);
  if (identity.created) return ["Enrolled ", name, " as a new person."];
  return enrolled[0].already_enrolled ? [name, " already has this picture."] : ["Added this picture to ", name, "."];
}
