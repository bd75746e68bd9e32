"""Whether the threshold keeps its word: at each rate and size, and in untidy galleries."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from kernelface.features.kinds import CLEAR, kind_of
from kernelface.features.priors import chances_of
from kernelface.matching.calibration.threshold import calibrate
from kernelface.matching.review.insights import inspect
from kernelface.matching.review.misfits import misfits

from .described import EMBEDDING, Described, described, draw, outcome
from .page import Run, percent, table

_RATES = (0.001, 0.01, 0.1)

Untidy = Callable[[Described, Described, np.random.Generator], tuple[Described, np.ndarray]]


def measure(run: Run) -> str:
    if run.data is None:
        return "## The threshold\n\nThis needs the networks."
    orl = described(run, "orl")
    sets = {
        "`crowd`": described(run, "crowd/enrol").half(True) + described(run, "crowd/strangers"),
        "`london`": (described(run, "london/enrol") + described(run, "london/probe")).half(True),
        "`lfw`": (described(run, "lfw/enrol") + described(run, "lfw/probe")).half(True),
        "ORL": orl.half(True),
        "Yale B": described(run, "yaleb/enrol").half(True),
    }
    return f"""## The threshold

In process, on random galleries. [The constants](methods.md#the-threshold) were fitted on the first half of each set's
people, and these figures are for the others, except that a table with ORL's 20 or 40 people needs them all.

### Asked against measured

Strangers named under `hybrid`, in per cent. They are all pictures of the set's other people. The
lowest rates rest on very few pairs of look-alikes, and one pair in `crowd` is the same man under two spellings.

{_asked_against_measured(run, sets)}

![Strangers named against the rate asked for](figures/asked-against-measured.png)

### Small galleries

Members and strangers named in per cent, at the default rate of 1%. Members are the enrolled people's other pictures.

{_small(run, orl, sets["`lfw`"])}

### Untidy galleries

ORL. Each cell has members and strangers named in per cent, for a clean gallery and then the untidy one, and how often
`GET /model` lists the fault. The misfiled picture is forced past enrolment's own check.

{_untidy(run, orl)}

{_poor_faces(run)}

### Another person under a member's name

Under `hybrid`, in per cent of clear pictures. Enrolment refuses them, and `GET /model` lists any that are forced in.

{_namesakes(run, sets)}
"""


def _asked_against_measured(run: Run, sets: dict[str, Described]) -> str:
    sizes = {
        "`crowd`": (1, 10, 100, 300, 750),
        "`london`": (1, 5, 25),
        "`lfw`": (1, 20),
        "ORL": (1, 10),
        "Yale B": (1, 10),
    }
    rows, figure = [], Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, everyone in sets.items():
        for people in run.size(sizes[name], (2,)):
            each, chance = 1 if name in ("`crowd`", "`london`") else 4, np.random.default_rng(0)
            named, tried = np.zeros(len(_RATES)), 0
            for _ in range(run.size(30 if people >= 100 else 150, 1)):
                gallery, others = draw(everyone, people, each, chance)
                matcher = gallery.fit("hybrid")
                strangers, chances = (
                    outcome(matcher, gallery, others).strangers,
                    chances_of(np.bincount(matcher.labels)),
                )
                prior = matcher.space.support.prior.among(chances)
                named += [
                    np.sum(strangers <= calibrate(matcher.held_out, rate, chances, prior).distance) for rate in _RATES
                ]
                tried += len(strangers)
            rows.append([name, f"{people} x {each}", *(f"{share:.3f}" for share in 100 * named / tried)])
            style = (
                {"label": f"{people} people"} if people >= 100 else {"color": "grey", "alpha": 0.5, "linewidth": 0.8}
            )
            axes.plot(
                100 * np.array(_RATES), np.where(named, 100 * named / tried, np.nan), marker="o", markersize=3, **style
            )
    asked = 100 * np.array(_RATES)
    axes.fill_between(asked, asked / 2, asked * 1.5, color="C2", alpha=0.15, label="0.5 to 1.5 times the rate")
    axes.plot([], [], color="grey", alpha=0.5, label="1 to 25 people")
    axes.set(xscale="log", yscale="log", xlabel="rate asked for, %", ylabel="strangers named, %")
    axes.legend()
    figure.savefig(Path(run.figures) / "asked-against-measured.png", dpi=110)
    return table(["set", "people x pictures", *(f"{100 * rate:g}% asked" for rate in _RATES)], rows)


def _named(recipe: str, gallery: Described, probes: Described) -> tuple[np.ndarray, np.ndarray]:
    matcher = gallery.fit(recipe)
    members, strangers = outcome(matcher, gallery, probes)
    return members <= matcher.threshold.distance, strangers <= matcher.threshold.distance


def _shares(runs: list[tuple[np.ndarray, np.ndarray]]) -> str:
    return ", ".join(percent(np.concatenate(side)) for side in zip(*runs, strict=True))


def _small(run: Run, orl: Described, lfw: Described) -> str:
    rows = []
    for name, recipe, everyone in (("ORL", "kfda", orl), ("ORL", "hybrid", orl), ("`lfw`", "hybrid", lfw)):
        for each in (1, run.size(5, 2)):
            chance, repeats = np.random.default_rng(0), range(run.size(150, 1))
            cells = [
                _shares([_named(recipe, *draw(everyone, n, each, chance)) for _ in repeats])
                for n in run.size((1, 2, 5, 20), (2,) * 4)
            ]
            rows.append([f"`{recipe}`", name, each, *cells])
    return table(["recipe", "set", "pictures each", "1 person", "2", "5", "20"], rows)


def _burst(gallery: Described, others: Described, chance: np.random.Generator) -> tuple[Described, np.ndarray]:
    """Frames differ by a little noise in their descriptors."""
    frames = gallery[[0] * 100]
    for channel, rows in frames.vectors.items():
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        rows += chance.normal(0, 0.1 / rows.shape[1] ** 0.5, rows.shape) * lengths
        frames.vectors[channel] = rows * lengths / np.linalg.norm(rows, axis=1, keepdims=True)
    return frames, np.zeros(0, int)


def _misfile(gallery: Described, others: Described, chance: np.random.Generator) -> tuple[Described, np.ndarray]:
    taken = chance.choice(np.flatnonzero(others.names == gallery.names[0]), 1)
    return replace(others[taken], names=gallery.names[-1:]), taken


def _second_names(gallery: Described, others: Described, chance: np.random.Generator) -> tuple[Described, np.ndarray]:
    doubled = list(gallery.by_person())[:6]
    taken = np.concatenate([others.by_person()[name][:3] for name in doubled])
    return replace(others[taken], names=np.char.add(others.names[taken], " again")), np.isin(
        others.names, doubled
    ).nonzero()[0]


def _untidy(run: Run, orl: Described) -> str:
    cases: dict[str, tuple[int, int, Untidy]] = {
        "20 x 1, and 100 frames of one": (20, 1, _burst),
        "3 x 4, and one misfiled": (3, 4, _misfile),
        "5 x 4, and one misfiled": (5, 4, _misfile),
        "30 x 4, and one misfiled": (30, 4, _misfile),
        "10 x 3, and 6 under a second name too; the other 4": (10, 3, _second_names),
    }
    rows = []
    for title, (people, each, spoil) in cases.items():
        row = [title]
        for recipe in ("hybrid", "kfda"):
            chance, clean, untidy, listed = np.random.default_rng(0), [], [], []
            for _ in range(run.size(100, 1)):
                gallery, others = draw(orl, min(people, run.size(40, 8)), each, chance)
                added, used = spoil(gallery, others, chance)
                probes = others[np.setdiff1d(np.arange(len(others.names)), used)]
                clean.append(_named(recipe, gallery, probes))
                untidy.append(_named(recipe, gallery + added, probes))
                found = inspect((gallery + added).fit(recipe))
                if spoil is _misfile:
                    listed.append([suspect.row for suspect in found.mislabelled] == [len(gallery.names)])
                elif spoil is _second_names:
                    pairs = [{pair.first, pair.second} for pair in found.look_alikes]
                    listed += [{person, people + person} in pairs for person in range(6)]
            row.append(f"{_shares(clean)}; {_shares(untidy)}" + (f"; listed {percent(listed)}" if listed else ""))
        rows.append(row)
    return table(["people x pictures", "`hybrid`", "`kfda`"], rows)


def _poor_faces(run: Run) -> str:
    everyone = (described(run, "yaleb/enrol") + described(run, "yaleb/probe")).half(True)
    chance = np.random.default_rng(0)
    runs = [_named("hybrid", *draw(everyone, 1, 5, chance)) for _ in range(run.size(200, 1))]
    members, strangers = _shares(runs).split(", ")
    return f"""Poor faces resemble each other. With one person enrolled from 5 random Yale B pictures, many of them
dark, `hybrid` names {members}% of that person's other pictures and {strangers}% of strangers'.
No set of profiles was measured."""


def _namesakes(run: Run, sets: dict[str, Described]) -> str:
    pairs = (described(run, "crowd/enrol") + described(run, "crowd/probe", enrolled=True)).half(True)
    rows = []
    for name, everyone in (sets | {"`crowd`": pairs}).items():
        kind, chance = kind_of(EMBEDDING, everyone.network), np.random.default_rng(0)
        everyone = everyone[kind.clarity(everyone.vectors[EMBEDDING]) >= CLEAR]
        vectors, row = everyone.vectors[EMBEDDING], [name]
        for each in (1, 4):
            own, wrong = [], []
            for person, mine in everyone.by_person().items():
                mine, others = chance.permutation(mine), np.flatnonzero(everyone.names != person)
                for outcomes, offered in ((own, mine[each:]), (wrong, chance.choice(others, 30))):
                    if len(mine) > each:
                        outcomes += [misfits(kind, vectors[[row]], vectors[mine[:each]])[0] for row in offered]
            row += [percent(wrong), percent(own)] if own else ["", ""]
        rows.append(row)
    return table(
        ["set", "1 enrolled: others refused", "own refused", "4 enrolled: others refused", "own refused"], rows
    )
