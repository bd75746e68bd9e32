// Model: how well the gallery works, and the recipe behind it.

import { PATIENCE, pause } from "../api.js";
import { element, fill } from "../dom.js";
import { firstSteps } from "../enrol/first-steps.js";
import { census, count, distance, inPercent, number, percent, sentence } from "../format.js";
import { alertLine, announce, card, fold, pageTitle, recoverFocus, showError } from "../widgets.js";
import { advice } from "./advice.js";
import { histogram } from "./histogram.js";
import { noticeNotes } from "./notices.js";
import { recipeForm } from "./recipe-form.js";
import { review } from "./review.js";
import { tuningCard } from "./tuning.js";

const POLL_MILLISECONDS = 1000;
const FEW_PEOPLE = 20; // below this, one person moves a share by over five points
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

function outlook({ held_out: heldOut, false_accept_rate: rate, needs_photo_total: needy, identity_count: everyone }) {
  const people = (total) => count(total, "person", "people");
  const statistic = (label, value, basis) =>
    element("div", element("dt", label), element("dd.value", value), element("dd.hint", basis));
  const basis = (total, otherwise) => (total ? `Tried on ${people(total)}.` : otherwise);
  const isThin = heldOut.member_people > 0 && heldOut.member_people < FEW_PEOPLE;
  return card(
    "How well it works",
    element(
      "dl.statistics",
      statistic(
        "Members named",
        percent(heldOut.members_named),
        basis(heldOut.member_people, "Known once people have two photos."),
      ),
      statistic(
        "Strangers named",
        percent(heldOut.strangers_named),
        `${basis(heldOut.stranger_people, "Too few people to try.")} The aim is ${inPercent(rate)}% at most.`,
      ),
      statistic("Need another photo", number(needy), `Of ${people(everyone)}.`),
    ),
    element(
      "p.hint",
      "Estimated from the enrolled photos, each tried as if it were new, and each person as if a stranger. ",
      isThin && "With so few people, take it as a rough guide. ",
      "New pictures often differ more than these.",
    ),
  );
}

const distances = ({ held_out: heldOut, threshold }) =>
  heldOut.member_trials + heldOut.stranger_trials > 0 &&
  card(
    "Held-out distances",
    histogram(heldOut, threshold),
    heldOut.member_trials > 0 &&
      element(
        "p.hint",
        `The nearest person is the right one in ${percent(heldOut.rank1)} of ${count(heldOut.member_trials, "trial")}.`,
      ),
  );

function fit(model) {
  const isSubspace = model.parameters.descriptor !== "neural";
  const facts = {
    Method: sentence(model.answering),
    ...(isSubspace && { Fit: sentence(model.mode), Dimensions: number(model.dimension) }),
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
