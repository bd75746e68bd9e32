// Model: how well the gallery works, and the recipe behind it.

import { element, fill } from "../dom.js";
import { firstSteps } from "../enrol/first-steps.js";
import { census, count, distance, number, percent, sentence } from "../format.js";
import { alertLine, card, pageTitle, recoverFocus, showError, toast } from "../widgets.js";
import { advice } from "./advice.js";
import { histogram } from "./histogram.js";
import { recipeForm } from "./recipe-form.js";
import { tuningCard } from "./tuning.js";

export async function modelView(context) {
  const { api } = context;
  const [openapi, current] = await Promise.all([api.get("openapi.json"), api.get("model")]);
  const title = pageTitle("Model");
  const totals = element("p.muted");
  const alert = alertLine();
  const findings = element("div.column");
  const recipe = element("section.card", { "aria-label": "Recipe and parameters" });
  const refresh = () => api.get("model").then(draw, (error) => showError(alert, error));
  const tuning = tuningCard(api, refresh);

  async function apply(body) {
    const model = await api.send("PUT", "model", { body });
    tuning.clear();
    draw(model);
    recipe.querySelector("[type=submit]").focus();
    toast(`The gallery now uses ${model.recipe}.`);
  }

  function draw(model) {
    fill(alert);
    fill(totals, census(model));
    fill(findings, model.held_out ? [accuracy(model), advice(api, model, refresh), fit(model)] : firstSteps(context));
    fill(recipe, recipeForm(openapi, model, apply));
    tuning.node.hidden = !model.held_out;
    recoverFocus(title);
  }

  draw(current);
  return [
    element("div", title, totals),
    alert,
    element("div.model", findings, element("div.column", recipe, tuning.node)),
  ];
}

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
