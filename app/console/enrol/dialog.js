// The enrolment dialog (choose, send, report), and the empty gallery's panel that opens it.

import { openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { openSync } from "../sync/dialog.js";
import { preview } from "../thumbnails.js";
import { alertLine, button, emptyState, personTitle, showError, toast } from "../widgets.js";
import { chooser } from "./chooser.js";
import { chooseNamesake, isTaken } from "./names.js";
import { fileNotes, peopleNotes, reportSummary, retryChoices, warningNotes } from "./report.js";
import { emptyReport, sendWithProgress } from "./upload.js";

const STEPS = [
  ["Enrol people", "From the camera, from photos, or from a folder or zip of everyone."],
  ["Try a face", "Drop a new picture on Identify, or use the camera."],
  ["Open the desk", "A tablet greets each person by name, and can log who came."],
];

/**
 * Opens the dialog; with `person`, it adds photos to that person. Resolves, on closing, to whether anything was sent.
 */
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

  /** `parts` are what to send now: the whole job, or groups of its skipped files. */
  async function send(job, report, parts = [job]) {
    sent = true;
    fill(alert);
    try {
      for (const { uploads, query } of parts) {
        const filenames = new Set(uploads.map(({ filename }) => filename));
        report.skipped = report.skipped.filter(({ filename }) => !filenames.has(filename));
        await sendWithProgress(api, { ...job, uploads, query }, report, { dialog, status, body });
        if (report.unsent) break;
      }
    } catch (error) {
      if (!report.enrolled.length) return chooseAgain(job, error).catch((next) => showError(alert, next));
      showError(alert, error);
    }
    showReport(job, report);
  }

  /** Returns to the chooser, which still holds the selection. */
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
    const retries = retryChoices(job, report);
    // One button either sends every choice or closes the dialog, so that no choice is discarded by mistake.
    const finish = () => (retries.selected().length ? send(job, report, retries.selected()) : dialog.close());
    const mainButton = button("Done", finish, "primary");
    function labelMainButton() {
      const verbs = retries.selected().map(({ verb }) => verb);
      fill(mainButton, verbs.length > 1 ? "Enrol the chosen pictures" : (verbs[0] ?? "Done"));
    }
    fill(status, reportSummary(report)).focus();
    fill(
      body,
      peopleNotes(report),
      retries.nodes.length > 0 && element("div.stack", { onchange: labelMainButton }, retries.nodes),
      fileNotes("Skipped", retries.rest),
      warningNotes(api, report.warnings),
      element("div.row.end", (report.skipped.length > 0 || report.unsent > 0) && button("Back", goBack), mainButton),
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

export function firstSteps({ api, reload }) {
  const enrol = async (files) => (await openEnrolment(api, { files })) && reload();
  const panel = emptyState(
    "Nobody is enrolled here yet",
    element(
      "ol.steps",
      STEPS.map(([title, text]) => element("li", element("strong", title), element("p.muted", text))),
    ),
    element(
      "div.row",
      button("Enrol people", () => enrol(), "primary"),
      button("Sync a list", async () => (await openSync(api)) && reload()),
    ),
  );
  acceptDrops(panel, enrol);
  return panel;
}
