// Try other parameters on the gallery's own images.

import { PATIENCE } from "../api.js";
import { element, fill } from "../dom.js";
import { count, fieldName, percent } from "../format.js";
import { card, form, submitButton, table, tableRow } from "../widgets.js";

const TRIALS_SHOWN = 5;

/** The card outlives a redraw of the view, so that its result stays on show. */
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
