// The model's figures: its estimated accuracy, the histogram of distances and the details of the fit.

import { element } from "../dom.js";
import { count, cssPercent, distance, inPercent, number, percent, sentence } from "../format.js";
import { card } from "../widgets.js";

const FEW_PEOPLE = 20; // below this, one person moves a rate by over five percentage points
const AXIS_MARKS = [0, 0.25, 0.5, 0.75, 1];

function histogram({ histogram: { edges, members, strangers }, member_trials, stranger_trials }, threshold) {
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

export function accuracyCard({
  held_out: heldOut,
  false_accept_rate: rate,
  needs_photo_total: needingPhoto,
  identity_count: everyone,
}) {
  const people = (total) => count(total, "person", "people");
  const statistic = (label, value, basis) =>
    element("div", element("dt", label), element("dd.value", value), element("dd.hint", basis));
  const basis = (total, otherwise) => (total ? `Tried on ${people(total)}.` : otherwise);
  const hasFewPeople = heldOut.member_people > 0 && heldOut.member_people < FEW_PEOPLE;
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
      statistic("Need another photo", number(needingPhoto), `Of ${people(everyone)}.`),
    ),
    element(
      "p.hint",
      "Estimated from the enrolled photos, by treating each photo as new and each person as a stranger in turn. ",
      hasFewPeople && "With so few people, take it as a rough guide. ",
      "New pictures often differ more than these.",
    ),
  );
}

export const distancesCard = ({ held_out: heldOut, threshold }) =>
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

export function fitCard(model) {
  const isSubspace = model.parameters.descriptor !== "neural";
  const facts = {
    Method: sentence(model.answering),
    ...(isSubspace && { Fit: sentence(model.mode), Dimensions: number(model.dimension) }),
    Threshold: distance(model.threshold),
    "Threshold basis": sentence(model.threshold_basis),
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
