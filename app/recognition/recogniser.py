"""Images in, decisions out. The server and `kernelface evaluate` both come through here."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..descriptors.describer import Describer
from ..descriptors.kinds import Channel, Kind, Source, kind_of
from ..errors import Code, KernelfaceError
from ..imaging.ears import Ear, read_ear
from ..imaging.encode import decode_png, encode_png
from ..imaging.faces import Face, Portrait, find_faces, restore_face, take_portrait
from ..imaging.geometry import Box
from .admission import Entry
from .matcher import Match, Matcher
from .model import Model, train
from .probes import Probe, ProbeVectors
from .recipe import Recipe
from .recipes import default_recipe
from .samples import FACE, Samples, Vectors, View, number_people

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


@dataclass(frozen=True, eq=False)
class Recogniser:
    """A recipe, the means to describe images for it, and its model of a gallery. It never changes."""

    recipe: Recipe
    describer: Describer
    network: str  # the SHA-256 of the embedding that the gallery is described with; empty if it needs none
    model: Model | None = None

    @classmethod
    def new(cls, describer: Describer, recipe: Recipe | None = None) -> "Recogniser":
        recipe = recipe or default_recipe(has_networks=describer.has_networks)
        return cls(recipe, describer, describer.preferred_network() if recipe.needs_networks else "")

    @cached_property
    def kinds(self) -> dict[Channel, Kind]:
        return {channel: kind_of(channel, self.network) for channel in self.recipe.channels}

    @property
    def descriptor_kind(self) -> str:
        return "+".join(kind.name for channel, kind in self.kinds.items() if channel.source == "face")

    def require_networks(self) -> None:
        """Load what the recipe needs, or say what is missing."""
        if self.network:
            self.describer.embedder(self.network)

    def require_ears(self) -> None:
        if "ear" not in self.recipe.modalities:
            raise KernelfaceError(
                Code.EARS_NOT_ENABLED,
                'This gallery uses faces only. Leave the ear out, or PUT /model with "modalities": ["face", "ear"].',
            )

    def study(self, image: bytes, ear: bytes | None = None, *, cropped: bool = False) -> Entry:
        """Prepare an image for enrolment, or say why it is unusable."""
        portrait = take_portrait(image, self.describer.finder, cropped=cropped)
        ear = None if ear is None else _usable_ear(ear)
        return Entry(portrait, ear, self.describe_stored(portrait, ear, self.kinds))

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
        shown = {
            source: np.array([source in entry.probe.view for entry in entries]) for source in self.recipe.modalities
        }
        samples = Samples(
            number_people(people),
            self.kinds,
            shown,
            lambda channel, rows: np.array([entries[row].vectors[channel] for row in rows.tolist()]),
        )
        return replace(self, model=train(self.recipe, samples))

    def identify(
        self,
        image: bytes | None,
        ear: bytes | None = None,
        *,
        cropped: bool = False,
        top_k: int = 1,
        only: int | None = None,
        hidden: Collection[int] = (),
    ) -> Scene:
        """Match every face of a picture. With an ear, or a label to verify against, only the largest counts."""
        probes, omitted = self.look(image, ear, cropped=cropped, most=MAX_FACES if only is None else 1)
        return Scene(self.decide(probes, top_k=top_k, only=only, hidden=hidden), omitted)

    def look(
        self, image: bytes | None, ear: bytes | None = None, *, cropped: bool = False, most: int = MAX_FACES
    ) -> tuple[list[Probe], int]:
        """A picture's largest faces, and how many more it has."""
        self.require_networks()
        faces = [] if image is None else find_faces(image, self.describer.finder, cropped=cropped)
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

    @property
    def _matchers(self) -> dict[View, Matcher]:
        return dict(self.model.matchers) if self.model else {}

    def _view(self, probe: Probe, only: int | None, hidden: Collection[int]) -> View:
        """What the probe shows, unless its face points to someone whom that view does not know."""
        matcher, by_face = self._matchers.get(probe.view), self._matchers.get(FACE)
        if matcher and matcher.knows_any_but(hidden) and (only is None or only in matcher.labels):
            if probe.view == FACE or "face" not in probe.view or not by_face or len(by_face.rows) == len(matcher.rows):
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
        return self.describer.describe(channel, self.network, subjects)


def _usable_ear(data: bytes) -> bytes:
    try:
        ear = read_ear(data)
    except KernelfaceError as error:
        raise KernelfaceError(error.code, f"Its ear: {error.detail}") from error
    if ear.featureless:
        raise KernelfaceError(Code.BLANK_IMAGE, "Its ear is blank or only noise. Send an ear.")
    return encode_png(ear.crop)
