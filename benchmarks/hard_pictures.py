"""Compare the default recipe with plain cosine matching on difficult pictures."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import alterations, faces
from .alterations import altered
from .contenders import Contender, cosine, own_distances, served
from .described import COSINE, describe_people, draw, named
from .faces import People
from .page import Run, percent, table
from .service import serving

Row = list[object]

_SHARED = {
    "motion": alterations.motion,
    "fisheye": alterations.fisheye,
    "half-width": alterations.half_width,
    "hard-hat": alterations.hard_hat,
}
_POOR = {
    "face 28 pixels wide": alterations.face_width(28),
    "face 18 pixels wide": alterations.face_width(18),
    "in drawn sunglasses": alterations.sunglasses,
}
_RECIPES = ("hybrid", "neural", COSINE)


def measure(run: Run) -> str:
    if run.weights is None:
        return "## Hard pictures\n\nThis needs the networks."
    with serving(KERNELFACE_WEIGHTS=str(run.weights)) as (_, client):
        contenders, headings = [served(client), cosine(run)], ["`hybrid`", COSINE]
        return f"""## Hard pictures

In per cent. `hybrid` answers through HTTP, with default settings.

### Members named

{table(["gallery", "probes", "count", *headings], _members(run, contenders))}

### Strangers who share a change with a member

`field/alike` has 20 members, of whom 5 were enrolled from altered pictures, and 30 strangers with the same change.

{table(["strangers named", *headings], _alike(run, contenders))}

The same in process, over {_galleries(run)} random galleries of `london` with changes of our own making. Here the
altered pictures are enrolled even where enrolment would refuse them.

{table(["", "`hybrid`", "`neural`", COSINE], _random_galleries(run))}
"""


def _members(run: Run, contenders: list[Contender]) -> Iterator[Row]:
    def rows(title: str, gallery: People, probe_sets: dict[str, People]) -> Iterator[Row]:
        galleries = [contender(gallery) for contender in contenders]
        for name, probes in probe_sets.items():
            results = [own_distances(enrolled, probes)[1] for enrolled in galleries]
            yield [title, name, len(results[0]), *map(percent, results)]

    crowd, probes = (faces.few(run, faces.folder(run, f"crowd/{side}")) for side in ("enrol", "probe"))
    unseen = dict(list(probes.items())[len(probes) // 2 :])
    poor = {f"its second half, {name}": altered(run, unseen, change) for name, change in _POOR.items()}
    yield from rows("`crowd`, 750 x 1", crowd, poor)
    if run.tiny:
        return
    sharp = _people(run, "field/alike/members") | _people(run, "field/alike/sharp")
    yield from rows("`field/alike`, 20 x 1", sharp, {"motion-blurred": _people(run, "field/alike/motion/probe")})
    office, later = faces.folder(run, "webcam/enrol"), {"frames of a later day": _people(run, "faces/webcam/later")}
    yield from rows("`webcam`, 8 x 1", office, later)
    yield from rows("`webcam`, and 100 of `crowd`", office | dict(list(crowd.items())[:100]), later)
    side_lit = {name: images[::5] for name, images in faces.folder(run, "yaleb/probe").items()}
    yield from rows("Yale B, 38 x 1", faces.split(faces.folder(run, "yaleb/enrol"), 1)[0], {"side-lit": side_lit})
    yield from rows("`profiles`", faces.folder(run, "profiles/enrol"), {"turned": faces.folder(run, "profiles/probe")})


def _alike(run: Run, contenders: list[Contender]) -> Iterator[Row]:
    for change in () if run.tiny else _SHARED:
        gallery = _people(run, "field/alike/members") | _people(run, f"field/alike/{change}/enrol")
        probes = faces.labelled(_people(run, f"field/alike/{change}/probe"))
        strangers = [image for name, image in probes if name not in gallery]
        yield [change, *(percent(one.named for one in each(gallery).guess(strangers)) for each in contenders)]


def _random_galleries(run: Run) -> Iterator[Row]:
    neutral, smiling = (faces.few(run, faces.folder(run, f"london/{side}")) for side in ("enrol", "probe"))
    sharp, (size, changed) = describe_people(run, neutral, enrolled=True), run.size((20, 5), (2, 1))
    for title, change in _SHARED.items():
        some = describe_people(run, altered(run, dict(list(neutral.items())[-30:]), change), enrolled=False)
        probes = describe_people(run, altered(run, smiling, change), enrolled=False)
        chance, mixed, clean = np.random.default_rng(0), [], []
        for _ in range(_galleries(run)):
            own = draw(some, changed, 1, chance)[0]
            mixed.append(draw(sharp[~np.isin(sharp.names, own.names)], size - changed, 1, chance)[0] + own)
            clean.append(draw(sharp, size, 1, chance)[0])
        for what, galleries, side in (("strangers named", mixed, 1), ("members named, all enrolled sharp", clean, 0)):
            shares = (np.concatenate([named(recipe, each, probes)[side] for each in galleries]) for recipe in _RECIPES)
            yield [f"{title}: {what}", *map(percent, shares)]


def _galleries(run: Run) -> int:
    return run.size(20, 1)


def _people(run: Run, path: str) -> People:
    """Load a set in which each person is either a folder, at any depth, or a single file."""
    people: People = {}
    for file in sorted((folder := run.data / path).rglob("*.jpg")):
        people.setdefault(Path(file.relative_to(folder).parts[0]).stem, []).append(file.read_bytes())
    return people
