"""`Recogniser`, a gallery in memory for Python programs. It runs the server's steps, so it gives the same answers.

Its saved file is an export that also holds the descriptors and the model, so loading needs no fit. A later release
that computes either differently rebuilds them from the pictures.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from uuid import UUID, uuid4

import numpy as np
from PIL import Image

from ..arrays import Floats
from ..errors import Code, KernelfaceError
from ..imaging.codec import Decodable, run_by_size
from ..imaging.geometry import Box
from ..imaging.sample import Point
from ..networks.weights import fetch_weights, required_weights
from ..process import in_parallel
from ..recognition import model as models
from ..recognition.descriptors import FACE, Template
from ..recognition.pipeline import Extractor, Pipeline, decide
from ..recognition.recipes import Recipe
from ..recognition.spaces import Decision
from ..settings import Settings
from ..tracking.frames import FRAMES_A_SECOND, Frame, FrameSampler, to_frame, watch
from ..tracking.tracker import Tracker, TrackerState, VisitDecision
from . import enrolment
from .enrolment import ImageWarning, MemoryGallery, PreparedImage, SkippedImage, Upload
from .export import MODEL, ExportedImage, ExportReader, Manifest, create_export, new_person
from .folders import NameFrom, check_name_from, read_folder
from .names import DEFAULT_GALLERY, caseless, clean_name, name_conflict_error
from .zips import atomic_private_file

AnyImage = Decodable | str | PathLike[str] | bytearray | memoryview | BinaryIO
_MAX_COLOUR_CHANNELS = 4


class NamedCandidate(NamedTuple):
    identity: str
    distance: float


@dataclass(frozen=True)
class Answer:
    identity: str | None  # None for a stranger
    distance: float  # to the nearest enrolled image, in the model's space
    threshold: float  # the largest distance that gets a name
    candidates: list[NamedCandidate]  # the nearest people, whether or not one is named
    box: Box | None  # None for a crop
    score: float | None  # the detector's confidence
    quality: float | None


@dataclass(frozen=True)
class Enrolment:
    added: int
    already_enrolled: int
    skipped: list[SkippedImage]
    warnings: list[ImageWarning] = field(default_factory=list)


@dataclass(frozen=True)
class Visit:
    """One person's stay in front of the camera."""

    id: str
    status: str  # "named", "unknown", or "undecided" for a face that was hardly seen
    identity: str | None
    distance: float | None  # from the pooled template to the nearest person; None until the face has moved
    threshold: float | None
    box: Box  # where the face was last seen
    frames: int  # how many frames the template is pooled from
    first_seen: float  # in seconds from the first frame
    last_seen: float


