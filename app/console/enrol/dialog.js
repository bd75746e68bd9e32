// The enrolment dialog: choose, send, report.

import { openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { preview } from "../thumbnails.js";
import { alertLine, button, personTitle, showError, toast } from "../widgets.js";
import { emptyReport } from "./batches.js";
import { chooser } from "./chooser.js";
import { chooseNamesake, isTaken } from "./namesake.js";
import { sendWithProgress } from "./progress.js";
import { fileNotes, peopleNotes, reportSummary } from "./report.js";
import { secondChances } from "./second-chance.js";

/** With `person`, it adds photos to them. Resolves, once closed, to whether anything was sent. */
export async function openEnrolment(api, { person, files, withCamera } = {}) {
  const status = element("p.outcome", { role: "status", tabindex: -1 });
  const alert = alertLine();
  const body = element("div.stack");
  const title = person ? ["Add photos of ", personTitle(person)] : "Enrol people";
  const dialog = openDialog({ title, signal: api.signal, wide: true }, status, alert, body);
  const open = new AbortController();
  const onStart = (job) => send(job, emptyReport(job.skipped));
  const choice = chooser(api, { person, withCamera, signal: open.signal, alert, onStart });
  let sent = false;

  /** `part` is what to send now: the whole job, or some of its files again. */
  async function send(job, report, part = job) {
    sent = true;
    fill(alert);
    try {
      await sendWithProgress(api, part, report, { dialog, status, body });
    } catch (error) {
      if (!report.enrolled.length) return chooseAgain(job, error).catch((next) => showError(alert, next));
      showError(alert, error);
    }
    showReport(job, report);
  }

  /** The choice is kept, so that it can be corrected. */
  function goBack() {
    fill(status);
    fill(body, choice.node);
    (body.querySelector("[type=text]") ?? body.querySelector(".primary")).focus();
  }

  async function chooseAgain(job, error) {
    goBack();
    if (!isTaken(error) || !job.who?.identity) throw error;
    const namesake = await chooseNamesake(api, error, preview(job.uploads[0].file), job.who);
    const who = { ...job.who, identity: null, identity_id: namesake.id };
    onStart({ ...job, who, version: namesake.version });
  }

  function showReport(job, report) {
    const retry = (uploads, query) => {
      const skipped = report.skipped.filter(({ filename }) => !uploads.some((one) => one.filename === filename));
      send(job, { ...report, skipped }, { ...job, uploads, query });
    };
    const { offers, rest } = secondChances(job, report, retry);
    fill(status, reportSummary(report)).focus();
    fill(
      body,
      peopleNotes(report),
      offers,
      fileNotes("Skipped", rest),
      fileNotes("Enrolled, but worth a look", report.warnings),
      element(
        "div.row.end",
        (report.skipped.length > 0 || report.unsent > 0) && button("Back", goBack),
        button("Done", dialog.close, "primary"),
      ),
    );
  }

  fill(body, choice.node).querySelector("button").focus();
  acceptDrops(dialog.node, (more) =>
    choice.node.isConnected ? choice.add(more) : toast("Finish this enrolment first, then drop those files again."),
  );
  if (files) choice.add(files);
  await dialog.closed;
  open.abort();
  return sent && !api.signal.aborted;
}
