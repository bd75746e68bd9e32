"""Switch off each of the detector's steps in turn, to show what each step gains and what it costs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from unittest.mock import patch

import cv2
import numpy as np

from kernelface.errors import KernelfaceError
from kernelface.imaging import yunet
from kernelface.process import in_parallel
from kernelface.recognition.descriptors import EMBEDDING
from kernelface.recognition.pipeline import Pipeline

from . import faces, footage
from .alterations import Alteration, altered
from .described import pipeline_of
from .page import Run, percent, table, timed

Pair = tuple[np.ndarray, bytes]  # a person's embedding, and another picture of that person
Switch = Callable[[], AbstractContextManager[object]]  # makes a context in which one step is switched off

_FALSE_MATCH_RATE = 0.001
_CROWD_PEOPLE = 150
_SIDE_LIT_STEP = 8  # one of Yale B's probes in this many


def measure(run: Run) -> str:
    if run.weights is None:
        return "## The detector's steps\n\nThis needs the networks."
    pipeline, pairs = pipeline_of(run), _pairs(run)
    frames = [frames[-1] for session in ("same-day", "later") for _, frames in footage.clips(run, session)]
    rooms = [cv2.imencode(".jpg", room)[1].tobytes() for room in footage.empty_rooms(run, frames)]
    rows = []
    for name, switched_off in _steps().items():
        with switched_off():
            matched = [
                percent(in_parallel(partial(_matches, pipeline, *pair) for pair in own)) for own in pairs.values()
            ]
        rows.append([name, *matched, *(_relative_time(pipeline, scene, switched_off) for scene in (frames, rooms))])
    headings = [f"{name} ({len(own)})" for name, own in pairs.items()]
    return f"""## The detector's steps

Each row switches off one step of [finding faces](how-it-works.md#finding-faces). A probe matches if its embedding is
near enough to its person's enrolled picture for a false match rate of {_FALSE_MATCH_RATE:.1%}. The turned probes are
`london` and {_CROWD_PEOPLE} people of `crowd`. The side-lit probes are Yale B's, as crops and on a black ground. Their
columns give the per cent that match, and the last two give the time to detect, relative to the time with every step.

{table(["without", *headings, "a webcam frame", "an empty room"], rows)}
"""


def _steps() -> dict[str, Switch]:
    def replace(owner: object, name: str, value: object) -> Switch:
        return partial(patch.object, owner, name, value)

    detector = yunet.YuNetDetector
    confirm, in_patch = detector._confirm, detector._in_patch

    def unturned(self, pixels, proposal, may_turn=False):
        return confirm(self, pixels, proposal, may_turn=False)

    def unmirrored(self, pixels, rough, side, mirrored=False):
        return in_patch(self, pixels, rough, yunet._PATCH_SIDES[0] if mirrored else side)

    return {
        "nothing": nullcontext,
        "searching the rotated picture": replace(yunet, "rotation_search", lambda search, _: search(0)),
        "checking a face at other rotations": replace(detector, "_confirm", unturned),
        "checking until the landmarks settle": replace(yunet, "_MAX_ITERATIONS", 1),
        "mirroring the last check": replace(detector, "_in_patch", unmirrored),
        "larger checks of a tight crop": replace(yunet, "_CLOSE_UP_PATCH_SIDES", yunet._PATCH_SIDES),
        "lightening": replace(yunet, "lighten", lambda pixels: pixels),
        "the finer search": replace(yunet, "with_gamma", lambda pixels, _: np.zeros((32, 32), np.uint8)),
        "the search's own score": replace(yunet, "_PROPOSAL_DISCOUNT", 1),
        "skipping work where there is no hint of a face": replace(detector, "_any_likely", lambda *_: True),
    }


def _pairs(run: Run) -> dict[str, list[Pair]]:
    def people_in(side: str) -> faces.People:
        crowd = dict(list(faces.folder(run, f"crowd/{side}").items())[:_CROWD_PEOPLE])
        return faces.few(run, faces.folder(run, f"london/{side}") | crowd)

    def paired(enrolled: faces.People, probes: faces.People) -> Iterator[Pair]:
        for name, images in probes.items():
            if (embedding := _embedding(pipeline_of(run), enrolled[name][0])) is not None:
                yield from ((embedding, image) for image in images)

    enrolled, probes = people_in("enrol"), people_in("probe")
    angles = {"sideways": 90, "upside down": 180, "leaning by 30°": 30, "leaning by 40°": 40}
    pairs = {name: list(paired(enrolled, altered(run, probes, _turned(angle)))) for name, angle in angles.items()}
    side_lit = {name: images[::_SIDE_LIT_STEP] for name, images in faces.folder(run, "yaleb/probe").items()}
    crops = list(paired(faces.folder(run, "yaleb/enrol"), faces.few(run, side_lit)))
    photos = [(embedding, _on_black(crop)) for embedding, crop in crops]
    return pairs | {"side-lit crops": crops, "side-lit photos": photos}


def _turned(degrees: int) -> Alteration:
    def turn(pixels: np.ndarray, _: object) -> np.ndarray:
        height, width = pixels.shape[:2]
        return cv2.warpAffine(pixels, cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1), (width, height))

    return turn


def _on_black(crop: bytes) -> bytes:
    """Make a photo of a 92x112 crop, which would otherwise be matched without a search."""
    return cv2.imencode(".png", np.pad(footage.pixels_of(crop), ((64, 64), (114, 114), (0, 0))))[1].tobytes()


def _embedding(pipeline: Pipeline, image: bytes) -> np.ndarray | None:
    with suppress(KernelfaceError):
        return pipeline.probe(image).vectors[EMBEDDING]
    return None


def _matches(pipeline: Pipeline, enrolled: np.ndarray, probe: bytes) -> bool:
    kind, embedding = pipeline.main_kind, _embedding(pipeline, probe)
    if embedding is None:
        return False
    return kind.distances(enrolled[None], embedding[None]).item() <= kind.prior.at(_FALSE_MATCH_RATE)


def _relative_time(pipeline: Pipeline, pictures: list[bytes], switched_off: Switch) -> str:
    """Time each picture with and without the step in turn, so that a change in the machine's load affects both."""
    find, with_step, without = pipeline.extractor.detector.find, 0.0, 0.0
    for pixels in (np.ascontiguousarray(footage.pixels_of(picture)[..., ::-1]) for picture in pictures):
        with_step += min(timed(find, pixels)[0] for _ in range(3))
        with switched_off():
            without += min(timed(find, pixels)[0] for _ in range(3))
    return f"{without / with_step:.2f}"
