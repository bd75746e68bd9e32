// Make the gallery agree with a member list: choose the list, see the changes, release held ones, and apply them.

import { ApiError } from "../api.js";
import { ask, openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count } from "../format.js";
import {
  attempt,
  button,
  checkbox,
  field,
  filePicker,
  fold,
  form,
  menu,
  note,
  personName,
  showInView,
  submitButton,
} from "../widgets.js";
import { columnControls, fillMenu } from "./columns.js";
import { changesAnything, sections, summary } from "./report.js";
import { photoFolder, readList, sendList } from "./request.js";

const FILE_TYPES = ".csv,.tsv,.txt,.xlsx,.xlsm,.xls,.ods";
const MISSING = { report: "Leave them alone", lapse: "End their membership", erase: "Erase them for good" };
const NOTHING_RELEASED = { release: [], bring_back: [] };
const DATE_ORDERS = {
  "": "As the list shows, or as last time",
  dmy: "Day first: 14/03/2031",
  mdy: "Month first: 03/14/2031",
};

/** Resolves, once closed, to whether a list was applied. */
export async function openSync(api) {
  const open = new AbortController();
  const status = element("p.outcome", { role: "status", tabindex: -1 });
  const body = element("div.stack");
  const [worksheetArea, columnArea, encodingArea] = [element("div"), element("div"), element("div")];
  const [fileName, folderName] = ["No list yet", "No photos"].map((text) => element("span.hint", text));
  const [missing, dateOrder] = [menu(MISSING), menu(DATE_ORDERS)];
  const forget = checkbox({ onchange: clearChoices });
  const more = fold(
    "Columns, rows and dates",
    encodingArea,
    worksheetArea,
    columnArea,
    field("Dates", dateOrder),
    field("Forget how earlier lists were read", forget),
  );
  let file, folder, columns, worksheet, encoding;
  let applied = false;

  function clearChoices() {
    columns = worksheet = encoding = undefined;
    for (const area of [worksheetArea, columnArea, encodingArea]) fill(area);
  }

  function chooseFile([chosen]) {
    if (chosen.name !== file?.name) clearChoices(); // a list that was mended and chosen again keeps them
    file = chosen;
    fill(fileName, personName(file.name));
  }

  function chooseFolder(files) {
    folder = photoFolder(files);
    fill(folderName, personName(folder.label));
  }

  function offerColumns(headings, choices) {
    columns = columnControls([...new Set(headings)], choices);
    fill(columnArea, columns.node);
  }

  function offerWorksheets(titles) {
    worksheet = fillMenu(menu({}), titles);
    worksheet.addEventListener("change", () => {
      columns = undefined; // the other worksheet has its own headings
      fill(columnArea);
    });
    fill(worksheetArea, field("Worksheet", worksheet));
  }

  function offerEncodings(readings) {
    const labels = readings.map((each) => [each.encoding, `${each.names.join(", ")} (${each.label})`]);
    encoding = menu({ "": "Choose the correct spelling", ...Object.fromEntries(labels) });
    encoding.required = true;
    fill(encodingArea, field("Encoding", encoding));
  }

  /** Show the controls that answer the server's question about the sheet. */
  function offerAnswers({ parameter, headings, worksheets, encodings, choices }) {
    if (parameter) more.open = true;
    if (headings) offerColumns(headings, choices);
    if (worksheets) offerWorksheets(worksheets);
    if (encodings) offerEncodings(encodings);
  }

  /** The first argument is a job: the sheet's bytes, and the parameters that say what the user has released. */
  async function send({ sheet, released }, extra) {
    const query = {
      missing: missing.value,
      date_order: dateOrder.value,
      encoding: encoding?.value,
      worksheet: worksheet?.value,
      forget_choices: forget.checked,
      ...columns?.query(),
      ...released,
      ...extra,
    };
    const onProgress = (text) => showInView(status, text);
    try {
      return await sendList(api, { sheet, folder, query }, { onProgress, signal: open.signal });
    } finally {
      fill(status);
    }
  }

  async function previewChosenFile() {
    if (!file) throw new Error("Choose the list first.");
    try {
      await preview({ sheet: await readList(file), released: NOTHING_RELEASED });
    } catch (error) {
      offerAnswers(error.problem ?? {});
      throw error;
    }
  }

  async function preview(job, remark) {
    const gallery = (await api.get("galleries")).items.find(({ name }) => name === api.gallery);
    if (job.version && !gallery) throw new ApiError({ code: "gallery_not_found" });
    job = { ...job, version: gallery?.version };
    const report = await send(job, { dry_run: true });
    if (!columns) {
      const { keep, only } = report.choices;
      const used = [...Object.values(report.columns).flat(), ...keep, ...Object.keys(only)];
      offerColumns([...used, ...report.ignored_columns], report.choices);
    }

    // A release can let other changes through, so the user sees a new preview before anything is applied.
    function previewWith(parameter, numbers) {
      const released = { ...job.released };
      if (numbers === "all") released.release_all = true;
      else released[parameter] = [...released[parameter], ...numbers];
      return attempt(page, page.querySelector("[role=alert]"), () => preview({ ...job, released }));
    }

    const hasChanges = changesAnything(report);
    const unread = report.ignored_columns.join(", ");
    const filter = Object.entries(report.choices.only).map(([name, values]) => `${name} is ${values.join(" or ")}`);
    const page = form(
      () => apply(job, report),
      remark,
      unread && element("p.hint", "Columns that are not read: ", personName(unread)),
      filter.length > 0 && element("p.hint", "Only rows where ", personName(filter.join(" and ")), " are taken."),
      sections(report, {
        onRelease: (numbers) => previewWith("release", numbers),
        onBringBack: (numbers) => previewWith("bring_back", numbers),
      }),
      element("div.row.end", button("Back", goBack), submitButton(hasChanges ? "Apply" : "Done")),
    );
    fill(body, page);
    const isQuiet = !hasChanges && !report.held.length;
    fill(status, `${isQuiet ? "There is nothing to change" : "Nothing is changed yet"}: ${summary(report)}.`).focus();
  }

  function goBack() {
    fill(status);
    fill(body, firstPage).querySelector("button").focus();
  }

  /** A list that changes nobody is sent too, so that the gallery remembers the choices. */
  async function apply(job, shown) {
    const total = [...shown.missing, ...shown.held].filter(({ action }) => ["lapse", "erase"].includes(action)).length;
    if (shown.many_missing && changesAnything(shown) && !(await confirmMany(total))) return;
    const extra = { confirm_missing: shown.many_missing ? total : undefined, if_version: job.version };
    let report;
    try {
      report = await dialog.holdDuring(send(job, extra));
    } catch (error) {
      if (error.code !== "stale_revision") throw error;
      const remark = note("The gallery was changed elsewhere meanwhile. These are the changes as they are now.");
      return preview({ ...job, released: NOTHING_RELEASED }, remark);
    }
    if (!changesAnything(report)) return dialog.close();
    applied = true;
    fill(status, `Done: ${summary(report)}.`).focus();
    fill(body, sections(report, { api }), element("div.row.end", button("Done", dialog.close, "primary")));
  }

  function confirmMany(total) {
    const verb = missing.value === "erase" ? "Erase" : "End the membership of";
    const title = `${verb} ${count(total, "person", "people")}?`;
    const reason = element("p", "That is a large share of the members. The list may be cut short, or be only a part.");
    return ask({ title, verb: "Go on", destructive: true, signal: api.signal }, reason);
  }

  const firstPage = form(
    previewChosenFile,
    element("p", "A sheet with a row for each member. You will see the changes before they are made."),
    element("div.row", filePicker("Choose list", { accept: FILE_TYPES }, chooseFile), fileName),
    element("div.row", filePicker("Choose photo folder", { webkitdirectory: true }, chooseFolder), folderName),
    field("Members who are not in the list", missing),
    more,
    element("div.row.end", submitButton("Show changes")),
  );
  fill(body, firstPage);
  const dialog = openDialog({ title: "Sync a member list", signal: api.signal, wide: true }, status, body);
  await dialog.closed;
  open.abort();
  return applied && !api.signal.aborted;
}
