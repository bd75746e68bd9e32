"""From bytes to faces to templates, as one recipe wants them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from ..errors import Code, KernelfaceError
from ..faces.ears import Ear, read_ear
from ..faces.face import MAX_FACES, Face, find_faces
from ..faces.photo_check import PhotoCheck
from ..faces.sample import Sample
from ..features.extractor import Extractor
from ..features.kinds import MIRROR, Channel, Kind, Source, kind_of
from ..features.template import Template
from ..images.decode import Decodable
from .recipes.catalogue import default_recipe
from .recipes.recipe import Recipe
from .samples import Vectors


@dataclass(frozen=True, eq=False)
class Pipeline:
    extractor: Extractor
    recipe: Recipe
    network: str  # as features/records.py names it; empty if the recipe needs none

    @classmethod
    def of(cls, extractor: Extractor, recipe: Recipe | None = None) -> "Pipeline":
        """With this machine's preferred network, and by default the recipe that a new gallery gets."""
        recipe = recipe or default_recipe(has_networks=extractor.has_networks)
        return cls(extractor, recipe, extractor.preferred_network() if recipe.needs_networks else "")

    @cached_property
    def kinds(self) -> dict[Channel, Kind]:
        return {channel: kind_of(channel, self.network) for channel in self.recipe.channels}

    @cached_property
    def main_kind(self) -> Kind:
        """The one that says whether two faces are one person's."""
        return self.kinds[Channel("face", self.recipe.descriptor)]

    @property
    def descriptor_kind(self) -> str:
        return self.main_kind.name

    @property
    def stored_channels(self) -> list[Channel]:
        """Those that every enrolled image has, as far as it shows their source."""
        return [channel for channel in self.kinds if not channel.lazy]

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

    def detect(self, image: Decodable, *, cropped: bool = False) -> list[Face]:
        """At least one face, the subject first."""
        self.require_networks()
        return find_faces(image, self.extractor.detector, cropped=cropped)

    def extract(self, faces: Sequence[Face]) -> list[Template]:
        """A template for each face. Here each network adds what it knows to the face, whose pixels are let go."""
        channels = [channel for channel in self.kinds if channel.source == "face" and channel.of_probes]
        aligned = self.extractor.align(self.network, faces) if MIRROR in self.kinds else []
        rows = self.extractor.describe(channels, self.network, faces, aligned)
        templates = []
        for index, face in enumerate(faces):
            vectors = {channel: rows[channel][index] for channel in channels}
            known = replace(face, given_crop=None, source=None, quality=self._quality(face, vectors))
            mirror = cache(partial(self.extractor.embed, MIRROR, self.network, aligned[index])) if aligned else None
            templates.append(Template((known,), vectors, frozenset(["face"] if face.featureless else []), mirror))
        return templates

    def probes(
        self,
        image: Decodable | None,
        ear: Decodable | None = None,
        *,
        cropped: bool = False,
        most: int = MAX_FACES,
        check: PhotoCheck | None = None,
    ) -> tuple[list[Template], int]:
        """A picture's first faces, and how many more it has. An ear goes with the subject alone."""
        faces = [] if image is None else self.detect(image, cropped=cropped)
        if check:
            faces[:most] = map(check.scored, faces[:most])
        if ear is None:
            return self.extract(faces[:most]), len(faces[most:])
        self.require_ears()
        side = read_ear(ear)
        face = self.extract(faces[:1])[0] if faces else Template((), {})
        vectors = {**face.vectors, **self._vectors("ear", side, self.kinds)}
        return [replace(face, vectors=vectors, blank=face.blank.union(["ear"] if side.featureless else []))], 0

    def probe(self, image: Decodable | None, ear: Decodable | None = None, *, cropped: bool = False) -> Template:
        """The subject alone."""
        return self.probes(image, ear, cropped=cropped, most=1)[0][0]

    def extract_stored(self, sample: Sample, channels: Collection[Channel] | None = None) -> Vectors:
        """Enrolment too extracts from the stored pixels, so that a later refit finds the very same vectors."""
        channels = self.stored_channels if channels is None else channels
        vectors, ear = self._vectors("face", sample.restore_face(), channels), sample.restore_ear()
        return vectors if ear is None else {**vectors, **self._vectors("ear", ear, channels)}

    def _vectors(self, source: Source, subject: Face | Ear, channels: Collection[Channel]) -> Vectors:
        wanted = [channel for channel in channels if channel.source == source]
        return {channel: rows[0] for channel, rows in self.extractor.describe(wanted, self.network, [subject]).items()}

    def _quality(self, face: Face, vectors: Vectors) -> float | None:
        """The embedding's length tells of a dark or turned face, but not of a blurred one."""
        kind = self.main_kind
        return min(kind.clarity(vectors[kind.channel][None]).item(), face.sharpness) if kind.lengths else None
