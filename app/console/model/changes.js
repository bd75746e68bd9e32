// Changes to the model: previewing a new recipe before it is applied, and tuning its parameters.

import { ApiError, PATIENCE } from "../api.js";
import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count, fieldName, inPercent, percent } from "../format.js";
import { card, form, note, submitButton, table, tableRow } from "../widgets.js";

const SIGNIFICANT_LOSS = 0.05; // on a small gallery, held-out rates differ by less than this between similar recipes
const DEFAULT_RATE = 0.01;
const TRIALS_SHOWN = 5;

const settingsOf = ({ recipe, parameters, false_accept_rate: rate }) => ({
  recipe,
  ...parameters,
  false_accept_rate: `${inPercent(rate)}%`,
});
const labelOf = (name) => (name === "false_accept_rate" ? "Strangers who may be named" : fieldName(name));
const text = (value) => (value === undefined ? "–" : value === null ? "all" : [value].flat().join(" and "));

/**
 * Previews the change `body`, and resolves to the revision that the user agreed to change, or to null. The preview
 * compares with the server's current model, which may be newer than `shown`.
 */
export async function confirmModelChange(api, shown, body) {
  const now = await api.get("model");
  if (shown.revision && !now.revision) throw new ApiError({ code: "gallery_not_found" });
  const next = await api.send("PUT", "model", { query: { dry_run: true }, body, patience: PATIENCE.job });
  const [before, after] = [now, next].map(settingsOf);
  const isNewRecipe = now.recipe !== next.recipe;
  const changed = Object.keys(after).filter(
    (name) => text(before[name]) !== text(after[name]) && (!isNewRecipe || name in body),
  );
  const figure = (label, name) =>
    now.held_out && tableRow(label, percent(now.held_out[name]), percent(next.held_out?.[name] ?? null));
  const isWorse = now.held_out?.members_named - next.held_out?.members_named > SIGNIFICANT_LOSS;
  const isUnmeasured = isNewRecipe && next.recipe !== "hybrid" && now.held_out?.members_named === null;
  const isStale = JSON.stringify(settingsOf(shown)) !== JSON.stringify(before);
  const isLessStrict = next.false_accept_rate > Math.max(now.false_accept_rate, DEFAULT_RATE);
  const oneIn = Math.round(1 / next.false_accept_rate);
  const isRisky = isWorse || isLessStrict;
  const agreed = await ask(
    { title: "Apply this change?", verb: isRisky ? "Apply anyway" : "Apply", destructive: isRisky, signal: api.signal },
    isStale && note("Someone has changed the model since this page was loaded. “Now” shows their settings."),
    isLessStrict && note(`About 1 in ${oneIn} strangers may be named, and checked in, as a member.`),
    isWorse &&
      note(
        `This would name fewer members: ${percent(next.held_out.members_named)} of them, against ${percent(now.held_out.members_named)} now.`,
      ),
    isUnmeasured &&
      note("Nobody has two images, so there is no telling whether this recipe would name as many members."),
    element(
      "div.scrolls",
      table(
        ["", "Now", "After"],
        [
          changed.map((name) => tableRow(labelOf(name), text(before[name]), text(after[name]))),
          figure("Members named", "members_named"),
          figure("Strangers named", "strangers_named"),
        ],
      ),
    ),
    !changed.length && element("p.muted", "No setting changes. The model is only fitted again."),
  );
  return agreed ? now.revision : null;
}

/** Builds the Tune card. The view reuses the card when it redraws, so the result stays visible. */
export function tuningCard(api, onApplied) {
  const status = element("p", { role: "status" });
  const trials = element("div.scrolls");
  const clear = () => [status, trials].forEach((node) => fill(node));
  async function tune() {
    clear();
    fill(status, "Trying parameters…");
    const result = await api
      .send("POST", "model/tune", { body: { apply: true }, patience: PATIENCE.job })
      .finally(clear);
    fill(status, `${outcome(result)} Tested on ${count(result.held_out_images, "held-out image")}.`);
    fill(trials, trialTable(result.trials));
    if (result.applied) await onApplied();
  }
  const node = card(
    "Tune",
    element(
      "p.muted",
      "Cross-validates the applied recipe's parameters, and changes them only for a gain beyond noise.",
    ),
    form(tune, status, trials, element("div.row", submitButton("Tune", "plain"))),
  );
  return { node, clear };
}

function outcome({ applied, improved }) {
  if (applied) return "Better parameters were found and applied.";
  return improved ? "The recipe changed meanwhile, so nothing was applied." : "Nothing beats the current parameters.";
}

function trialTable(trials) {
  const names = Object.keys(trials[0].parameters);
  const row = (trial) =>
    tableRow(
      ...names.map((name) => trial.parameters[name] ?? "all"),
      percent(trial.rank1),
      trial.current ? "baseline" : `${percent(trial.gain)} ± ${percent(trial.noise)}`,
    );
  const listed = trials.filter((trial, rank) => rank < TRIALS_SHOWN || trial.current);
  return table([...names.map(fieldName), "Right", "Gain"], listed.map(row));
}
