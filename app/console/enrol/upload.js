// Uploads an enrolment in batches of bounded size, shows its progress, and collects each file's result.

import { PATIENCE, multipart } from "../api.js";
import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count, number } from "../format.js";
import { button } from "../widgets.js";
import { zip } from "./zip.js";

// Each request refits the model. Twenty refits cost little, and are enough for useful progress and Stop.
const STEPS = 20;
const BATCH_FILES = { min: 6, max: 100 };
const BATCH_BYTES = 32 * 2 ** 20;
const UNREADABLE = { code: "unreadable", detail: "The browser could not read this file. It may have been moved." };

/** Sends `job`, and shows its progress in `status` and `body`. Closing the dialog meanwhile asks whether to stop. */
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

/**
 * Splits uploads into batches. One person's files stay together where possible, so that the server can compare them. A
 * picture with a `point` on the chosen face is sent alone.
 */
function* batchesOf(uploads) {
  const size = Math.min(BATCH_FILES.max, Math.max(BATCH_FILES.min, uploads.length / STEPS));
  let batch = [];
  let bytes = 0;
  for (const upload of uploads) {
    const capacity = upload.person === batch.at(-1)?.person ? 2 * size : size;
    const isFull = batch.length >= capacity || bytes + upload.file.size > BATCH_BYTES;
    if (batch.length && (isFull || upload.point || batch[0].point)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(upload);
    bytes += upload.file.size;
  }
  if (batch.length) yield batch;
}

/** Reads a batch's files, and reports the unreadable ones. A missing file would otherwise fail the whole request. */
async function readFiles(batch, report) {
  const members = [];
  for (const { file, filename, sentAs } of batch) {
    try {
      members.push({ filename: sentAs, bytes: new Uint8Array(await file.arrayBuffer()) });
    } catch {
      report.skipped.push({ filename, ...UNREADABLE });
    }
  }
  return members;
}

async function requestFor({ kind, who, version, query }, batch, report) {
  if (kind === "zip") {
    return ["enrol/archive", { query, body: multipart(["archive", batch[0].file]), patience: PATIENCE.job }];
  }
  const members = await readFiles(batch, report);
  if (!members.length) return null;
  const [{ person, point }] = batch;
  if (kind === "people" && !point) {
    return ["enrol/archive", { query: { ...query, name_from: "folder" }, body: multipart(["archive", zip(members)]) }];
  }
  const images = members.map(({ filename, bytes }) => ["images", new File([bytes], filename)]);
  const request = (fields, options) => [
    "enrol",
    { query: { ...query, ...options }, body: multipart(...Object.entries({ ...fields, point }), ...images) },
  ];
  if (kind === "people") return request({ identity: person });
  // Later batches use the person's id, so a concurrent rename or deletion cannot create a second person.
  if (report.identities.length) return request({ identity_id: report.identities[0].id });
  return request(who, { only_new: !who.identity_id, if_version: version });
}

export const emptyReport = (skipped) => ({ enrolled: [], warnings: [], identities: [], skipped: [...skipped] });

/**
 * Sends the batches, and adds each result to `report` at once, so that the report is right after a failure or a stop.
 * Each file is reported under the path that the user chose, with the query and point that it was sent with.
 */
async function sendInBatches(api, job, report, { onProgress, shouldStop, signal }) {
  let done = 0;
  report.unsent = job.uploads.length;
  for (const batch of batchesOf(job.uploads)) {
    onProgress(done, 0);
    const request = await requestFor(job, batch, report);
    if (shouldStop()) return;
    if (request) {
      const [path, options] = request;
      const onUpload = (share) => onProgress(done, share);
      const answer = await api.send("POST", path, { ...options, onUpload, signal }).catch((error) => {
        if (error.code !== "no_usable_image" || !error.skipped.length) throw error;
        return emptyReport(error.skipped);
      });
      const asChosen = (note) => ({
        ...note,
        filename: batch.find(({ sentAs }) => sentAs === note.filename)?.filename ?? note.filename,
        query: job.query,
        point: batch[0].point,
      });
      for (const list of ["enrolled", "skipped", "warnings"]) report[list].push(...answer[list].map(asChosen));
      report.identities.push(...(answer.identities ?? [answer.identity]));
    }
    done += batch.length;
    report.unsent -= batch.length;
  }
}
