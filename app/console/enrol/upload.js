// Uploads an enrolment in batches of bounded size, shows its progress, and collects each file's result.

import { PATIENCE, multipart } from "../api.js";
import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count, number } from "../format.js";
import { button } from "../widgets.js";
import { zip } from "./zip.js";

// Each request ends in a fit. Twenty are few enough to cost little, and enough for progress and Stop to mean something.
const STEPS = 20;
const BATCH_FILES = { least: 6, most: 100 };
const BATCH_BYTES = 32 * 2 ** 20;
const UNREADABLE = { code: "unreadable", detail: "The browser could not read this file. It may have been moved." };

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

/**
 * A batch runs on to the end of a person where it can, so that the server can check their files against each other.
 * A picture with a `point` in the wanted face goes alone.
 */
function* batchesOf(uploads) {
  const size = Math.min(BATCH_FILES.most, Math.max(BATCH_FILES.least, uploads.length / STEPS));
  let batch = [];
  let bytes = 0;
  for (const upload of uploads) {
    const room = upload.person === batch.at(-1)?.person ? 2 * size : size;
    const isFull = batch.length >= room || bytes + upload.file.size > BATCH_BYTES;
    if (batch.length && (isFull || upload.point || batch[0].point)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(upload);
    bytes += upload.file.size;
  }
  if (batch.length) yield batch;
}

/** A file that has gone would fail its whole request, as if the server had not answered. */
async function readable(batch, report) {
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
  const members = await readable(batch, report);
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
  // Once the person exists they go by id, which a rename or a deletion meanwhile cannot turn into someone new.
  if (report.identities.length) return request({ identity_id: report.identities[0].id });
  return request(who, { only_new: !who.identity_id, if_version: version });
}

export const emptyReport = (skipped) => ({ enrolled: [], warnings: [], identities: [], skipped: [...skipped] });

/**
 * Adds to `report` as it goes, so that a failure or a stop still accounts for what was done. Each file is reported by
 * the path that the user knows, and with the query and point that it was tried under.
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
