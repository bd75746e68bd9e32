// Model: how well the gallery works, and the recipe behind it.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { firstSteps } from "../enrol/dialog.js";
import { census, count, number } from "../format.js";
import { alertLine, announce, card, fold, pageTitle, recoverFocus, showError } from "../widgets.js";
import { review, tuningCard } from "./changes.js";
import { advice, noticeNotes } from "./findings.js";
import { recipeForm } from "./recipe-form.js";
import { distances, fit, outlook } from "./statistics.js";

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
  const recipe = element("div");
  const technical = element("div.column");
  const refresh = () => api.get("model").then(draw, (error) => showError(alert, error));
  const tuning = tuningCard(api, refresh);
  const details = fold("Technical details", element("div.model", technical, tuning.node));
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
    const applied = await change;
    announce(api, `The change is applied${body.recipe ? `, with the recipe ${applied.recipe}` : ""}.`);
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
      model.held_out ? [outlook(model), advice(api, model, refresh)] : context.isEmpty && firstSteps(context),
    );
    fill(recipe, recipeForm(openapi, model, apply, Boolean(recipe.querySelector("details[open]"))));
    fill(technical, model.held_out && [distances(model), fit(model)]);
    details.hidden = !model.held_out;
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
    element("div.model", findings, card("How strict it is", recipe)),
    details,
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
