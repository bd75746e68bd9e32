// Held-out distances: members above the axis, strangers below it, and the threshold across both.

import { element } from "../dom.js";
import { count, cssPercent, distance } from "../format.js";

const AXIS_MARKS = [0, 0.25, 0.5, 0.75, 1];

export function histogram({ histogram: { edges, members, strangers }, member_trials, stranger_trials }, threshold) {
  const span = edges.at(-1);
  const side = (kind, counts) => {
    const tallest = Math.max(1, ...counts);
    const bin = (trials, index) =>
      element(
        "span",
        { title: `${distance(edges[index])} to ${distance(edges[index + 1])}: ${count(trials, "trial")}` },
        trials > 0 && element("span", { style: { height: cssPercent(trials / tallest) } }),
      );
    return element(`div.bins.${kind}`, counts.map(bin));
  };
  const description =
    `Distances of ${count(member_trials, "member trial")} and ${count(stranger_trials, "stranger trial")}, ` +
    `with the threshold at ${distance(threshold)}`;
  return element(
    "figure.stack",
    element(
      "div.plot",
      { role: "img", "aria-label": description },
      side("members", members),
      side("strangers", strangers),
      element(
        threshold > span / 2 ? "div.threshold.far" : "div.threshold",
        { style: { left: cssPercent(threshold / span) } },
        element("span", `Threshold ${distance(threshold)}`),
      ),
      element(
        "div.axis",
        AXIS_MARKS.map((share) => element("span", distance(share * span))),
      ),
    ),
    element(
      "figcaption.row.hint",
      element("span.legend.members", "Members"),
      element("span.legend.strangers", "Strangers"),
      element("span", "Distance to the nearest image. Left of the threshold gets a name."),
    ),
  );
}
