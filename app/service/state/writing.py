"""The write path: lock the gallery, change it, fit, and commit the change and its model together."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from math import isfinite
from typing import Any

from sqlalchemy import Connection

from ...errors import KernelfaceError
from ...matching.model import extend_or_train
from ...matching.model_format import dump_model
from ...matching.pipeline import Pipeline
from ...storage import audit, changes, galleries, images, vectors
from ...storage.galleries import ModelHeader
from ...storage.rows import batches, new_id
from .reading import without_model
from .snapshot import Snapshot
from .training import TrainingSet
from .vectors import describe_rows, store_vectors, through, undescribed

_log = logging.getLogger("kernelface")

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class Change:
    """One locked transaction. A use case edits rows, then calls one of the methods that settle `after`."""

    def __init__(self, connection: Connection, before: Snapshot, on_fit: Callable[[float], None]) -> None:
        self.connection = connection
        self.before = self.after = before
        self._gallery = before.gallery
        self._on_fit = on_fit

    def gallery_id(self) -> str:
        """Creates the gallery if it is new."""
        if not self._gallery.id:
            self._gallery = replace(self._gallery, id=new_id())
            galleries.add(self.connection, self._gallery)
        return self._gallery.id

    def audit(self, action: str, **subjects: Any) -> None:
        audit.record(self.connection, self._gallery.name, action, request_id.get(), subjects)

    def use(self, pipeline: Pipeline, *, revisions: int = 1, chosen: bool = False) -> None:
        """Refit under this recipe and network. A recipe that someone has `chosen` is never replaced unasked."""
        self._gallery = replace(
            self._gallery,
            recipe=pipeline.recipe.model_dump(),
            network=pipeline.network,
            recipe_chosen=chosen or self._gallery.recipe_chosen,
        )
        self._fit(self._advance(revisions), new_recipe=True)

    def refit(self) -> None:
        """After any edits. The model is fitted anew, extended or kept, by what became of the images."""
        self._fit(self._advance(revisions=1))

    def erased(self) -> None:
        """A failed fit must not block a deletion. The old model goes either way, and a later request refits."""
        earlier = self._advance(revisions=1)
        if earlier.needs_repair:  # that may mean describing every image, which a deletion does not wait for
            galleries.delete_model(self.connection, self._gallery.id)
            return
        try:
            self._fit(earlier)
        except KernelfaceError as error:
            galleries.delete_model(self.connection, self._gallery.id)
            _log.warning("the fit after a deletion failed", extra={"fields": {"code": error.code}})

    def renamed(self) -> None:
        """No image changed, so the model stays."""
        earlier = self._advance(revisions=0)
        self.after = self.after.with_model_of(earlier)

    def configure(self, **settings: Any) -> None:
        """Set fields of the gallery's row that the model does not depend on, such as `time_zone`."""
        self.gallery_id()
        self._gallery = replace(self._gallery, **settings)
        self.renamed()

    def _advance(self, revisions: int) -> Snapshot:
        """Bring `after` up to the rows, under a new token and without a model. Returns what it was."""
        self.gallery_id()
        earlier, revision = self.after, max(1, self._gallery.revision + revisions)
        after = without_model(self.connection, self._gallery, earlier)
        first_expiry = after.roster.first_expiry if isfinite(after.roster.first_expiry) else None
        self._gallery = replace(self._gallery, revision=revision, token=new_id(), first_expiry=first_expiry)
        galleries.update(self.connection, self._gallery)
        changes.mark(self.connection, self._gallery.id, self._gallery.token)
        self.after = replace(after, gallery=self._gallery)
        return earlier

    def _settle_descriptors(self) -> None:
        """Keep exactly those that the recipe needs."""
        pipeline = self.after.pipeline
        lacking = undescribed(self.connection, pipeline, self.after)
        for batch in batches(list(lacking)):
            described = describe_rows(pipeline, images.fetch(self.connection, batch), lacking)
            store_vectors(self.connection, pipeline, described)
        vectors.keep_only(self.connection, self._gallery.id, [kind.name for kind in pipeline.kinds.values()])

    def _fit(self, earlier: Snapshot, *, new_recipe: bool = False) -> None:
        # A gallery without a model may be from a release that described its images in another way.
        if new_recipe or earlier.needs_repair:
            self._settle_descriptors()
        roster = self.after.roster
        count = len(roster.image_ids)
        if not count:
            galleries.delete_model(self.connection, self._gallery.id)
            return
        grown = earlier.model if not new_recipe and roster.continues(earlier.roster) else None
        if grown and count == len(earlier.roster.image_ids):  # only people without a picture came or went
            self.after = self.after.with_model_of(earlier)
            return
        keep = partial(store_vectors, self.connection, self.after.pipeline)
        training = TrainingSet(through(self.connection), self.after, earlier, keep)
        model, trained = extend_or_train(self.after.recipe, training.samples, grown)
        header = earlier.header
        if trained:
            self._on_fit(model.fit_seconds)
            header = ModelHeader(new_id(), count, roster.fingerprint(count))
            galleries.replace_model(self.connection, self._gallery.id, header, dump_model(model))
        self.after = self.after.with_model(model, header, training.embeddings)
