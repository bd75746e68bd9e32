// Chooses the pictures to enrol, from files, a folder, a zip or the camera. Each drop adds to the selection.

import { element, fill } from "../dom.js";
import { withPath } from "../drops.js";
import { count } from "../format.js";
import { frameOf, startCamera } from "../pictures/camera.js";
import { toFile } from "../pictures/canvas.js";
import {
  IMAGE_TYPES,
  button,
  checkbox,
  choices,
  field,
  filePicker,
  form,
  option,
  personName,
  recoverFocus,
  showError,
  submitButton,
} from "../widgets.js";
import { peopleForm, photosForm, zipForm } from "./forms.js";
import { assignPeople, isZip, nameFromPath, withAdded } from "./selection.js";

const NAMING_OPTIONS = {
  one: "They are all of one person",
  file: "Each file is a person, named after the file",
  folder: "Each folder is a person, named after the folder",
};

export function chooser(api, { person, withCamera, signal, alert, onStart }) {
  const onError = (error) => showError(alert, error);
  const source = pictureSources({ onePerson: Boolean(person), withCamera, signal, onFiles: add, onError });
  const photos = photosForm(api, person);
  const cropped = checkbox();
  const [listing, questions, extras] = [1, 2, 3].map(() => element("div.stack"));
  const answers = Object.entries(NAMING_OPTIONS).map(([value, text]) =>
    option({ name: "whose", value, onchange: redraw }, text),
  );
  const namingTitle = element("h3");
  const naming = element("div.stack.tight", namingTitle, choices("Whose are they?", answers));
  const submit = submitButton("Enrol");
  const submitRow = element("div.row.end", { hidden: true }, submit);
  const croppedField = field("These are already face crops", cropped, "Each is used whole, if no face is found in it.");
  let chosen = [];
  let shownFiles = [];
  let shown = null;
  let latestRequest = 0;

  function add(files) {
    const all = withAdded(chosen, files);
    fill(alert);
    if (all.some(isZip) && (person || all.length > 1)) {
      return fill(
        alert,
        person ? "Unzip it, and add the photos." : "A zip is enrolled by itself. Clear the rest first.",
      );
    }
    choose(all);
  }

  function choose(files) {
    chosen = files;
    if (!chosen.length) node.reset();
    redraw();
  }

  const leaveOut = (pictures) => choose(chosen.filter(({ file }) => !pictures.some((one) => one.file === file)));

  async function formFor(files) {
    if (!files.length) return null;
    if (isZip(files[0])) return zipForm(files[0]);
    const pictures = await assignPeople(api, files);
    if (!pictures.length) {
      fill(alert, "There are no pictures among those files.");
      return null;
    }
    if (person) return photos(pictures, leaveOut);
    const [placed, loose] = [false, true].map((wanted) => pictures.filter(({ isLoose }) => isLoose === wanted));
    if (!loose.length) return peopleForm(pictures, leaveOut);
    const answer = selectedNaming(loose, placed.length > 0);
    const showsNaming = pictures.length > 1 || answer !== "one";
    if (answer === "file" || answer === "folder") {
      return { ...peopleForm([...placed, ...(await nameFromPath(api, loose, answer))], leaveOut), showsNaming };
    }
    if (answer === "one") return { ...photos(pictures, leaveOut), showsNaming };
    return { ...photos(pictures, leaveOut), summary: count(pictures.length, "file"), questions: null, showsNaming };
  }

  /** Shows the naming options that apply to the unnamed pictures, and returns the selected option. */
  function selectedNaming(loose, besidePeople) {
    const folders = new Set(loose.map(({ parts }) => parts.at(-2)).filter(Boolean));
    const applies = { one: !besidePeople, file: true, folder: folders.size > (besidePeople ? 0 : 1) };
    for (const answer of answers) {
      answer.hidden = answer.control.disabled = !applies[answer.control.value];
      if (answer.hidden) answer.control.checked = false;
    }
    // A folder may hold one person's photos or one portrait per person, so no option is preselected for a folder.
    if (applies.one && !folders.size && !naming.querySelector(":checked")) answers[0].control.checked = true;
    fill(
      namingTitle,
      besidePeople ? ["Whose are the files such as ", personName(loose[0].path), "?"] : "Whose are they?",
    );
    return naming.querySelector(":checked")?.value;
  }

  async function redraw() {
    const request = ++latestRequest;
    submit.disabled = true; // until the form matches the new selection
    try {
      const next = await formFor(chosen);
      if (request === latestRequest) show(next);
    } catch (error) {
      if (request !== latestRequest) return;
      onError(error);
      chosen = shownFiles; // keep the previous selection
      submit.disabled = false;
    }
  }

  function show(next) {
    const focused = document.activeElement;
    const isFirst = !shown;
    shown = next;
    chosen = shownFiles = shown ? chosen : [];
    submit.disabled = false;
    fill(
      listing,
      shown && [
        element(
          "div.row.spread",
          element("h3", shown.summary),
          button("Clear", () => choose([]), "quiet.small"),
        ),
        shown.listing,
      ],
    );
    fill(questions, shown?.showsNaming && naming, shown?.questions);
    fill(extras, shown && croppedField);
    submitRow.hidden = !shown;
    const first =
      isFirst && shown && !node.querySelector("video") && (questions.querySelector("[type=text]") ?? submit);
    (first || focused).focus({ preventScroll: !first });
    recoverFocus(node.querySelector("button"));
  }

  function start() {
    const job = shown.job();
    source.stopCamera();
    onStart({ ...job, query: { ...job.query, cropped: cropped.checked } });
  }

  const node = form(start, source.node, listing, questions, extras, submitRow);
  return { node, add };
}

/** Builds the drop zone and its buttons. The camera runs until `stopCamera` is called or `signal` aborts. */
function pictureSources({ onePerson, withCamera, signal, onFiles, onError }) {
  const node = element("div.drop-zone");
  const pick = (files) => onFiles(files.map(withPath));
  const cameraButton = button("Use camera", () => useCamera().catch(onError));
  const invitation = [
    element("strong", onePerson ? "Drop photos here" : "Drop photos, a folder or a zip here"),
    element(
      "p.hint",
      onePerson
        ? "Different days, light and poses help most."
        : "For many people, use a folder for each, or one photo each, named after them.",
    ),
    element(
      "div.row",
      filePicker("Choose photos", { accept: IMAGE_TYPES, multiple: true }, pick),
      !onePerson && filePicker("Choose folder", { webkitdirectory: true }, pick),
      !onePerson && filePicker("Choose zip", { accept: ".zip" }, pick),
      cameraButton,
    ),
  ];
  let camera = new AbortController();
  let taken = 0;

  function stopCamera() {
    camera.abort();
    camera = new AbortController();
    fill(node, invitation);
  }

  async function useCamera() {
    stopCamera();
    const video = await startCamera(AbortSignal.any([signal, camera.signal]));
    const shutter = button("Take picture", async () => pick([await toFile(frameOf(video), `camera-${++taken}.jpg`)]));
    const close = () => {
      stopCamera();
      cameraButton.focus();
    };
    fill(node, video, element("div.row", shutter, button("Close camera", close, "quiet")));
    shutter.focus();
  }

  fill(node, invitation);
  if (withCamera) cameraButton.click();
  return { node, stopCamera };
}
