"""One committed state of a gallery. It never changes, so any thread can answer from it."""

from dataclasses import dataclass, field

from ..descriptors.describer import Describer, Describers
from ..descriptors.kinds import TEXTURE
from ..errors import Code, KernelfaceError
from ..recognition.recipes import DEFAULT_RECIPE, Recipe
from ..recognition.training import Model
from ..storage.galleries import GalleryRow, ModelHeader
from .roster import Roster


@dataclass(frozen=True, eq=False)
class Snapshot:
    gallery: GalleryRow
    recipe: Recipe
    roster: Roster = field(default_factory=Roster)
    # None while the gallery is empty, and when the stored model is damaged or its fit failed.
    model: Model | None = None
    header: ModelHeader | None = None

    @classmethod
    def absent(cls, name: str) -> "Snapshot":
        """A gallery that does not exist reads as an empty one."""
        return cls(GalleryRow("", name, DEFAULT_RECIPE.model_dump(), TEXTURE.name, 0, "", ""), DEFAULT_RECIPE)

    @property
    def exists(self) -> bool:
        return bool(self.gallery.id)

    @property
    def needs_repair(self) -> bool:
        return self.model is None and bool(self.roster.image_ids)

    def describer(self, describers: Describers) -> Describer:
        describer = describers[self.recipe.descriptor]
        if describer.kind.name != self.gallery.kind:
            raise KernelfaceError(
                Code.EMBEDDING_MISMATCH,
                f"The gallery's descriptors are {self.gallery.kind[:19]}, and this server makes "
                f"{describer.kind.name[:19]}. Give every replica the same embedding file, or PUT /model to describe "
                "the gallery again with this one.",
            )
        return describer

    def require_existing(self) -> None:
        if not self.exists:
            raise KernelfaceError(
                Code.GALLERY_NOT_FOUND, f'There is no gallery "{self.gallery.name}". GET /galleries lists them.'
            )

    def require_model(self) -> Model:
        if self.model is None:
            raise KernelfaceError(
                Code.EMPTY_GALLERY, f'Nobody is enrolled in the gallery "{self.gallery.name}". POST /enrol first.'
            )
        return self.model
