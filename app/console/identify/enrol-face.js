// Enrol the selected unknown face in one step.

import { explain, multipart } from "../api.js";
import { element } from "../dom.js";
import { field, form, nameInput, personName, submitButton, toast } from "../widgets.js";
import { cutOut } from "./pixels.js";

export function enrolFaceForm(api, { file, bitmap, cropped }, faces, face, onEnrolled) {
  const otherBoxes = faces.filter((other) => other !== face).map((other) => other.box);
  if (otherBoxes.length && !bitmap) {
    return element("p.hint", "To enrol one of several faces, open this picture as a JPEG or PNG.");
  }
  const name = nameInput();
  const enrol = async () => {
    const image = otherBoxes.length ? await cutOut(bitmap, face.box, otherBoxes, file.name) : file;
    const body = multipart(["identity", name.value], ["images", image]);
    const report = await api.send("POST", "enrol", { query: { cropped }, body }).catch((error) => {
      throw error.skipped?.length ? new Error(explain(error.skipped[0])) : error;
    });
    toast("Enrolled as ", personName(report.identity.name), ". ", report.warnings[0]?.detail);
    onEnrolled();
  };
  const entry = field("Enrol this face as", name, "A new name adds a person. An enrolled name gains this picture.");
  entry.classList.add("with-button");
  name.after(submitButton("Enrol"));
  return form(enrol, entry, null);
}
