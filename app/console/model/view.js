// The Model view: how well the gallery works, and its recipe.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { firstSteps } from "../enrol/dialog.js";
import { count, gallerySize, number } from "../format.js";
import { alertLine, announce, card, fold, pageTitle, recoverFocus, showError } from "../widgets.js";
import { confirmModelChange, tuningCard } from "./changes.js";
import { findingsCard, noticeNotes } from "./findings.js";
import { recipeForm } from "./recipe-form.js";
import { accuracyCard, distancesCard, fitCard } from "./statistics.js";

const POLL_MILLISECONDS = 1000;
// Pending changes by gallery. A change continues after the user leaves the view, and its progress shows on return.
const pendingChanges = new Map();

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
    const revision = await confirmModelChange(api, shown, body);
    if (revision === null) return;
    const options = { query: { if_revision: revision }, body, patience: PATIENCE.job };
    const change = api.send("PUT", "model", { ...options, signal: new AbortController().signal });
    const settled = change.catch(() => {}).then(() => pendingChanges.delete(api.gallery));
    pendingChanges.set(api.gallery, settled);
    tuning.clear();
    const followed = followRefit(null).catch((error) => showError(alert, error));
    const applied = await change;
    announce(api, `The change is applied${body.recipe ? `, with the recipe ${applied.recipe}` : ""}.`);
    await followed;
    await refresh();
    recipe.querySelector("[type=submit]").focus();
  }

  /** Shows progress until no refit is running, whether this tab or another client started it. */
  async function followRefit(refit) {
    try {
      while (refit || pendingChanges.has(api.gallery)) {
        fill(refitting, refitNote(refit));
        await Promise.race([pause(POLL_MILLISECONDS), pendingChanges.get(api.gallery)].filter(Boolean));
        ({ refit } = await api.get("model"));
      }
    } finally {
      fill(refitting);
    }
  }

  function draw(model) {
    shown = model;
    fill(alert);
    fill(totals, gallerySize(model));
    fill(notices, noticeNotes(model.notices));
    fill(
      findings,
      model.held_out
        ? [accuracyCard(model), findingsCard(api, model, refresh)]
        : context.isEmpty && firstSteps(context),
    );
    fill(recipe, recipeForm(openapi, model, apply, Boolean(recipe.querySelector("details[open]"))));
    fill(technical, model.held_out && [distancesCard(model), fitCard(model)]);
    details.hidden = !model.held_out;
    recoverFocus(title);
  }

  draw(current);
  if (current.refit || pendingChanges.has(api.gallery)) {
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
