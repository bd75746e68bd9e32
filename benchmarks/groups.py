"""Measure the false match rate for children and for each group of adults, and how many members are named."""

import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import httpx
import numpy as np

from kernelface.arrays import unit_rows
from kernelface.evaluation.network_calibration import group_files
from kernelface.recognition.descriptors import EMBEDDING, kind_of
from tests.support.api import enrol_people

from . import faces
from .described import COSINE, Described, describe_people, described, draw, named
from .faces import People
from .page import Run, percent, table
from .service import named_at_all, serving

Row = list[object]

_CHILDREN = ("00-03", "04-07", "08-12")
_ADULTS = 200
_GALLERIES, _SERVED = 16, 2
_SAME_PICTURE = 0.8  # a cosine
# The group, how many of it are enrolled, and whether the adults are too.
_HEADLINE = [
    ("00-03", 1, True),
    *((group, 10, True) for group in (*_CHILDREN, "13-17")),
    *((f"18-59-{group}", 25, True) for group in ("indian-f", "asian-f")),
    *((group, count, False) for group in _CHILDREN for count in (10, 60)),
    ("18-59-indian-f", 60, False),
]
_OTHER_ADULTS = ("asian-m", "black-f", "black-m", "indian-m", "other-f", "other-m", "white-f", "white-m")
_OTHERS = [(group, 10, True) for group in (*(f"18-59-{group}" for group in _OTHER_ADULTS), "60-up")]


def age_files(run: Run, *, fitting: bool) -> dict[str, list[Path]]:
    """Return half of each age group, split by the file name's checksum. SFace's cohorts use only one half."""
    return {
        group: [path for path in paths if (zlib.crc32(path.name.encode()) % 2 == 0) == fitting]
        for group, paths in group_files(run.data / "faces/ages").items()
    }


def measure(run: Run) -> str:
    if run.data is None or run.tiny:
        return "## Children, and groups of adults\n\nThis needs the networks and the data."
    with serving(KERNELFACE_WEIGHTS=str(run.weights)) as (_, client):
        enrol_people(client, dict(list(faces.folder(run, "crowd/enrol").items())[:_ADULTS]), gallery="mixed")
        strangers = [_strangers(run, client, *case) for case in (*_HEADLINE, *_OTHERS)]
    headings = ["group", "pictures", "gallery", "`hybrid`", "through HTTP", "without repeats", COSINE, "`kfda`"]
    return f"""## Children, and groups of adults

### Strangers of the same group who are named

In per cent, at the default rate of 1%. Some pictures of a group in `ages` are enrolled, alone or after {_ADULTS}
adults of `crowd`, and the group's other pictures are the strangers. Each figure is over {_GALLERIES} random
galleries in process, but that through HTTP is over the first {_SERVED} of them, and `kfda`'s over the first 3.

{table(headings, strangers)}

- **These are upper bounds.** The set has no names, and shows some people several times, so some "strangers" are
  members. "Without repeats" leaves out those within a cosine of {_SAME_PICTURE} of an enrolled picture, which removes
  copies of one photo, but seldom another photo of the same person.
- **The groups are small,** and their labels are the set's own estimates. With 150 pictures, one stranger is 0.7%.
- [The cohorts](how-it-works.md#the-distance) were fitted on one half of `ages`, and these pictures are the other
  half. The halves share some people, and the method's form and its allowance were chosen with both in view.

### Members named

In per cent, in process, with one picture enrolled. `families` has small photos, often taken years apart, and many of
its strangers are relatives. Its children are model-labelled: their enrolled picture is nearest to the mean embedding of
a group under 13.

{table(["gallery", "probes", "count", "`hybrid`", COSINE], _members(run))}
"""


@cache
def _pictures(run: Run, group: str) -> People:
    return {path.stem: [path.read_bytes()] for path in age_files(run, fitting=False)[group]}


@cache
def _group(run: Run, group: str) -> Described:
    return describe_people(run, _pictures(run, group), enrolled=False)


