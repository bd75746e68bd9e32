"""A gallery's model: report on it, and change or tune its recipe."""

from typing import NamedTuple

from ..errors import Code, KernelfaceError
from ..recognition.recipe import GallerySettings
from ..recognition.recogniser import Recogniser
from ..recognition.tuning import Tuning, tune, tuning_sample
from .snapshot import Snapshot
from .store import Store
from .vectors import samples_of


class ModelReport(NamedTuple):
    snapshot: Snapshot
    fault: KernelfaceError | None = None  # why the gallery cannot answer
    refit: tuple[int, int] | None = None


def report_model(store: Store, gallery: str) -> ModelReport:
    try:
        snapshot, fault = store.fitted(gallery), None
        snapshot.recogniser.require_networks()
    except KernelfaceError as error:
        if error.code.status >= 500:
            raise
        snapshot, fault = store.reader.current(gallery), error
    return ModelReport(snapshot, fault, store.refits.get(gallery))


def set_recipe(
    store: Store, gallery: str, wanted: GallerySettings, *, if_revision: int | None = None, dry_run: bool = False
) -> ModelReport:
    """The old model answers until the new one is committed."""

    def planned(snapshot: Snapshot) -> Recogniser:
        if if_revision not in (None, snapshot.gallery.revision):
            raise KernelfaceError(
                Code.STALE_REVISION,
                f"The gallery has changed since revision {if_revision}, so nothing was applied. Look at it again.",
            )
        recipe = wanted.applied_to(snapshot.recipe)
        recipe.check_size(len(snapshot.roster.image_ids))
        # Settings alone must not swap the network, should this replica have another.
        recogniser = (
            Recogniser.new(store.describer, recipe)
            if wanted.names_recipe
            else Recogniser(recipe, store.describer, snapshot.gallery.network)
        )
        recogniser.require_networks()
        return recogniser

    with (
        store.described_for(gallery, planned(store.reader.current(gallery))),
        store.changing(gallery, commit=not dry_run) as change,
    ):
        change.use(planned(change.before))
        change.audit("set_recipe", recipe=change.after.recipe.model_dump())
    return ModelReport(change.after)


def tune_recipe(store: Store, gallery: str, *, apply: bool) -> tuple[Tuning, bool, Snapshot]:
    """The trials run without the lock. Returns them, whether the winner was applied, and the gallery after."""
    store.fitted(gallery)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_model()
        sample = tuning_sample(snapshot.recipe, samples_of(connection, snapshot, snapshot))
    tuning = tune(snapshot.recipe, sample)
    if not apply or tuning.winner is None:
        return tuning, False, snapshot
    with store.changing(gallery) as change:
        before = change.before
        unchanged = before.gallery.id == snapshot.gallery.id and before.recipe == snapshot.recipe
        if unchanged:
            change.use(Recogniser(tuning.winner, store.describer, before.gallery.network))
            change.audit("set_recipe", recipe=tuning.winner.model_dump())
    return tuning, unchanged, change.after
