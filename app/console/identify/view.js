// The Identify view: a picture on one side, and the result on the other.

import { element, fill } from "../dom.js";
import { acceptDrops, withPath } from "../drops.js";
import { firstSteps, openEnrolment } from "../enrol/dialog.js";
import { count } from "../format.js";
import { recipeNotices } from "../model/findings.js";
import { frameOf, startCamera } from "../pictures/camera.js";
import { decode, toFile } from "../pictures/canvas.js";
import { IMAGE_TYPES, alertLine, button, filePicker, note, pageTitle, recoverFocus, showError } from "../widgets.js";
import { candidates, enrolFaceForm, resemblesNoFace, verdict } from "./answer.js";
import { faceButtons, markFaces, pictureOf } from "./picture.js";

const CANDIDATES = 4;

export function identifyView(context) {
  if (context.isEmpty) return [pageTitle("Identify"), recipeNotices(context), firstSteps(context)];
  const { api, canManage } = context;
  const stage = element("div.stage");
  const faceList = element("div.faces", { role: "group", "aria-label": "Faces" });
  const remarks = element("div.stack", { role: "status" });
  const caption = element("span.hint");
  const controls = element("div.row");
  const summary = element("div.verdict", { role: "status", tabindex: -1 });
  const alert = alertLine();
  const details = element("div.stack");
  const cameraButton = button("Use camera", useCamera);
  const sources = [
    filePicker("Choose picture", { accept: IMAGE_TYPES }, (files) => receive(files.map(withPath)), "primary"),
    cameraButton,
  ];
  let step = new AbortController();
  let shown = null;

  /** Starts a new step, which stops the camera and discards any answer that is still pending. */
  function startStep(status, probe = null) {
    step.abort();
    step = new AbortController();
    shown = probe;
    fill(summary, element("p.muted", status));
    for (const area of [alert, details, faceList]) fill(area);
    if (!cameraButton.isConnected) fill(controls, sources);
    return step.signal;
  }

  function invite() {
    startStep("The name and the nearest people will appear here. The picture is stored only if you enrol it.");
    fill(caption);
    fill(
      stage,
      element(
        "div.invitation",
        element("span.face-glyph"),
        element("strong", "Drop or paste a picture"),
        element("p.hint", "A photo of one or more people, or a face crop."),
      ),
    );
  }

  function receive(files) {
    if (!files.length) return;
    const isBundle = files.some(({ parts }) => parts.length > 1 || /\.zip$/i.test(parts[0]));
    const leftOut = isBundle
      ? "Identify takes one picture, not a folder or a zip."
      : files.length > 1 && `Identify takes one picture at a time, so it left out ${count(files.length - 1, "file")}.`;
    const enrol = canManage && button("Enrol instead", () => openEnrolment(api, { files }), "plain.small");
    fill(remarks, leftOut && note(element("p", leftOut), enrol));
    if (!isBundle) open(files[0].file);
  }

  async function open(file) {
    const signal = startStep("Reading the picture…");
    const canvas = await decode(file);
    // Upload the displayed pixels, so that the server's boxes fit them whatever the file's EXIF orientation.
    const upload = canvas ? await toFile(canvas, file.name) : file;
    if (!signal.aborted) identify({ file, canvas, upload, cropped: false, forms: [] });
  }

  /** Identifies a probe. The probe holds its selected face and its forms, so typed text survives a new answer. */
  async function identify(probe) {
    const signal = startStep("Identifying…", probe);
    const picture = pictureOf(probe);
    fill(stage, picture);
    fill(caption, probe.file.name);
    recoverFocus(summary);
    try {
      const answer = await api.identify(probe.upload, { top_k: canManage && CANDIDATES, cropped: probe.cropped });
      if (!signal.aborted) showFaces(probe, picture, answer, signal);
    } catch (error) {
      if (signal.aborted) return;
      fill(summary, element("h2", "No answer"));
      showError(alert, error);
      if (error.code === "no_face" && !probe.cropped) {
        const asCrop = button("It is already a face crop", () => identify({ ...probe, cropped: true }));
        fill(details, element("div.row", asCrop));
      } else if (error.code === "unreachable") {
        fill(
          details,
          element(
            "div.row",
            button("Try again", () => identify(probe)),
          ),
        );
      }
    }
  }

  function showFaces(probe, picture, answer, signal) {
    const faces = answer.faces.toSorted((first, second) => first.box.x - second.box.x);
    const boxes = markFaces(picture, probe.canvas, faces, select, signal);
    const listed = faces.length > 1 ? faceButtons(probe.canvas, faces, select) : [];
    const omitted = answer.faces_omitted > 0 && `${count(answer.faces_omitted, "smaller face")} left out.`;
    fill(faceList, listed, omitted && element("p.hint", omitted));

    function enrolForm(index) {
      const onEnrolled = () => {
        delete probe.forms[index];
        if (shown === probe) identify(probe);
      };
      return (probe.forms[index] ??= enrolFaceForm(api, probe, faces, faces[index], onEnrolled));
    }

    function select(index) {
      const face = faces[index];
      const dispute = button("Not this person", () => {
        dispute.parentElement.replaceWith(enrolForm(index));
        details.querySelector("input")?.focus();
      });
      const offersForm = face.identity === null || probe.forms[index];
      probe.selected = index;
      for (const buttons of [boxes, listed]) buttons.forEach((one, at) => (one.ariaPressed = String(at === index)));
      fill(summary, verdict(face, probe.canvas, index, faces.length, canManage));
      if (!canManage) return;
      fill(
        details,
        !resemblesNoFace(face) && (offersForm ? enrolForm(index) : element("div.row", dispute)),
        candidates(api, face),
      );
    }
    select(probe.selected < faces.length ? probe.selected : faces.indexOf(answer.faces[0]));
  }

  async function useCamera() {
    const signal = startStep("Waiting for the camera…");
    fill(remarks);
    try {
      const video = await startCamera(signal);
      signal.throwIfAborted();
      const shutter = button("Take picture", async () => open(await toFile(frameOf(video), "camera.jpg")), "primary");
      const cancel = button("Cancel", () => {
        invite();
        cameraButton.focus();
      });
      fill(stage, video);
      fill(caption);
      fill(controls, shutter, cancel);
      fill(summary, element("p.muted", "Face the camera in even light, then take the picture."));
      shutter.focus();
    } catch (error) {
      if (signal.aborted) return;
      invite();
      showError(alert, error);
    }
  }

  const layout = element(
    "div.identify",
    element(
      "section.card.probe",
      { "aria-label": "Picture" },
      stage,
      faceList,
      remarks,
      element("div.row.spread", controls, caption),
    ),
    element("section.card", { "aria-label": "Answer" }, summary, alert, details),
  );
  const paste = ({ clipboardData }) => receive([...clipboardData.files].map(withPath));
  acceptDrops(layout, receive);
  document.addEventListener("paste", paste, { signal: api.signal });
  api.signal.addEventListener("abort", () => step.abort());
  invite();
  return [pageTitle("Identify"), recipeNotices(context), layout];
}
