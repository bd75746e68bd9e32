"""Put each file through the server's enrolment and its probing once, however many splits use it."""

import time
from dataclasses import dataclass, field

from ..arrays import Floats
from ..descriptors.describer import Describer
from ..descriptors.kinds import Kind
from ..errors import Code, KernelfaceError
from ..imaging.ears import read_ear
from ..imaging.faces import find_faces, restore_face, take_portrait
from ..imaging.quality import is_featureless
from ..recognition.recipes import Modality
from .dataset import Dataset, Note
from .progress import Track
from .protocols import Plan


@dataclass(frozen=True, eq=False)
class Reading:
    vector: Floats
    featureless: bool
    seconds: float  # from the file's bytes to the vector


@dataclass(frozen=True, eq=False)
class Readings:
    """By row of the data set. A row is absent where the server would refuse the image."""

    kind: Kind
    enrolled: dict[int, Floats] = field(default_factory=dict)
    probes: dict[Modality, dict[int, Reading]] = field(default_factory=lambda: {"face": {}, "ear": {}})
    notes: list[Note] = field(default_factory=list)


def take_readings(dataset: Dataset, plan: Plan, describer: Describer, *, cropped: bool, track: Track) -> Readings:
    enrolled = {row for split in plan.splits for row in split.gallery}
    probed = {row for split in plan.splits for row in split.members + split.strangers}
    readings = Readings(describer.kind)
    for row in track(sorted(enrolled | probed), "Describing faces"):
        image = dataset.images[row]
        data = image.path.read_bytes()
        ear = None
        if image.ear:
            ear = readings.probes["ear"][row] = _ear(image.ear.read_bytes(), describer)
        if row in enrolled:
            try:
                readings.enrolled[row] = _enrolled_face(data, ear, describer, cropped)
            except KernelfaceError as error:
                readings.notes.append(Note("not_enrolled", image.name, _reason(error)))
        if row in probed:
            try:
                readings.probes["face"][row] = _probed_face(data, describer, cropped)
            except KernelfaceError as error:
                readings.notes.append(Note("no_face", image.name, _reason(error)))
    return readings


def _enrolled_face(data: bytes, ear: Reading | None, describer: Describer, cropped: bool) -> Floats:
    if ear and ear.featureless:
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise.")
    return describer.faces([restore_face(take_portrait(data, describer.finder, cropped=cropped))])[0]


def _probed_face(data: bytes, describer: Describer, cropped: bool) -> Reading:
    started = time.perf_counter()
    largest = find_faces(data, describer.finder, cropped=cropped)[0]
    return Reading(describer.faces([largest])[0], largest.featureless, time.perf_counter() - started)


def _ear(data: bytes, describer: Describer) -> Reading:
    started = time.perf_counter()
    crop = read_ear(data)
    return Reading(describer.ears([crop])[0], is_featureless(crop), time.perf_counter() - started)


def _reason(error: KernelfaceError) -> str:
    """The server's own advice for a missing face names a query parameter, which is an option here."""
    if error.code == Code.NO_FACE:
        return "No face was found. If the images are already face crops, add --cropped."
    return error.detail
