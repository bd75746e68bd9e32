// Try other parameters on the gallery's own images.

import { element, fill } from "../dom.js";
import { count, fieldName, percent } from "../format.js";
import { card, form, submitButton } from "../widgets.js";

const TRIALS_SHOWN = 5;

/** The card outlives a redraw of the view, so that its result stays on show. */
export function tuningCard(api, onApplied) {
  const status = element("p", { role: "status" });
  const trials = element("div.scrolls");
  const clear = () => [status, trials].forEach((node) => fill(node));
  async function tune() {
    clear();
    fill(status, "Trying parameters…");
    const result = await api.send("POST", "model/tune", { body: { apply: true } }).finally(clear);
    fill(status, `${outcome(result)} Tested on ${count(result.held_out_images, "held-out image")}.`);
    fill(trials, table(result.trials));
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

function table(trials) {
  const names = Object.keys(trials[0].parameters);
  const row = (trial) =>
    element(
      "tr",
      names.map((name) => element("td", trial.parameters[name] ?? "all")),
      element("td", percent(trial.rank1)),
      element("td", trial.current ? "baseline" : `${percent(trial.gain)} ± ${percent(trial.noise)}`),
    );
  return element(
    "table",
    element(
      "thead",
      element(
        "tr",
        [...names.map(fieldName), "Right", "Gain"].map((name) => element("th", name)),
      ),
    ),
    element("tbody", trials.filter((trial, rank) => rank < TRIALS_SHOWN || trial.current).map(row)),
  );
}
