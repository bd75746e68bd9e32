// Skipped files that the user may overrule, each only after seeing it.

import { element } from "../dom.js";
import { preview } from "../thumbnails.js";
import { checkbox, form, personName, submitButton } from "../widgets.js";
import { facePicker } from "./pick-face.js";

const OVERRULES = {
  no_face: {
    title: "Skipped: no face was found",
    hint: "Tick any that shows one face and nothing else.",
    verb: "Retry as face crops",
    option: "cropped",
  },
  not_same_person: {
    title: "Skipped: this looks like someone else",
    hint: "Tick any that really is this person. Anyone else would be named and checked in as them.",
    verb: "Enrol anyway",
    option: "force",
  },
};

/** `offers` are forms, and `rest` the skipped files in none of them. The browser cannot show what is inside a zip. */
export function secondChances(job, report, retry) {
  const uploads = new Map(job.kind === "zip" || report.unsent ? [] : job.uploads.map((one) => [one.filename, one]));
  const isOffered = ({ code, filename, query, boxes }) =>
    uploads.has(filename) && (code in OVERRULES ? !query[OVERRULES[code].option] : boxes?.length > 0);
  const asTried = ({ filename, query, point, boxes }) => ({ ...uploads.get(filename), query, point, boxes });
  // What was overruled before stays so, or two refusals would take turns.
  const again = (chosen, options) => {
    const earlier = chosen.flatMap(({ query }) => Object.entries(query).filter(([, value]) => value));
    retry(chosen, { ...Object.fromEntries(earlier), ...options });
  };
  const byCode = Map.groupBy(report.skipped.filter(isOffered), ({ code }) => code);
  return {
    offers: [...byCode].map(([code, files]) =>
      code in OVERRULES ? offer(OVERRULES[code], files.map(asTried), again) : facePicker(files.map(asTried), again),
    ),
    rest: report.skipped.filter((file) => !isOffered(file)),
  };
}

function offer({ title, hint, verb, option }, uploads, retry) {
  const ticks = uploads.map(({ filename }) => checkbox({ "aria-label": filename }));
  const tile = ({ file, filename }, index) =>
    element("li", element("label", preview(file), ticks[index], element("span.hint", personName(filename))));
  const submit = () => {
    const ticked = uploads.filter((_, index) => ticks[index].checked);
    if (!ticked.length) throw new Error("Tick at least one picture first.");
    retry(ticked, { [option]: true });
  };
  return form(
    submit,
    element("div", element("h3", title), element("p.hint", hint)),
    element("ul.images.chosen", { "aria-label": title }, uploads.map(tile)),
    element("div.row", submitButton(verb, "plain")),
  );
}
