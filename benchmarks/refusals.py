"""What enrolment refuses or warns of: ordinary pictures, streaked ones, and second pictures under a name."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from io import BytesIO

import numpy as np
from PIL import Image

from kernelface.errors import Code, KernelfaceError
from kernelface.gallery.enrolment import MemoryGallery, PreparedImage, Upload, plan_enrolment, prepare_images
from kernelface.imaging.sample import take_sample
from kernelface.process import in_parallel
from kernelface.recognition.descriptors import MIN_CLARITY
from kernelface.recognition.pipeline import Extractor, Pipeline
from kernelface.settings import Settings
from tests.imaging.pictures import streaked
from tests.support.server import NO_WEIGHTS

from . import faces
from .faces import labelled
from .page import Run, percent, table

_CODES = (Code.NO_FACE, Code.SEVERAL_FACES, Code.FACE_TOO_SMALL, Code.FACE_TOO_BLURRED)
_WARNINGS = ("other_faces", "motion_blur")
_ANGLES = (0, 20, 45, 70, 90)


def measure(run: Run) -> str:
    pipeline = Pipeline.of(Extractor(Settings(weights=run.weights or NO_WEIGHTS)))
    return f"""## Refusals at enrolment

This runs the code of `POST /enrol`, with default settings. Ordinary pictures that are refused, by their code,
and in the last two columns those that are enrolled with a warning:

{_ordinary(run, pipeline)}

Streaked pictures that are warned of or refused, in per cent, by the streak's angle from the level. They are `london`
photos, and lengths are in pixels of the face's 92x112 crop.

{_streaks(run, pipeline)}

A second picture under the name of someone who has one, in per cent. Other people's are clear ones only.

{_second_pictures(run, pipeline)}
"""


def _codes(pipeline: Pipeline, images: Iterable[bytes | np.ndarray]) -> list[list[str]]:
    """Return, for each image, its refusal's code or its warnings' codes."""

    def codes(image: bytes | np.ndarray) -> list[str]:
        try:
            return list(take_sample(image, pipeline.extractor.detector, cropped=False).warnings)
        except KernelfaceError as error:
            return [error.code]

    return list(in_parallel(partial(codes, image) for image in images))


def _ordinary(run: Run, pipeline: Pipeline) -> str:
    rows = []
    sets = ("lfw/enrol", "crowd/enrol", "london/enrol", "webcam/enrol", "orl", "yaleb/enrol", "profiles/enrol")
    for path in run.size(sets, sets[:1]):
        outcomes = _codes(pipeline, (image for _, image in labelled(faces.folder(run, path))))
        counts = Counter(code for codes in outcomes for code in codes)
        rows.append([f"`{path}`", len(outcomes), *(counts[code] for code in _CODES + _WARNINGS)])
    return table(["set", "pictures", *(f"`{code}`" for code in _CODES + _WARNINGS)], rows)


def _streaks(run: Run, pipeline: Pipeline) -> str:
    photos = []
    for _, image in labelled(faces.folder(run, "london/probe"))[: run.size(25, 2)]:
        box = pipeline.detect(image)[0].box
        photos.append((np.asarray(Image.open(BytesIO(image))), box.width / 72 if box else 1))  # its width in a crop

    def noticed(length: int, degrees: int) -> str:
        return percent(map(bool, _codes(pipeline, (streaked(own, length * zoom, degrees) for own, zoom in photos))))

    rows = [[length, *(noticed(length, degrees) for degrees in _ANGLES)] for length in run.size((3, 5, 7, 12), (7,))]
    return table(["length", *(f"{degrees}°" for degrees in _ANGLES)], rows)


def _second_pictures(run: Run, pipeline: Pipeline) -> str:
    def offers(path: str) -> dict[str, PreparedImage]:
        people = list(faces.folder(run, path).items())[:200]
        files = [Upload(name, BytesIO(images[0]).read, name) for name, images in people]
        return {offer.person: offer for offer in prepare_images(pipeline, files, cropped=False)[0]}

    def outcomes(pairs: Iterable[tuple[PreparedImage, PreparedImage]]) -> list[str]:
        plans = [
            plan_enrolment([two._replace(person=one.person)], MemoryGallery(pipeline, [one])) for one, two in pairs
        ]
        warned = (any(warning.code not in _WARNINGS for _, warning in plan.warnings) for plan in plans)
        return [percent(bool(plan.skipped) for plan in plans), percent(warned)]

    kind, rows = pipeline.main_kind, []
    for name in run.size(("crowd", "lfw", "london"), ("crowd",)):
        first, second = offers(f"{name}/enrol"), offers(f"{name}/probe")
        clear = [offer for offer in second.values() if kind.clarity(offer.vectors[kind.channel][None]) >= MIN_CLARITY]
        own = [(first[person], offer) for person, offer in second.items() if person in first]
        others = [(one, two) for one in first.values() for two in clear[:50] if one.person != two.person]
        rows.append([f"`{name}`", *outcomes(own), *outcomes(others)])
    return table(["set", "their own: refused", "warned of", "other people's: refused", "warned of"], rows)
