"""One committed state of a gallery. It never changes, so any thread can answer from it."""

from dataclasses import dataclass, field, replace

from ...errors import Code, KernelfaceError
from ...features.extractor import Extractor
from ...matching.model import Model
from ...matching.pipeline import Pipeline
from ...matching.recipes.recipe import Recipe
from ...storage.galleries import GalleryRow, ModelHeader
from .roster import Roster


@dataclass(frozen=True, eq=False)
class Snapshot:
    gallery: GalleryRow
    pipeline: Pipeline
    roster: Roster = field(default_factory=Roster)
    header: ModelHeader | None = None
    # None while the gallery is empty, and when the stored one is damaged or its fit failed.
    model: Model | None = None

    @classmethod
    def absent(cls, name: str, extractor: Extractor) -> "Snapshot":
        """A gallery that does not exist reads as an empty one."""
        pipeline = Pipeline.of(extractor)
        return cls(GalleryRow("", name, pipeline.recipe.model_dump(), pipeline.network, 0, ""), pipeline)

    @property
    def recipe(self) -> Recipe:
        return self.pipeline.recipe

    @property
    def exists(self) -> bool:
        return bool(self.gallery.id)

    @property
    def needs_repair(self) -> bool:
        return self.model is None and bool(self.roster.image_ids)

    def with_model(self, model: Model | None, header: ModelHeader | None) -> "Snapshot":
        return replace(self, model=model, header=header)

    def require_existing(self) -> None:
        if not self.exists:
            raise KernelfaceError(
                Code.GALLERY_NOT_FOUND, f'There is no gallery "{self.gallery.name}". GET /galleries lists them.'
            )

    def require_model(self) -> Model:
        if self.model is None:
            lack = "has a picture" if self.roster.identity_ids else "is enrolled"
            raise KernelfaceError(
                Code.EMPTY_GALLERY, f'Nobody {lack} in the gallery "{self.gallery.name}". POST /enrol first.'
            )
        return self.model
