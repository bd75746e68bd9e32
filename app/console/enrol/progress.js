// An enrolment under way.

import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count, number } from "../format.js";
import { button } from "../widgets.js";
import { sendInBatches } from "./batches.js";

/** Sends `job`, and shows how far it is in `status` and `body`. Leaving the dialog meanwhile asks whether to stop. */
export async function sendWithProgress(api, job, report, { dialog, status, body }) {
  const progress = element("progress", { max: job.uploads.length, "aria-label": "Enrolment" });
  const [upload, finished] = [new AbortController(), new AbortController()];
  const stopButton = button("Stop", stop);
  let stopped = false;
  let asking = false;

  function onProgress(done, uploaded) {
    if (job.kind !== "zip") {
      progress.value = done;
      fill(status, `Enrolling… ${number(done)} of ${count(job.uploads.length, "file")} done.`);
    } else if (uploaded < 1) {
      progress.value = uploaded;
    } else {
      progress.removeAttribute("value");
      stopButton.hidden = true;
      fill(status, "The server has the whole zip and is enrolling it. This can no longer be stopped.");
    }
  }

  function stop() {
    if (stopButton.hidden) return;
    stopped = true;
    fill(stopButton, "Stopping…");
    if (job.kind === "zip") upload.abort();
  }

  async function askToStop() {
    if (asking || stopped || stopButton.hidden) return;
    asking = true;
    const question = { title: "Stop enrolling?", verb: "Stop", refusal: "Go on", signal: finished.signal };
    if (await ask(question, element("p", "What has been enrolled so far stays, and you will see who that is."))) stop();
    asking = false;
  }

  fill(body, progress, element("div.row.end", stopButton));
  fill(status, "Sending…").focus();
  const signal = AbortSignal.any([api.signal, upload.signal]);
  try {
    await dialog.holdDuring(
      sendInBatches(api, job, report, { onProgress, shouldStop: () => stopped, signal }),
      askToStop,
    );
  } finally {
    finished.abort();
  }
}