class Recogniser:
    """Enrols people under a recipe, and names them in other pictures.

        recogniser = Recogniser()  # or Recogniser("kpca", degree=3)
        recogniser.enrol("s1", ["s1/1.jpg", "s1/2.jpg"])
        recogniser.identify("who.jpg").identity

    An image is a path, bytes, a binary file, a Pillow image, or an array that is grey or RGB.
    `weights` is the folder of the networks, if not the usual one. docs/library.md lists the public names.
    """

    def __init__(
        self, recipe: str | None = None, *, weights: str | PathLike[str] | None = None, **parameters: Any
    ) -> None:
        settings = settings_with(weights)
        chosen = models.recipe_named(recipe or models.default_recipe(has_networks=True).recipe, parameters)
        extractor = Extractor(settings)
        cause = _fetch_networks(settings) if chosen.needs_networks else ""
        if not recipe and not extractor.has_networks:  # fall back, as a server's new gallery does
            warnings.warn(
                f"{cause} So the recipe is kfda, which suits face crops but names few people from ordinary photos. "
                "Run `kernelface weights pull`, or ask for kfda by name.",
                stacklevel=2,
            )
            chosen = models.recipe_named(models.default_recipe(has_networks=False).recipe, parameters)
        pipeline = Pipeline.of(extractor, chosen)
        if uncalibrated := extractor.uncalibrated(pipeline.network):
            warnings.warn(uncalibrated, stacklevel=2)
        self._gallery = MemoryGallery(pipeline)
        self._model: models.Model | None = None  # fitted on demand, so it may lack the latest images

    def __repr__(self) -> str:
        return f"<Recogniser {self.recipe.recipe}: people={len(self.names)}, images={self._gallery.image_count}>"

    @property
    def recipe(self) -> Recipe:
        return self._gallery.pipeline.recipe

    @property
    def names(self) -> list[str]:
        """The names of the enrolled people."""
        return list(self._gallery.names)

    def enrol(
        self,
        name: str | Iterable[str],
        images: AnyImage | Iterable[AnyImage],
        *,
        ears: AnyImage | Iterable[AnyImage] | None = None,
        point: Point | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add one person's images, or give a name for each image. The model is fitted when it is next needed.

        An unusable image is skipped with a warning, and it is an error if none is usable. An image that clearly
        shows someone else is also skipped, unless `force` is set. `point` is x and y in the wanted face of one photo.
        """
        faces = _to_uploads(images)
        names = [name] * len(faces) if isinstance(name, str) or not isinstance(name, Iterable) else list(name)
        if others := [each for each in names if not isinstance(each, str)]:
            raise TypeError(f"The name comes first and is text, not {type(others[0]).__name__}. Use str() on a number.")
        if len(names) != len(faces):
            detail = f"There are {len(faces)} images and {len(names)} names. Give one name, or one for each."
            raise KernelfaceError(Code.INVALID_REQUEST, detail)
        uploads = [face._replace(person=clean_name(str(each))) for face, each in zip(faces, names, strict=True)]
        if ears is not None:
            uploads = enrolment.pair_with_ears(self._gallery.pipeline, uploads, _to_uploads(ears))
        return self._enrol(uploads, [], cropped, force, point)

    def enrol_folder(
        self,
        folder: str | PathLike[str],
        *,
        name_from: NameFrom | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add a folder that holds one folder for each person, as `kernelface enrol` does."""
        check_name_from(name_from)
        people, misplaced, reason = read_folder(Path(folder).expanduser(), name_from)
        uploads = [Upload(str(path), path.read_bytes, name) for name, paths in people.items() for path in paths]
        skipped = [SkippedImage(str(path), Code.NO_PERSON_FOLDER, reason) for path in misplaced]
        return self._enrol(uploads, skipped, cropped, force)

    def delete(self, name: str) -> None:
        """Remove a person and their images. The model is discarded, because it contains their faces."""
        gallery, name = self._gallery, clean_name(name)
        if name not in gallery.names:
            raise KernelfaceError(Code.IDENTITY_NOT_FOUND, f'Nobody is enrolled as "{name}".')
        kept = [image for image in gallery.images if image.person != name]
        self._gallery, self._model = MemoryGallery(gallery.pipeline, kept), None

    def identify(
        self, image: AnyImage | None = None, *, ear: AnyImage | None = None, cropped: bool = False, top_k: int = 3
    ) -> Answer:
        """Identify the main face of an image. `cropped` says that the image is a face already, whatever its size."""
        if image is None and ear is None:
            raise TypeError("identify needs an image, an ear or both.")
        face_image, ear_image = (None if given is None else open_image(given) for given in (image, ear))
        return self._answers([self._gallery.pipeline.probe(face_image, ear_image, cropped=cropped)], top_k)[0]

    def identify_all(self, image: AnyImage, *, top_k: int = 3) -> list[Answer]:
        """Identify every face of a photo, the main face first."""
        return self._answers(self._gallery.pipeline.probes(open_image(image))[0], top_k)

    def identify_frames(
        self, frames: Iterable[AnyImage], *, fps: float = FRAMES_A_SECOND, min_face: int | None = None
    ) -> list[Visit]:
        """Identify each person in a clip from their pooled frames. The main face comes first."""
        tracker = Tracker(self._gallery.pipeline, TrackerState(), min_face)
        for frame in _to_frames(frames, fps):
            tracker.see(frame)
        return self._visits(tracker.visits(self._fitted_model(), final=True))

    def watch(
        self, frames: Iterable[AnyImage], *, fps: float = FRAMES_A_SECOND, min_face: int | None = None
    ) -> Iterator[Visit]:
        """Yield each visit as soon as it is decided, from a stream of frames that may never end."""
        tracker = Tracker(self._gallery.pipeline, TrackerState(), min_face)

        def track(frame: Frame) -> list[Visit]:
            tracker.see(frame)
            return self._visits(tracker.visits(self._fitted_model()))

        return watch(_to_frames(frames, fps, FrameSampler()), track)

    def describe(self, images: AnyImage | Iterable[AnyImage], *, cropped: bool = False) -> Floats:
        """Return the recipe's descriptor of each image's main face, one row each, for use with other methods."""
        pipeline = self._gallery.pipeline
        kind = pipeline.main_kind
        pipeline.require_networks()

        def row(upload: Upload) -> Floats:
            try:
                image = upload.read()
                probe = run_by_size(image, partial(pipeline.probe, image, cropped=cropped))
                return kind.comparable(probe.vectors[kind.channel][None])[0]
            except KernelfaceError as error:
                raise KernelfaceError(error.code, f"{upload.filename}: {error.detail}", image=upload.filename) from None

        return np.array(list(in_parallel(partial(row, upload) for upload in _to_uploads(images))))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, with the faces, the names and the fitted model."""
        model = self._fitted_model()
        _write_export(Path(path).expanduser(), self._gallery, models.dump_model(model) if model else b"")

    @classmethod
    def load(cls, path: str | PathLike[str], *, weights: str | PathLike[str] | None = None) -> "Recogniser":
        """Read a file that `save` or `kernelface export` wrote. Nothing in it is executed."""
        with Path(path).expanduser().open("rb") as file:
            export = ExportReader(file)
            recipe, settings = export.manifest.recipe, settings_with(weights)
            if recipe.needs_networks:
                _fetch_networks(settings)
            extractor, network = Extractor(settings), export.manifest.network
            pipeline = Pipeline.of(extractor, recipe) if network is None else Pipeline(extractor, recipe, network)
            pipeline.require_networks()
            gallery, stored_model = MemoryGallery(pipeline, _read_images(export, pipeline)), export.model()
        try:
            model = models.load_model(stored_model, gallery.training_samples())
        except models.DamagedModelError:  # the model is absent or from another release, so it is fitted again
            model = None
        loaded = cls.__new__(cls)
        loaded._gallery, loaded._model = gallery, model
        return loaded

    def _fitted_model(self) -> models.Model | None:
        fitted_images = self._model.matchers[FACE].image_count if self._model else 0
        if self._gallery.image_count > fitted_images:
            self._model, _ = models.extend_or_train(self.recipe, self._gallery.training_samples(), self._model)
        return self._model

    def _enrol(
        self, uploads: list[Upload], skipped: list[SkippedImage], cropped: bool, force: bool, point: Point | None = None
    ) -> Enrolment:
        gallery = self._gallery
        spellings = {caseless(name): name for name in gallery.names}

        def checked_name(name: str) -> str:
            """A name that differs from another only in letter case is taken for a typing mistake."""
            name = clean_name(name)
            if (known := spellings.setdefault(caseless(name), name)) != name:
                raise name_conflict_error(known)
            return name

        images, unusable = enrolment.prepare_images(gallery.pipeline, uploads, cropped=cropped, point=point)
        images, misnamed = enrolment.assign_people(images, checked_name)
        plan = enrolment.plan_enrolment(images, gallery, force=force)
        skipped = skipped + unusable + misnamed + plan.skipped
        if not plan.images:
            raise enrolment.no_usable_image_error(skipped)
        gallery.apply(plan)
        if plan.with_new_ear:  # a model cannot be extended with an ear alone
            self._model = None

        # Problems are also Python warnings, because callers often ignore the returned value.
        if skipped:
            total, first = len(plan.images) + len(skipped), skipped[0]
            warnings.warn(f"Skipped {len(skipped)} of {total} images. {first.image}: {first.detail}", stacklevel=3)
        if to_check := [warning for _, warning in plan.warnings]:
            more = f" `warnings` has {len(to_check) - 1} more." if len(to_check) > 1 else ""
            warnings.warn(f"Enrolled, but check {to_check[0].image}: {to_check[0].detail}{more}", stacklevel=3)
        return Enrolment(len(plan.added), len(plan.images) - len(plan.added), skipped, to_check)

    def _answers(self, probes: Sequence[Template], top_k: int) -> list[Answer]:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}.")
        return [self._answer(decision) for decision in decide(self._fitted_model(), probes, top_k=top_k)]

    def _answer(self, decision: Decision) -> Answer:
        candidates = [NamedCandidate(self._gallery.names[each.label], each.distance) for each in decision.candidates]
        nearest, face = candidates[0], decision.face
        return Answer(
            identity=nearest.identity if decision.accepted else None,
            distance=nearest.distance,
            threshold=decision.public_threshold,
            candidates=candidates,
            box=face.box,
            score=face.score,
            quality=face.quality,
        )

    def _visits(self, visits: Iterable[VisitDecision]) -> list[Visit]:
        return [self._visit(visit) for visit in visits if not visit.is_ignored]

    def _visit(self, visit: VisitDecision) -> Visit:
        answer = self._answer(visit.decision) if visit.decision else None
        return Visit(
            id=visit.track.id,
            status=visit.status,
            identity=answer.identity if answer else None,
            distance=answer.distance if answer else None,
            threshold=answer.threshold if answer else None,
            box=visit.track.sent_box,
            frames=visit.track.pool.frames,
            first_seen=visit.track.first_seen,
            last_seen=visit.track.last_seen,
        )


def settings_with(weights: str | PathLike[str] | None) -> Settings:
    return Settings() if weights is None else Settings(weights=Path(weights).expanduser())


def _fetch_networks(settings: Settings) -> str:
    """Download the networks if they are missing. Return the message to show if they still cannot be loaded."""
    try:
        fetch_weights(required_weights(settings), settings, partial(print, "kernelface:", file=sys.stderr))
    except KernelfaceError as error:
        return error.detail
    return "The face networks are missing."


def open_image(image: AnyImage) -> Decodable:
    if isinstance(image, bytes | np.ndarray | Image.Image):
        return image
    if isinstance(image, str | PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "read"):
        return image.read()
    raise TypeError(f"An image is a path, bytes, a file, a NumPy array or a Pillow image, not {type(image).__name__}.")


def _as_list(images: AnyImage | Iterable[AnyImage]) -> list[AnyImage]:
    """Accept one image or many. A 3-D array is a stack of grey images, unless its last axis could be colours."""
    if isinstance(images, np.ndarray):
        stacked = images.ndim > 3 or (images.ndim == 3 and images.shape[2] > _MAX_COLOUR_CHANNELS)
        return list(images) if stacked else [images]
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return [images]  # type: ignore[list-item]
    return list(images) if isinstance(images, Iterable) else [images]


def _to_uploads(images: AnyImage | Iterable[AnyImage]) -> list[Upload]:
    """Name each image by its path, or else by its index in the list."""
    return [
        Upload(str(image) if isinstance(image, str | PathLike) else f"image {index}", partial(open_image, image))
        for index, image in enumerate(_as_list(images))
    ]


def _to_frames(images: Iterable[AnyImage], fps: float, sampler: FrameSampler | None = None) -> Iterator[Frame]:
    if isinstance(images, str | bytes):
        raise TypeError("Give an iterable of frames. `kernelface watch` reads a video file or a stream.")
    if not fps > 0:
        raise ValueError(f"fps must be above 0, not {fps}.")
    for index, image in enumerate(images):
        if sampler is None or sampler.keeps(index / fps):
            yield to_frame(partial(open_image, image), index / fps, index + 1)


def _write_export(path: Path, gallery: MemoryGallery, model: bytes) -> None:
    pipeline, kinds = gallery.pipeline, gallery.pipeline.kinds
    people = {name: new_person(name) for name in gallery.names}
    with (
        atomic_private_file(path) as file,
        create_export(
            file,
            gallery=DEFAULT_GALLERY,
            revision=1,
            recipe=pipeline.recipe,
            network=pipeline.network,
            descriptor_kind=pipeline.main_kind.name,
            identities=list(people.values()),
        ) as export,
    ):
        export.add_file(MODEL, model)
        for image in gallery.images:
            person, sample, vectors = people[image.person], image.sample, image.vectors
            stored = {kinds[key].name: vector.astype(kinds[key].stored_as).tobytes() for key, vector in vectors.items()}
            export.add_image(
                sample, stored, id=str(uuid4()), identity_id=str(person.id), filename="", created_at=person.created_at
            )


def _read_images(export: ExportReader, pipeline: Pipeline) -> Iterable[PreparedImage]:
    """Read an export's images with their stored descriptors, and extract any that are missing."""
    names = _unique_names(export.manifest)

    def read(image: ExportedImage) -> PreparedImage:
        vectors = {
            channel: np.frombuffer(stored, kind.stored_as).astype(np.float32)
            for channel, kind in pipeline.kinds.items()
            if (stored := export.descriptor(image, kind.name))
        }
        return PreparedImage("", names[image.identity_id], export.sample(image, checked=not vectors), vectors)

    def extract_missing(image: PreparedImage) -> PreparedImage:
        missing = [channel for channel in pipeline.stored_channels if channel not in image.vectors]
        return image._replace(vectors={**image.vectors, **pipeline.extract_stored(image.sample, missing)})

    wanted = (image for image in export.manifest.images if image.identity_id in names)
    return in_parallel(partial(extract_missing, read(image)) for image in wanted)


def _unique_names(manifest: Manifest) -> dict[UUID, str]:
    """Name each person who has an image and has not expired. Namesakes get their id appended, to tell them apart."""
    pictured, now = {image.identity_id for image in manifest.images}, datetime.now(UTC)
    people = [person for person in manifest.identities if person.id in pictured]
    current = [person for person in people if not person.expires_at or datetime.fromisoformat(person.expires_at) > now]
    if left_out := len(people) - len(current):
        warnings.warn(f"Left out {left_out} of {len(people)} people, whose erase date has passed.", stacklevel=4)
    counts = Counter(caseless(person.name) for person in current)
    return {
        person.id: f"{person.name} ({person.external_id or person.id})"
        if counts[caseless(person.name)] > 1
        else person.name
        for person in current
    }
