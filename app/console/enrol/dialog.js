// The enrolment dialog: choose, send, report.

import { openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count, number } from "../format.js";
import { alertLine, button, personName, showError, toast } from "../widgets.js";
import { sendInBatches } from "./batches.js";
import { chooser } from "./chooser.js";
import { fileNotes, reportSummary } from "./report.js";

/** With `person`, a name, it adds photos to them. Resolves, once closed and idle, to whether anything was sent. */
export async function openEnrolment(api, { person, dropped } = {}) {
  const status = element("p.outcome", { role: "status", tabindex: -1 });
  const alert = alertLine();
  const body = element("div.stack");
  const title = person ? ["Add photos of ", personName(person)] : "Enrol people";
  const dialog = openDialog({ title, signal: api.signal }, status, alert, body);
  let sending = null;
  let stopped = false;

  function start(job) {
    sending = send(job, { enrolled: [], warnings: [], skipped: [...job.skipped] });
  }

  async function send(job, report) {
    const progress = element("progress", { max: job.uploads.length, "aria-label": "Enrolment" });
    const onProgress = (done, uploaded) => {
      if (job.kind !== "zip") {
        if (done) progress.value = done;
        fill(status, `Enrolling… ${number(done)} of ${count(job.uploads.length, "file")} done.`);
      } else if (uploaded < 1) {
        progress.value = uploaded;
      } else {
        progress.removeAttribute("value");
        fill(status, "Reading the zip and fitting the model…");
      }
    };
    const stop = button("Stop", () => {
      stopped = true;
      fill(stop, "Stopping after this batch…");
    });
    const warnOnLeaving = (event) => event.preventDefault();
    const choices = [...body.children];
    stopped = false;
    fill(alert);
    fill(body, progress, job.kind !== "zip" && element("div.row.end", stop));
    fill(status, "Sending…").focus();
    window.addEventListener("beforeunload", warnOnLeaving);
    try {
      await sendInBatches(api, job, report, { onProgress, shouldStop: () => stopped });
    } catch (error) {
      showError(alert, error);
      if (!report.enrolled.length) {
        // A refused name, say: the choice is kept, so that it can be corrected.
        fill(status);
        fill(body, choices);
        return (body.querySelector("[type=text]") ?? body.querySelector(".primary")).focus();
      }
    } finally {
      window.removeEventListener("beforeunload", warnOnLeaving);
    }
    showReport(job, report);
  }

  function showReport(job, report) {
    const faceless = new Set(report.skipped.filter(({ code }) => code === "no_face").map(({ filename }) => filename));
    const others = report.skipped.filter(({ code }) => code !== "no_face");
    // A zip can only be sent whole, and a group photo in it must not become a crop.
    const canRetry = faceless.size > 0 && !report.unsent && (job.kind !== "zip" || !others.length);
    const retryAsCrops = () => {
      const uploads = job.uploads.filter(({ filename }) => job.kind === "zip" || faceless.has(filename));
      const before = { enrolled: [...report.enrolled], warnings: [...report.warnings], skipped: [...others] };
      sending = send({ ...job, uploads, query: { ...job.query, cropped: true } }, before);
    };
    fill(status, reportSummary(report)).focus();
    fill(
      body,
      fileNotes("Skipped", report.skipped),
      fileNotes("Enrolled, but worth a look", report.warnings),
      element(
        "div.row.end",
        canRetry && button(`Retry ${count(faceless.size, "file")} as face crops`, retryAsCrops),
        button("Done", dialog.close, "primary"),
      ),
    );
  }

  fill(body, chooser(api, person, dropped, alert, start))
    .querySelector("button")
    .focus();
  await dialog.closed;
  stopped = true;
  const wasSending = body.querySelector("progress") !== null;
  await sending;
  if (wasSending && !api.signal.aborted) toast(status.textContent, " ", alert.textContent);
  return sending !== null && !api.signal.aborted;
}
