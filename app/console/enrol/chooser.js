// Choose what to enrol, and how.

import { element, fill } from "../dom.js";
import { acceptDrops, droppedFiles, withPath } from "../drops.js";
import { IMAGE_TYPES, field, filePicker, form, nameInput, showError, submitButton } from "../widgets.js";
import { select } from "./selection.js";

export function chooser(api, person, dropped, alert, onStart) {
  const name = nameInput();
  const cropped = element("input", { type: "checkbox" });
  const encoding = element("select");
  const options = element("div.stack");
  let selection;

  function choose(files) {
    selection = select(files, { onePerson: Boolean(person) });
    const needsName = selection.kind === "photos" && !person;
    const submit = submitButton("Enrol");
    fill(alert);
    if (!selection.uploads.length && !selection.skipped.length) {
      fill(options);
      return fill(alert, "There are no pictures in that folder.");
    }
    fill(
      options,
      element("p.selection", selection.summary),
      needsName && field("Name", name, "A new name adds a person. An enrolled name gains these photos."),
      selection.kind === "zip" && field("Encoding of folder names", encoding, "Change it only if names are refused."),
      field("These are already face crops", cropped, "Each is used whole, and not searched for a face."),
      element("div.row.end", submit),
    );
    if (selection.kind === "zip" && !encoding.length)
      listEncodings(api, encoding).catch((error) => showError(alert, error));
    (needsName ? name : submit).focus();
  }

  const pick = (files) => choose(files.map(withPath));
  const drop = (transfer) => droppedFiles(transfer).then(choose, (error) => showError(alert, error));
  const zone = element(
    "div.drop-zone",
    element("strong", person ? "Drop photos here" : "Drop photos, a folder or a zip here"),
    element(
      "p.hint",
      person
        ? "Different days, light and poses help most."
        : "Photos are of one person. A folder or zip holds one folder for each person, named after them.",
    ),
    element(
      "div.row",
      filePicker("Choose photos", { accept: IMAGE_TYPES, multiple: true }, pick),
      !person && filePicker("Choose folder", { webkitdirectory: true }, pick),
      !person && filePicker("Choose zip", { accept: ".zip" }, pick),
    ),
  );
  acceptDrops(zone, drop);
  if (dropped) drop(dropped);
  const start = () => {
    const query = { cropped: cropped.checked, name_encoding: selection.kind === "zip" && encoding.value };
    onStart({ ...selection, name: person ?? name.value, query });
  };
  return form(start, zone, options);
}

async function listEncodings(api, menu) {
  const { parameters } = (await api.get("openapi.json")).paths["/enrol/archive"].post;
  const { schema } = parameters.find(({ name }) => name === "name_encoding");
  fill(
    menu,
    schema.enum.map((name) => element("option", { selected: name === schema.default }, name)),
  );
}
