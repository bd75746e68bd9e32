"""Put each file through the recogniser's enrolment and its probing once, however many splits use it."""

import time
from dataclasses import dataclass, field

from ..enrolment.admission import Entry
from ..errors import Code, KernelfaceError
from ..library.recogniser import Recogniser
from ..matching.probes import Probe
from .dataset import Dataset, Note
from .progress import Track
from .protocols import Plan


@dataclass(frozen=True, eq=False)
class Readings:
    """By row of the data set. A row is absent where the server would refuse the image."""

    entries: dict[int, Entry] = field(default_factory=dict)
    probes: dict[int, Probe] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # from a probe's bytes to its descriptors
    notes: list[Note] = field(default_factory=list)


def take_readings(dataset: Dataset, plan: Plan, recogniser: Recogniser, *, cropped: bool, track: Track) -> Readings:
    enrolled = {row for split in plan.splits for row in split.gallery}
    probed = {row for split in plan.splits for row in split.members + split.strangers}
    readings = Readings()
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        face, ear = image.path.read_bytes(), image.ear.read_bytes() if image.ear else None
        if row in enrolled:
            try:
                readings.entries[row] = recogniser.study(face, ear, cropped=cropped)
            except KernelfaceError as error:
                readings.notes.append(Note("not_enrolled", image.name, _reason(error, cropped)))
        if row in probed:
            try:
                started = time.perf_counter()
                (probe,), _ = recogniser.look(face, ear, cropped=cropped, most=1)
                readings.probes[row] = recogniser.described(probe)
                readings.seconds.append(time.perf_counter() - started)
            except KernelfaceError as error:
                readings.notes.append(Note("no_face", image.name, _reason(error, cropped)))
    return readings


def _reason(error: KernelfaceError, cropped: bool) -> str:
    """Research sets often come as tight crops, in which a detector sees no head."""
    if error.code == Code.NO_FACE and not cropped:
        return f"{error.detail} If the images are already face crops, add --cropped."
    return error.detail