@cache
def _adults(run: Run) -> Described:
    return describe_people(run, dict(list(faces.folder(run, "crowd/enrol").items())[:_ADULTS]), enrolled=True)


def _strangers(run: Run, client: httpx.Client, group: str, count: int, mixed: bool) -> Row:
    everyone, chance = _group(run, group), np.random.default_rng(0)
    draws = [draw(everyone, count, 1, chance) for _ in range(_GALLERIES)]

    def admitted(recipe: str, galleries: int) -> np.ndarray:
        runs = (named(recipe, _adults(run) + own if mixed else own, others) for own, others in draws[:galleries])
        return np.concatenate([strangers for _, strangers in runs])

    def is_repeat(own: Described, others: Described) -> np.ndarray:
        return (unit_rows(others.vectors(EMBEDDING)) @ unit_rows(own.vectors(EMBEDDING)).T).max(axis=1) > _SAME_PICTURE

    def served(own: Described, others: Described) -> list[bool]:
        pictures, gallery = _pictures(run, group), "mixed" if mixed else "alone"
        ids = enrol_people(client, {name: pictures[name] for name in own.names.tolist()}, gallery=gallery)
        found = list(named_at_all(client, [pictures[name][0] for name in others.names], gallery=gallery))
        for path in (
            [f"/identities/{ids[name]}" for name in own.names if name in ids] if mixed else ["/galleries/alone"]
        ):
            client.delete(path, params={"gallery": gallery}).raise_for_status()
        return found

    hybrid, repeats = admitted("hybrid", _GALLERIES), np.concatenate([is_repeat(*one) for one in draws])
    over_http = [
        found for one in draws[: _SERVED if (group, count, mixed) in _HEADLINE else 0] for found in served(*one)
    ]
    shares = hybrid, over_http, hybrid[~repeats], admitted(COSINE, _GALLERIES), admitted("kfda", 3)
    return [
        _title(group),
        len(everyone.names),
        f"adults and {count}" if mixed else f"only {count}",
        *(percent(share) if len(share) else "" for share in shares),
    ]


def _title(group: str) -> str:
    if not group.startswith("18-59"):
        return "ages " + " to ".join(age.removeprefix("0") for age in group.split("-")).replace("to up", "and over")
    origin, sex = group.split("-")[2:]
    return f"{origin.capitalize()} {'women' if sex == 'f' else 'men'}"


def _members(run: Run) -> Iterator[Row]:
    def row(title: str, what: str, gallery: Described, probes: Described, side: int = 0) -> Row:
        results = [named(recipe, gallery, probes)[side] for recipe in ("hybrid", COSINE)]
        return [title, what, len(results[0]), *map(percent, results)]

    gallery, probes = described(run, "families/enrol"), described(run, "families/probe")
    vectors, groups = gallery.vectors(EMBEDDING), list(age_files(run, fitting=False))
    means = unit_rows(np.array([unit_rows(_group(run, group).vectors(EMBEDDING)).mean(axis=0) for group in groups]))
    young = np.isin(np.array(groups)[(vectors @ means.T).argmax(axis=1)], _CHILDREN)
    warned = kind_of(EMBEDDING, gallery.network).indistinct(vectors)
    parts = {"members": np.ones(len(vectors), bool), "its children": young, "the others": ~young}
    for what, chosen in (parts | {"those warned of as `hard_to_recognise`": warned}).items():
        yield row("`families`", what, gallery, probes[np.isin(probes.names, gallery.names[chosen])])
    yield row("`families`", "strangers", gallery, described(run, "families/strangers"), 1)

    adults, club = _adults(run)[:100], _adults(run)[:100]
    for group in _CHILDREN:
        club += _group(run, group)[:33]
    own = {name: images for name, images in faces.folder(run, "crowd/probe").items() if name in adults.names}
    yield row("100 adults of `crowd`", "members", adults, describe_people(run, own, enrolled=False))
    yield row("The same, and 99 children", "the adults", club, describe_people(run, own, enrolled=False))
