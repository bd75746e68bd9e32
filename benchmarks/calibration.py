"""Measure the false match rate against the requested rate, by gallery size and with label errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from kernelface.recognition.review import summarise_model

from . import faces
from .described import Described, Picture, describe_people, described, draw, named, outcome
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

In process, on random galleries.
[The constants](how-it-works.md#the-threshold) were fitted on the first half of each set's
people, and these figures are for the others, except that a table with ORL's 20 or 40 people needs them all.

### Asked against measured

Strangers named under `hybrid`, in per cent. They are all pictures of the set's other people. The
lowest rates rest on very few pairs of look-alikes, and one pair in `crowd` is the same man under two spellings.

{_asked_against_measured(run, sets)}

![Strangers named against the rate asked for](figures/asked-against-measured.png)

### Small galleries

In per cent, at the default rate of 1%. Members are the enrolled people's other pictures.

{_small(run, orl, sets["`lfw`"])}

### Untidy galleries

Members and strangers named on ORL, in per cent, without the fault and with it, and how often `GET /model` lists it. The
misfiled picture is forced past enrolment's own check.

{_untidy(run, orl)}

{_poor_faces(run)}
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
            admitted, tried = np.zeros(len(_RATES)), 0
            for _ in range(run.size(10 if people >= 100 else 40, 1)):
                gallery, others = draw(everyone, people, each, chance)
                for index, rate in enumerate(_RATES):
                    matcher = gallery.fit("hybrid", false_accept_rate=rate)
                    strangers = outcome(matcher, gallery, others).strangers
                    admitted[index] += np.sum(strangers <= matcher.threshold.distance)
                tried += len(strangers)
            rows.append([name, f"{people} x {each}", *(f"{share:.3f}" for share in 100 * admitted / tried)])
            style = (
                {"label": f"{people} people"} if people >= 100 else {"color": "grey", "alpha": 0.5, "linewidth": 0.8}
            )
            axes.plot(
                100 * np.array(_RATES),
                np.where(admitted, 100 * admitted / tried, np.nan),
                marker="o",
                markersize=3,
                **style,
            )
    asked = 100 * np.array(_RATES)
    axes.fill_between(asked, asked / 2, asked * 1.5, color="C2", alpha=0.15, label="0.5 to 1.5 times the rate")
    axes.plot([], [], color="grey", alpha=0.5, label="1 to 25 people")
    axes.set(xscale="log", yscale="log", xlabel="rate asked for, %", ylabel="strangers named, %")
    axes.legend()
    figure.savefig(Path(run.figures) / "asked-against-measured.png", dpi=110)
    return table(["set", "people x pictures", *(f"{100 * rate:g}% asked" for rate in _RATES)], rows)


def _shares(runs: list[tuple[np.ndarray, np.ndarray]]) -> list[str]:
    return [percent(np.concatenate(side)) for side in zip(*runs, strict=True)]


def _small(run: Run, orl: Described, lfw: Described) -> str:
    rows = []
    for name, recipe, everyone in (("ORL", "kfda", orl), ("ORL", "hybrid", orl), ("`lfw`", "hybrid", lfw)):
        for each, people in product((1, run.size(5, 2)), run.size((1, 2, 5, 20), (2,))):
            chance, repeats = np.random.default_rng(0), range(run.size(150 if recipe == "kfda" else 50, 1))
            runs = [named(recipe, *draw(everyone, people, each, chance)) for _ in repeats]
            rows.append([f"`{recipe}`", name, f"{people} x {each}", *_shares(runs)])
    return table(["recipe", "set", "people x pictures", "members named", "strangers named"], rows)


def _burst(gallery: Described, others: Described, chance: np.random.Generator) -> tuple[Described, np.ndarray]:
    """Imitate a burst of frames by adding a little noise to each descriptor."""

    def noisy(vector: np.ndarray) -> np.ndarray:
        moved = vector + chance.normal(0, 0.1 / len(vector) ** 0.5, len(vector)) * np.linalg.norm(vector)
        return (moved * np.linalg.norm(vector) / np.linalg.norm(moved)).astype(np.float32)

    first = gallery.pictures[0]
    frames = [Picture(noisy(first.embedding), cache(lambda channel: noisy(first.compute(channel)))) for _ in range(100)]
    return replace(gallery[[0] * 100], pictures=np.array(frames)), np.zeros(0, int)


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
        for recipe in ("hybrid", "kfda"):
            chance, clean, untidy, listed = np.random.default_rng(0), [], [], []
            for _ in range(run.size(100 if recipe == "kfda" else 30, 1)):
                gallery, others = draw(orl, min(people, run.size(40, 8)), each, chance)
                added, used = spoil(gallery, others, chance)
                probes = others[np.setdiff1d(np.arange(len(others.names)), used)]
                clean.append(named(recipe, gallery, probes))
                untidy.append(named(recipe, gallery + added, probes))
                found = summarise_model((gallery + added).fit(recipe))
                if spoil is _misfile:
                    listed.append(found.mislabelled.rows.tolist() == [len(gallery.names)])
                elif spoil is _second_names:
                    pairs = [{first, second} for _, first, second, _ in found.look_alikes]
                    listed += [{person, people + person} in pairs for person in range(6)]
            shares = [share for pair in zip(_shares(clean), _shares(untidy), strict=True) for share in pair]
            rows.append([title, f"`{recipe}`", *shares, percent(listed) if listed else ""])
    headings = ["members, clean", "members, untidy", "strangers, clean", "strangers, untidy", "fault listed"]
    return table(["people x pictures", "recipe", *headings], rows)


def _poor_faces(run: Run) -> str:
    everyone, dark = described(run, "yaleb/enrol").half(True), faces.folder(run, "yaleb/probe")
    everyone += describe_people(run, {name: dark[name] for name in everyone.by_person()}, enrolled=False)
    chance = np.random.default_rng(0)
    runs = [named("hybrid", *draw(everyone, 1, 5, chance)) for _ in range(run.size(200, 1))]
    members, strangers = _shares(runs)
    return f"""Poor faces resemble each other. With one person enrolled from 5 random Yale B pictures, many of them
dark, `hybrid` names {members}% of that person's other pictures and {strangers}% of strangers'."""
