"""Images in, decisions out. The server, `kernelface evaluate` and Python programs all come through here."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..enrolment.admission import Entry
from ..enrolment.folders import NameFrom
from ..enrolment.names import clean_name
from ..errors import Code, KernelfaceError
from ..faces.ears import Ear, read_ear
from ..faces.face import Face, Portrait, find_faces, restore_face, take_portrait
from ..features.extractor import Extractor
from ..features.kinds import Channel, Kind, Source, kind_of
from ..features.parallel import in_parallel
from ..images.decode import Decodable
from ..images.encode import decode_png, encode_png
from ..images.geometry import Box
from ..matching.matcher import Match, Matcher
from ..matching.model import Model, extend, train
from ..matching.model_format import DamagedModelError, dump_model, load_model
from ..matching.probes import Probe, ProbeVectors
from ..matching.recipes.catalogue import default_recipe
from ..matching.recipes.recipe import Recipe
from ..matching.samples import FACE, Samples, Vectors, View, kinds_for
from ..settings import Settings
from .album import Album, samples_in
from .choosing import choose, fetch_networks
from .outcomes import Answer, Candidate, Enrolment, Skipped
from .pictures import AnyImage, listed, opened
from .saved import Saved, read_saved, write_saved
from .submissions import Submission, reported, studied, submissions_in, submissions_of

MAX_FACES = 100
_PROBES_AT_A_TIME = 32  # their distances to the largest gallery take 32 MB


class Sighting(NamedTuple):
    """One face or ear of a picture, and its match."""

    box: Box | None
    score: float | None  # the detector's
    quality: float | None  # from 0 to 1, where a descriptor can tell
    view: View  # what the match rests on
    match: Match


class Scene(NamedTuple):
    sightings: list[Sighting]  # the largest face first
    omitted: int  # faces beyond MAX_FACES


class Recogniser:
    """Enrols people under a recipe, and names them in other pictures.

        recogniser = Recogniser()  # or Recogniser("kpca", degree=3)
        recogniser.enrol("s1", ["s1/1.jpg", "s1/2.jpg"])
        recogniser.identify("who.jpg").identity

    An image is a path, bytes, a binary file, a Pillow image, or an array that is grey or RGB.
    `weights` is the folder of the networks, if not the usual one. docs/library.md has all that is public.
    """

    def __init__(
        self, recipe: str | None = None, *, weights: str | PathLike[str] | None = None, **parameters: Any
    ) -> None:
        self._start(*choose(recipe, parameters, _settings(weights)), None)

    def __repr__(self) -> str:
        return f"<Recogniser {self.recipe.recipe}: people={len(self.names)}, images={len(self._album.entries)}>"

    @property
    def names(self) -> list[str]:
        """Who is enrolled."""
        return list(self._album.names)

    def enrol(
        self,
        name: str | Iterable[str],
        images: AnyImage | Iterable[AnyImage],
        *,
        ears: AnyImage | Iterable[AnyImage] | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add one person's images, or give a name for each image. The model is fitted when it is next needed.

        An unusable image is skipped with a warning, and it is an error if none is usable. So is one that
        clearly shows someone else, unless `force` is set.
        """
        if ears is not None:
            self.require_ears()
        return self._enrol(submissions_of(name, images, ears), [], cropped, force)

    def enrol_folder(
        self,
        folder: str | PathLike[str],
        *,
        name_from: NameFrom | None = None,
        cropped: bool = False,
        force: bool = False,
    ) -> Enrolment:
        """Add a folder that holds one folder for each person, as `kernelface enrol` does."""
        return self._enrol(*submissions_in(Path(folder).expanduser(), name_from), cropped, force)

    def delete(self, name: str) -> None:
        """Forget a person, with their images and the model that they were part of."""
        self._hold(self._album.without(clean_name(name)))

    def identify(
        self, image: AnyImage | None = None, *, ear: AnyImage | None = None, cropped: bool = False, top_k: int = 3
    ) -> Answer:
        """Whose the largest face is. `cropped` says that the image is a face already, whatever its size."""
        if image is None and ear is None:
            raise TypeError("identify needs an image, an ear or both.")
        face, side = (None if given is None else opened(given) for given in (image, ear))
        return self._answers(self.look(face, side, cropped=cropped, most=1)[0], top_k)[0]

    def identify_all(self, image: AnyImage, *, top_k: int = 3) -> list[Answer]:
        """An answer for every face of a photo, largest first."""
        return self._answers(self.look(opened(image))[0], top_k)

    def describe(self, images: AnyImage | Iterable[AnyImage], *, cropped: bool = False) -> Floats:
        """A row for each image: its largest face under the recipe's descriptor, for use with other methods."""
        kind = self.main_kind

        def row(image: AnyImage) -> Floats:
            probes, _ = self.look(opened(image), cropped=cropped, most=1)
            return kind.comparable(self._vectors(probes)[kind.channel])[0]

        return np.array(list(in_parallel(partial(row, image) for image in listed(images))))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, with the faces, the names and the fitted model."""
        self._fit()
        model = dump_model(self.model) if self.model else b""
        write_saved(Path(path).expanduser(), Saved(self.recipe, self.network, self._album, model))

    @classmethod
    def load(cls, path: str | PathLike[str], *, weights: str | PathLike[str] | None = None) -> "Recogniser":
        """Read a file that `save` wrote. Nothing in it is executed."""
        saved, settings = read_saved(Path(path).expanduser()), _settings(weights)
        if saved.network:
            fetch_networks(settings)
        loaded = cls.new(Extractor(settings), saved.recipe, saved.network)
        loaded.require_networks()
        entries = list(in_parallel(partial(loaded._completed, entry) for entry in saved.album.entries))
        try:
            model = load_model(saved.model, samples_in(saved.album.people, entries, loaded.kinds))
        except DamagedModelError:  # another release's: it is fitted again
            model = None
        loaded._hold(Album(zip(saved.album.people, entries, strict=True)), model)
        return loaded

    # The steps of the methods above. The server takes them one by one, as its galleries are in a database.

    @classmethod
    def new(cls, extractor: Extractor, recipe: Recipe | None = None, network: str | None = None) -> "Recogniser":
        """`network` is the SHA-256 of the embedding that a gallery is described with, and empty if it needs none."""
        recogniser = cls.__new__(cls)
        recogniser._start(recipe or default_recipe(has_networks=extractor.has_networks), extractor, network)
        return recogniser

    def with_model(self, model: Model | None) -> "Recogniser":
        """A new one, because requests may still be answering from this."""
        recogniser = self.new(self.extractor, self.recipe, self.network)
        recogniser.model = model
        return recogniser

    @cached_property
    def kinds(self) -> dict[Channel, Kind]:
        return {channel: kind_of(channel, self.network) for channel in self.recipe.channels}

    @property
    def main_kind(self) -> Kind:
        """The one that says whether two faces are one person's."""
        return self.kinds[Channel("face", self.recipe.descriptor)]

    @property
    def descriptor_kind(self) -> str:
        return "+".join(kind.name for channel, kind in self.kinds.items() if channel.source == "face")

    def require_networks(self) -> None:
        """Load what the recipe needs, or say what is missing."""
        if self.network:
            self.extractor.embedder(self.network)

    def require_ears(self) -> None:
        if "ear" not in self.recipe.modalities:
            raise KernelfaceError(
                Code.EARS_NOT_ENABLED,
                'This gallery uses faces only. Leave the ear out, or give its model "modalities": ["face", "ear"].',
            )

    def study(self, image: Decodable, ear: Decodable | None = None, *, cropped: bool = False) -> Entry:
        """Prepare an image for enrolment, or say why it is unusable."""
        portrait = take_portrait(image, self.extractor.detector, cropped=cropped)
        kept_ear = None if ear is None else _usable_ear(ear)
        return Entry(portrait, kept_ear, self.describe_stored(portrait, kept_ear, self.kinds))

    def describe_stored(self, portrait: Portrait, ear: bytes | None, channels: Collection[Channel]) -> Vectors:
        """Always from the stored pixels, so that a later refit finds the very same descriptors."""
        subjects: dict[Source, Face | Ear] = {"face": restore_face(portrait)}
        if ear:
            subjects["ear"] = Ear(decode_png(ear))
        return {
            channel: self._describe(channel, [subjects[channel.source]])[0]
            for channel in channels
            if channel.source in subjects
        }

    def trained_on(self, people: Sequence[Hashable], entries: Sequence[Entry]) -> "Recogniser":
        """A model of images that are all in memory. Label i is the i-th distinct entry of `people`."""
        return self.with_model(train(self.recipe, samples_in(people, entries, self.kinds)))

    def look(
        self, image: Decodable | None, ear: Decodable | None = None, *, cropped: bool = False, most: int = MAX_FACES
    ) -> tuple[list[Probe], int]:
        """A picture's largest faces, and how many more it has."""
        self.require_networks()
        faces = [] if image is None else find_faces(image, self.extractor.detector, cropped=cropped)
        if ear is not None:
            self.require_ears()
            return [Probe.of(faces[0] if faces else None, read_ear(ear))], 0
        return [Probe.of(face, None) for face in faces[:most]], len(faces[most:])

    def described(self, probe: Probe) -> Probe:
        """The probe with all its descriptors and without its pixels, to be kept for many models."""
        vectors = self._vectors([probe])
        return replace(probe, vectors={channel: vectors[channel][0] for channel in vectors}, subjects={})

    def decide(
        self, probes: Sequence[Probe], *, top_k: int = 1, only: int | None = None, hidden: Collection[int] = ()
    ) -> list[Sighting]:
        """`hidden` labels are never candidates. A blank or noise gets a threshold of zero."""
        sightings: dict[int, Sighting] = {}
        views = [self._view(probe, only, hidden) for probe in probes]
        for view in set(views):
            alike = [index for index, own in enumerate(views) if own == view]
            for start in range(0, len(alike), _PROBES_AT_A_TIME):
                batch = {index: probes[index] for index in alike[start : start + _PROBES_AT_A_TIME]}
                matches = self._matchers[view].match(self._vectors(list(batch.values())), top_k, only, hidden)
                for (index, probe), match in zip(batch.items(), matches, strict=True):
                    if any(probe.featureless[source] for source in view):
                        match = match._replace(threshold=0.0)
                    sightings[index] = Sighting(probe.box, probe.score, self._quality(probe), view, match)
        return [sightings[index] for index in range(len(probes))]

    def compare(self, reference: Probe, probes: Sequence[Probe]) -> list[Sighting]:
        """Match probes with one face, as a gallery of that alone would. The descriptor's prior is the threshold."""
        reference = self.described(reference.showing(FACE))
        samples = Samples.of([0], kinds_for(self.kinds, [reference.box is not None]), self._vectors([reference]))
        if reference.featureless["face"]:
            probes = [replace(probe, featureless={"face": True}) for probe in probes]
        return self.with_model(train(self.recipe, samples)).decide(probes)

    def _start(self, recipe: Recipe, extractor: Extractor, network: str | None) -> None:
        if network is None:
            network = extractor.preferred_network() if recipe.needs_networks else ""
        self.recipe, self.extractor, self.network = recipe, extractor, network
        self._hold(Album())

    def _hold(self, album: Album, model: Model | None = None) -> None:
        self._album, self.model = album, model
        self._fitted_images = len(album.entries) if model else 0

    def _enrol(
        self, submissions: Sequence[Submission], skipped: list[Skipped], cropped: bool, force: bool
    ) -> Enrolment:
        offers, unusable = studied(submissions, partial(self.study, cropped=cropped))
        ears_attached = self._album.ears_attached
        enrolment = self._album.add(offers, self.recipe, self.main_kind, force=force)
        if self._album.ears_attached != ears_attached:  # a model can only grow by whole images
            self._hold(self._album)
        return reported(replace(enrolment, skipped=skipped + unusable + enrolment.skipped))

    def _completed(self, entry: Entry) -> Entry:
        """With the descriptors that it was saved without, because its release computed them in another way."""
        lacking = [channel for channel in self.kinds if channel not in entry.vectors]
        return entry._replace(vectors={**entry.vectors, **self.describe_stored(entry.portrait, entry.ear, lacking)})

    def _fit(self) -> None:
        if len(self._album.entries) > self._fitted_images:
            album, earlier = self._album, self.model
            samples = samples_in(album.people, album.entries, self.kinds)
            extended = earlier and extend(self.recipe, earlier, samples)
            self._hold(album, extended or train(self.recipe, samples, earlier))

    def _answers(self, probes: Sequence[Probe], top_k: int) -> list[Answer]:
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}.")
        self._fit()
        answers = []
        for box, score, quality, _, match in self.decide(probes, top_k=top_k):
            candidates = [Candidate(self._album.names[each.label], each.distance) for each in match.candidates]
            identity = candidates[0].identity if match.accepted else None
            answers.append(Answer(identity, candidates[0].distance, match.threshold, candidates, box, score, quality))
        return answers

    @property
    def _matchers(self) -> dict[View, Matcher]:
        return dict(self.model.matchers) if self.model else {}

    def _view(self, probe: Probe, only: int | None, hidden: Collection[int]) -> View:
        """What the probe shows, unless its face points to someone whom that view does not know."""
        matcher, by_face = self._matchers.get(probe.view), self._matchers.get(FACE)
        if matcher and matcher.knows_any_but(hidden) and (only is None or only in matcher.labels):
            if probe.view == FACE or "face" not in probe.view or not by_face or by_face.seen == matcher.seen:
                return probe.view
            if by_face.match(self._vectors([probe]), 1, only, hidden)[0].candidates[0].label in matcher.labels:
                return probe.view
        if not by_face or not by_face.knows_any_but(hidden):
            raise KernelfaceError(Code.EMPTY_GALLERY, "Nobody is enrolled. Enrol someone first.")
        if "face" not in probe.view:
            raise KernelfaceError(
                Code.EMPTY_GALLERY, "No ear is enrolled to compare with. Enrol faces with ears, or send a face."
            )
        return FACE

    def _quality(self, probe: Probe) -> float | None:
        graded = (kind for channel, kind in self.kinds.items() if kind.lengths and channel in probe.vectors)
        return next((kind.quality(probe.vectors[kind.channel][None]).item() for kind in graded), None)

    def _vectors(self, probes: Sequence[Probe]) -> ProbeVectors:
        channels = [channel for channel in self.kinds if channel.source in probes[0].view]
        return ProbeVectors(probes, channels, self._describe)

    def _describe(self, channel: Channel, subjects: Sequence[Face | Ear]) -> Floats:
        return self.extractor.describe(channel, self.network, subjects)


def _settings(weights: str | PathLike[str] | None) -> Settings:
    return Settings() if weights is None else Settings(weights=Path(weights).expanduser())


def _usable_ear(data: Decodable) -> bytes:
    try:
        ear = read_ear(data)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear: {error.detail}") from error
    if ear.featureless:
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise. Send an ear.")
    return encode_png(ear.crop)
