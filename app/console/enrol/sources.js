// Where pictures come from: files, a folder, a zip or the camera.

import { element, fill } from "../dom.js";
import { withPath } from "../drops.js";
import { frameOf, startCamera } from "../pictures/camera.js";
import { toFile } from "../pictures/pixels.js";
import { IMAGE_TYPES, button, filePicker } from "../widgets.js";

/** The camera runs until `stopCamera` is called, or `signal` aborts. */
export function sources({ onePerson, withCamera, signal, onFiles, onError }) {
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
