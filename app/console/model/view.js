// Model: how well the gallery works, and the recipe behind it.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { firstSteps } from "../enrol/first-steps.js";
import { census, count, distance, number, percent, sentence } from "../format.js";
import { alertLine, card, pageTitle, recoverFocus, showError, toast } from "../widgets.js";
import { advice } from "./advice.js";
import { histogram } from "./histogram.js";
import { noticeNotes } from "./notices.js";
import { recipeForm } from "./recipe-form.js";
import { review } from "./review.js";
import { tuningCard } from "./tuning.js";

const POLL_MILLISECONDS = 1000;
// By gallery. A change goes on when its view is left, and is followed again on return.
const changesUnderWay = new Map();

export async function modelView(context) {
  const { api } = context;
  const [openapi, current] = await Promise.all([api.get("openapi.json"), api.get("model")]);
  const title = pageTitle("Model");
  const totals = element("p.muted");
  const alert = alertLine();
  const notices = element("div.stack");
  const refitting = element("div.stack", { role: "status" });
  const findings = element("div.column");
  const recipe = element("section.card", { "aria-label": "Recipe and parameters" });
  const refresh = () => api.get("model").then(draw, (error) => showError(alert, error));
  const tuning = tuningCard(api, refresh);
  let shown;

  async function apply(body) {
    const revision = await review(api, shown, body);
    if (revision === null) return;
    const options = { query: { if_revision: revision }, body, patience: PATIENCE.job };
    const change = api.send("PUT", "model", { ...options, signal: new AbortController().signal });
    const settled = change.catch(() => {}).then(() => changesUnderWay.delete(api.gallery));
    changesUnderWay.set(api.gallery, settled);
    tuning.clear();
    const followed = followRefit(null).catch((error) => showError(alert, error));
    toast(`The change is applied. The gallery uses ${(await change).recipe}.`);
    await followed;
    await refresh();
    recipe.querySelector("[type=submit]").focus();
  }

  /** Shows progress until neither this tab nor anyone else is changing the recipe. */
  async function followRefit(refit) {
    try {
      while (refit || changesUnderWay.has(api.gallery)) {
        fill(refitting, refitNote(refit));
        await Promise.race([pause(POLL_MILLISECONDS), changesUnderWay.get(api.gallery)].filter(Boolean));
        ({ refit } = await api.get("model"));
      }
    } finally {
      fill(refitting);
    }
  }

  function draw(model) {
    shown = model;
    fill(alert);
    fill(totals, census(model));
    fill(notices, noticeNotes(model.notices));
    fill(
      findings,
      model.held_out
        ? [accuracy(model), advice(api, model, refresh), fit(model)]
        : context.isEmpty && firstSteps(context),
    );
    fill(recipe, recipeForm(openapi, model, apply));
    tuning.node.hidden = !model.held_out;
    recoverFocus(title);
  }

  draw(current);
  if (current.refit || changesUnderWay.has(api.gallery)) {
    followRefit(current.refit).then(refresh, (error) => showError(alert, error));
  }
  return [
    element("div", title, totals),
    alert,
    refitting,
    notices,
    element("div.model", findings, element("div.column", recipe, tuning.node)),
  ];
}

const refitNote = (refit) =>
  element(
    "div.card",
    element(
      "p",
      `Refitting${refit?.total ? `: ${number(refit.done)} of ${count(refit.total, "image")}` : ""}. The old model answers until then.`,
    ),
    element("progress", { "aria-label": "Refit", max: refit?.total, value: refit?.done || null }),
  );

function accuracy({ held_out: heldOut, threshold, false_accept_rate: rate }) {
  const strangerTrials = count(heldOut.stranger_trials, "trial");
  const aim = `${Number((100 * rate).toPrecision(3))}%`;
  const statistic = (label, share, note) =>
    element("div", element("dt", label), element("dd.value", percent(share)), element("dd.hint", note));
  return card(
    "Held-out accuracy",
    element(
      "dl.statistics",
      statistic("Nearest is right", heldOut.rank1, `of ${count(heldOut.member_trials, "trial")}`),
      statistic("Members named", heldOut.members_named, "right, and within the threshold"),
      statistic("Strangers named", heldOut.strangers_named, `of ${strangerTrials}; at most ${aim} wanted`),
    ),
    heldOut.member_trials + heldOut.stranger_trials > 0 && histogram(heldOut, threshold),
    element(
      "p.hint",
      heldOut.member_trials
        ? "Measured on gallery images that the model was refitted without. New pictures often differ more than these."
        : "Accuracy can be measured once people have two images or more.",
    ),
  );
}

function fit(model) {
  const facts = {
    Method: `${sentence(model.answering)} (${model.mode})`,
    Axes: number(model.dimension),
    Threshold: distance(model.threshold),
    "It rests on": sentence(model.threshold_basis),
    Capacity: `${number(model.image_count)} of ${count(model.image_limit, "image")}`,
    "Last fit": `${model.fit_seconds.toFixed(2)} s, revision ${model.revision}`,
  };
  return card(
    "This fit",
    element(
      "dl.facts",
      Object.entries(facts).map(([term, text]) => [element("dt", term), element("dd", text)]),
    ),
  );
}
