// Identify: a picture on one side, and the answer on the other.

import { multipart } from "../api.js";
import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { firstSteps } from "../enrol/first-steps.js";
import { IMAGE_TYPES, alertLine, button, filePicker, pageTitle, recoverFocus, showError } from "../widgets.js";
import { candidates, resemblesNoFace, verdict } from "./answer.js";
import { startCamera, takePicture } from "./camera.js";
import { enrolFaceForm } from "./enrol-face.js";
import { markFaces, pictureOf } from "./picture.js";
import { decode } from "./pixels.js";

const CANDIDATES = 4;

export function identifyView(context) {
  if (context.isEmpty) return [pageTitle("Identify"), firstSteps(context)];
  const { api, canManage } = context;
  const stage = element("div.stage");
  const caption = element("span.hint.clipped");
  const controls = element("div.row");
  const summary = element("div.verdict", { role: "status", tabindex: -1 });
  const alert = alertLine();
  const details = element("div.stack");
  const cameraButton = button("Use camera", useCamera);
  const sources = [
    filePicker("Choose picture", { accept: IMAGE_TYPES }, ([file]) => open(file), "primary"),
    cameraButton,
  ];
  let step = new AbortController();
  let shownBitmap = null;

  /** Each new picture overtakes the last one's answer, and stops the camera. */
  function startStep(status) {
    step.abort();
    step = new AbortController();
    fill(summary, element("p.muted", status));
    fill(alert);
    fill(details);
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

  async function open(file) {
    const signal = startStep("Reading the picture…");
    const bitmap = await decode(file);
    if (signal.aborted) return bitmap?.close();
    shownBitmap?.close();
    shownBitmap = bitmap;
    identify({ file, bitmap, cropped: false });
  }

  async function identify(probe, selected = 0) {
    const signal = startStep("Identifying…");
    const picture = pictureOf(probe);
    fill(stage, picture);
    fill(caption, probe.file.name);
    recoverFocus(summary);
    try {
      const query = { top_k: CANDIDATES, cropped: probe.cropped };
      const { faces } = await api.send("POST", "identify", { query, body: multipart(["image", probe.file]) });
      if (!signal.aborted) showFaces(probe, picture, faces, selected, signal);
    } catch (error) {
      if (signal.aborted) return;
      fill(summary, element("h2", "No answer"));
      showError(alert, error);
      if (error.code === "no_face") {
        const asCrop = button("It is already a face crop", () => identify({ ...probe, cropped: true }));
        fill(details, element("div.row", asCrop));
      }
    }
  }

  function showFaces(probe, picture, faces, selected, signal) {
    const boxes = markFaces(picture, probe.bitmap, faces, select);
    function select(index) {
      const face = faces[index];
      const canEnrol = canManage && face.identity === null && !resemblesNoFace(face);
      boxes.forEach((box, position) => (box.ariaPressed = String(position === index)));
      fill(summary, verdict(face, index, faces.length));
      fill(
        details,
        canEnrol && enrolFaceForm(api, probe, faces, face, () => signal.aborted || identify(probe, index)),
        candidates(context, face),
      );
    }
    select(selected);
  }

  async function useCamera() {
    const signal = startStep("Waiting for the camera…");
    try {
      const video = await startCamera(signal);
      signal.throwIfAborted();
      const shutter = button("Take picture", async () => open(await takePicture(video)), "primary");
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

  function openFirst(transfer) {
    if (transfer.files.length) open(transfer.files[0]);
  }

  const layout = element(
    "div.identify",
    element("section.card.probe", { "aria-label": "Picture" }, stage, element("div.row.spread", controls, caption)),
    element("section.card", { "aria-label": "Answer" }, summary, alert, details),
  );
  acceptDrops(layout, openFirst);
  document.addEventListener("paste", (event) => openFirst(event.clipboardData), { signal: api.signal });
  api.signal.addEventListener("abort", () => {
    step.abort();
    shownBitmap?.close();
  });
  invite();
  return [pageTitle("Identify"), layout];
}
