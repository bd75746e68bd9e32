"""Put each file through enrolment and probing once, however many splits use it."""

import time
from dataclasses import dataclass, field

from ..enrolment.offers import Offer
from ..errors import Code, KernelfaceError
from ..faces.sample import take_sample
from ..features.template import Template
from ..matching.pipeline import Pipeline
from .dataset import Dataset, Note
from .progress import ShowProgress
from .protocols import Plan


@dataclass(frozen=True, eq=False)
class Readings:
    """By row of the data set. A row is absent where the server would refuse the image."""

    offers: dict[int, Offer] = field(default_factory=dict)
    probes: dict[int, Template] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # from a probe's bytes to its descriptors
    notes: list[Note] = field(default_factory=list)


def take_readings(dataset: Dataset, plan: Plan, pipeline: Pipeline, *, cropped: bool, track: ShowProgress) -> Readings:
    enrolled = {row for split in plan.splits for row in split.gallery}
    probed = {row for split in plan.splits for row in split.members + split.strangers}
    readings = Readings()
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        face, ear = image.path.read_bytes(), image.ear.read_bytes() if image.ear else None
        if row in enrolled:
            try:
                sample = take_sample(face, pipeline.extractor.detector, ear=ear, cropped=cropped)
                readings.offers[row] = Offer(image.name, image.person, sample, pipeline.extract_stored(sample))
            except KernelfaceError as error:
                readings.notes.append(Note("not_enrolled", image.name, _reason(error, cropped)))
        if row in probed:
            try:
                started = time.perf_counter()
                readings.probes[row] = pipeline.probe(face, ear, cropped=cropped)
                readings.seconds.append(time.perf_counter() - started)
            except KernelfaceError as error:
                readings.notes.append(Note("no_face", image.name, _reason(error, cropped)))
    return readings


def _reason(error: KernelfaceError, cropped: bool) -> str:
    """Research sets often come as tight crops, in which a detector sees no head."""
    if error.code == Code.NO_FACE and not cropped:
        return f"{error.detail} If the images are already face crops, add --cropped."
    return error.detail
