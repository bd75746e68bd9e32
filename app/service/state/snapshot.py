"""One committed state of a gallery. It never changes, so any thread can answer from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...errors import Code, KernelfaceError
from ...features.extractor import Extractor
from ...matching.model import Model
from ...matching.pipeline import Pipeline
from ...matching.recipes.recipe import Recipe
from ...matching.samples import mostly_photos
from ...storage.galleries import GalleryRow, ModelHeader
from ..times import default_time_zone
from .embeddings import Embeddings
from .roster import Roster


@dataclass(frozen=True, eq=False)
class Snapshot:
    gallery: GalleryRow
    pipeline: Pipeline
    roster: Roster = field(default_factory=Roster)
    recently_detected: Sequence[bool] = ()  # for each of the latest images, whether its face had to be found
    header: ModelHeader | None = None
    # None while the gallery is empty, and when the stored one is damaged or its fit failed.
    model: Model | None = None
    embeddings: Mapping[str, Embeddings] = field(default_factory=dict)  # by kind

    @classmethod
    def absent(cls, name: str, extractor: Extractor) -> "Snapshot":
        """A gallery that does not exist reads as an empty one."""
        pipeline = Pipeline.of(extractor)
        row = GalleryRow("", name, pipeline.recipe.model_dump(), pipeline.network, 0, "", default_time_zone())
        return cls(row, pipeline)

    @property
    def recipe(self) -> Recipe:
        return self.pipeline.recipe

    @property
    def exists(self) -> bool:
        return bool(self.gallery.id)

    @property
    def needs_repair(self) -> bool:
        return self.model is None and bool(self.roster.image_ids)

    @property
    def has_candidates(self) -> bool:
        """Whether anyone has a picture and has not expired."""
        pictured = self.roster.pictured
        return sum(label < pictured for label in self.roster.expired()) < pictured

    @property
    def holds_photos(self) -> bool:
        return mostly_photos(self.recently_detected)

    @property
    def is_due_the_default(self) -> bool:
        """Whether it has its recipe only because the networks were missing, and they have come since.

        A gallery of crops is well served as it is, and faster.
        """
        fell_back = self.exists and not self.gallery.recipe_chosen and not self.recipe.needs_networks
        return fell_back and (self.holds_photos or not self.roster.image_ids) and self.pipeline.extractor.has_networks

    def with_model(self, model: Model, header: ModelHeader | None, embeddings: Mapping[str, Embeddings]) -> "Snapshot":
        return replace(self, model=model, header=header, embeddings=embeddings)

    def with_model_of(self, earlier: "Snapshot") -> "Snapshot":
        """`earlier` has the same images."""
        return replace(self, model=earlier.model, header=earlier.header, embeddings=earlier.embeddings)

    def require_existing(self, advice: str = "GET /galleries lists them.") -> None:
        if not self.exists:
            raise KernelfaceError(Code.GALLERY_NOT_FOUND, f'There is no gallery "{self.gallery.name}". {advice}')

    def require_model(self) -> Model:
        if self.model is None or not self.has_candidates:
            lack = "has a picture" if self.roster.identity_ids else "is enrolled"
            raise KernelfaceError(
                Code.EMPTY_GALLERY, f'Nobody {lack} in the gallery "{self.gallery.name}". POST /enrol first.'
            )
        return self.model
