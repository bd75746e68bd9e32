// Make the gallery agree with a member list: choose it, see the changes, apply them.

import { ApiError } from "../api.js";
import { ask, openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count } from "../format.js";
import { button, field, filePicker, fold, form, menu, note, personName, showInView, submitButton } from "../widgets.js";
import { columnChoices } from "./columns.js";
import { changesAnything, sections, summary } from "./report.js";
import { photoFolder, sendList } from "./request.js";

const MISSING = { report: "Leave them alone", lapse: "End their membership", erase: "Erase them for good" };
const DATE_ORDERS = { "": "As the list shows", dmy: "Day first: 14/03/2031", mdy: "Month first: 03/14/2031" };
const ENCODINGS = {
  "": "As the file suggests",
  cp1256: "Arabic",
  cp1257: "Baltic",
  cp1250: "Central European",
  gb18030: "Chinese, simplified",
  cp950: "Chinese, traditional",
  cp1251: "Cyrillic",
  cp1253: "Greek",
  cp1255: "Hebrew",
  cp932: "Japanese",
  cp949: "Korean",
  cp1254: "Turkish",
  cp1252: "Western European",
};

/** Resolves, once closed, to whether a list was applied. */
export async function openSync(api) {
  const open = new AbortController();
  const status = element("p.outcome", { role: "status", tabindex: -1 });
  const [body, columnArea, worksheetArea] = ["div.stack", "div", "div"].map((selector) => element(selector));
  const [sheetName, folderName] = ["No list yet", "No photos"].map((text) => element("span.hint", text));
  const [missing, dateOrder, encoding] = [MISSING, DATE_ORDERS, ENCODINGS].map((labels) => menu(labels));
  const more = fold(
    "Columns, dates and alphabet",
    worksheetArea,
    columnArea,
    field("Dates", dateOrder),
    field("Alphabet", encoding),
  );
  let sheet, folder, columns, worksheet, version;
  let applied = false;

  function chooseSheet([file]) {
    [sheet, columns, worksheet] = [file];
    fill(sheetName, personName(file.name));
    for (const area of [columnArea, worksheetArea]) fill(area);
  }

  function chooseFolder(files) {
    folder = photoFolder(files);
    fill(folderName, personName(folder.label));
  }

  function offerColumns(headings) {
    columns = columnChoices(headings);
    fill(columnArea, columns.node);
  }

  async function send(extra) {
    const query = { missing: missing.value, date_order: dateOrder.value, encoding: encoding.value, ...extra };
    const job = { sheet, folder, query: { ...query, worksheet: worksheet?.value, ...columns?.query() } };
    try {
      return await sendList(api, job, { onProgress: (text) => showInView(status, text), signal: open.signal });
    } finally {
      fill(status);
    }
  }

  /** The server's question about the sheet, put beside the control that answers it. */
  function question(error) {
    const { headings, worksheets, code, detail } = error.problem ?? {};
    if (!headings && !worksheets && code !== "ambiguous_dates") return error;
    more.open = true;
    if (headings) offerColumns(headings);
    if (worksheets) {
      worksheet = menu(Object.fromEntries(worksheets.map((title) => [title, title])));
      fill(worksheetArea, field("Worksheet", worksheet));
    }
    if (headings) return new Error("Choose the column that holds the member number, and any others.");
    return new Error(worksheets ? "Choose the worksheet." : `${detail.split(" Say ")[0]} Choose under Dates.`);
  }

  async function preview(remark) {
    if (!sheet) throw new Error("Choose the list first.");
    const gallery = (await api.get("galleries")).items.find(({ name }) => name === api.gallery);
    if (version && !gallery) throw new ApiError({ code: "gallery_not_found" });
    version = gallery?.version;
    const report = await send({ dry_run: true }).catch((error) => Promise.reject(question(error)));
    if (!columns) offerColumns([...Object.values(report.columns).flat(), ...report.ignored_columns]);
    const changes = changesAnything(report);
    fill(status, `${changes ? "Nothing is changed yet" : "There is nothing to change"}: ${summary(report)}.`).focus();
    const unread = report.ignored_columns.join(", ");
    const back = button("Back", () => (fill(status), fill(body, choice).querySelector("button").focus()));
    fill(
      body,
      form(
        () => apply(report),
        remark,
        unread && element("p.hint", "Columns that are not read: ", personName(unread)),
        sections(report),
        element("div.row.end", back, changes ? submitButton("Apply") : button("Done", dialog.close, "primary")),
      ),
    );
  }

  async function apply({ missing: absent, many_missing: isMany }) {
    const total = absent.filter(({ action }) => action !== "report").length;
    if (isMany) {
      const title = `${missing.value === "erase" ? "Erase" : "End the membership of"} ${count(total, "person", "people")}?`;
      const reason = element("p", "That is a large share of the members. The list may be cut short, or be only a part.");
      if (!(await ask({ title, verb: "Go on", destructive: true, signal: api.signal }, reason))) return;
    }
    let report;
    try {
      report = await dialog.holdDuring(send({ confirm_missing: total, if_version: version }));
    } catch (error) {
      if (error.code !== "stale_revision") throw error;
      return preview(note("The gallery was changed elsewhere meanwhile. These are the changes as they are now."));
    }
    applied = true;
    fill(status, `Done: ${summary(report)}.`).focus();
    fill(body, sections(report), element("div.row.end", button("Done", dialog.close, "primary")));
  }

  const choice = form(
    () => preview(),
    element("p", "A CSV or Excel sheet with a row for each member. You will see the changes before they are made."),
    element("div.row", filePicker("Choose list", { accept: ".csv,.tsv,.txt,.xlsx,.xlsm,.xls" }, chooseSheet), sheetName),
    element("div.row", filePicker("Choose photo folder", { webkitdirectory: true }, chooseFolder), folderName),
    field("Members who are not in the list", missing),
    more,
    element("div.row.end", submitButton("Show changes")),
  );
  const dialog = openDialog({ title: "Sync a member list", signal: api.signal, wide: true }, status, fill(body, choice));
  await dialog.closed;
  open.abort();
  return applied && !api.signal.aborted;
}
