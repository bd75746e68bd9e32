"""A gallery's model: report on it, and change or tune its recipe."""

from typing import Literal, NamedTuple, cast, get_args

from ..errors import Code, KernelfaceError
from ..matching.pipeline import Pipeline
from ..matching.recipes.recipe import GallerySettings
from ..matching.samples import FACE, mostly_photos
from ..matching.tuning import Tuning, tune, tuning_sample
from .state.snapshot import Snapshot
from .state.store import Store
from .state.vectors import recently_detected, samples_of

NoticeCode = Literal[
    "weights_missing",
    "weights_invalid",
    "embedding_mismatch",
    "fit_failed",
    "hybrid_would_do_better",
    "networks_missing",
    "network_uncalibrated",
    "rate_beyond_evidence",
]


class ModelReport(NamedTuple):
    snapshot: Snapshot
    ready: bool  # whether the gallery can answer, or will once someone is enrolled
    notices: dict[NoticeCode, str]
    refit: tuple[int, int] | None = None


def report_model(store: Store, gallery: str) -> ModelReport:
    try:
        snapshot = store.fitted(gallery)
        snapshot.pipeline.require_networks()
    except KernelfaceError as error:
        if error.code not in get_args(NoticeCode):
            raise
        return ModelReport(store.reader.current(gallery), False, {cast(NoticeCode, error.code.value): error.detail})
    return ModelReport(snapshot, True, _advice(store, snapshot), store.refits.get(gallery))


def _advice(store: Store, snapshot: Snapshot) -> dict[NoticeCode, str]:
    notices: dict[NoticeCode, str] = {}
    if not snapshot.recipe.needs_networks:
        with store.database.read() as connection:
            photos = mostly_photos(recently_detected(connection, snapshot))
        if photos:
            notices["hybrid_would_do_better"] = (
                f"This gallery holds photos, and {snapshot.recipe.recipe} often calls a member unknown in a new one. "
                "The recipe hybrid names people from one photo: switch with `kernelface model set hybrid`, or PUT "
                "/model."
            )
    if snapshot.recipe.recipe == "kfda" and (missing := store.extractor.missing_network):
        notices["networks_missing"] = f"The recipe hybrid cannot be used. {missing}"
    if advice := store.extractor.uncalibrated(snapshot.gallery.network):
        notices["network_uncalibrated"] = f"{advice} Then `kernelface model set hybrid` gives this gallery the result."
    rate = snapshot.recipe.false_accept_rate
    if snapshot.model and rate < (lowest := snapshot.model.matchers[FACE].threshold.lowest_rate):
        notices["rate_beyond_evidence"] = (
            f"The evidence supports a rate of strangers named down to {100 * lowest:.2g}%. The threshold for "
            f"{100 * rate:.2g}% is extrapolated, and may name more than that."
        )
    return notices


def set_recipe(
    store: Store, gallery: str, wanted: GallerySettings, *, if_revision: int | None = None, dry_run: bool = False
) -> ModelReport:
    """The old model answers until the new one is committed."""

    def planned(snapshot: Snapshot) -> Pipeline:
        if if_revision not in (None, snapshot.gallery.revision):
            raise KernelfaceError(
                Code.STALE_REVISION,
                f"The gallery has changed since revision {if_revision}, so nothing was applied. Look at it again.",
            )
        recipe = wanted.applied_to(snapshot.recipe)
        recipe.check_size(len(snapshot.roster.image_ids))
        # Settings alone must not swap the network, should this replica have another.
        pipeline = (
            Pipeline.of(store.extractor, recipe)
            if wanted.names_recipe
            else Pipeline(store.extractor, recipe, snapshot.gallery.network)
        )
        pipeline.require_networks()
        return pipeline

    with (
        store.described_for(gallery, planned(store.reader.current(gallery))),
        store.changing(gallery, commit=not dry_run) as change,
    ):
        change.use(planned(change.before))
        change.audit("set_recipe", recipe=change.after.recipe.model_dump())
    return ModelReport(change.after, True, _advice(store, change.after))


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
            change.use(Pipeline(store.extractor, tuning.winner, before.gallery.network))
            change.audit("set_recipe", recipe=tuning.winner.model_dump())
    return tuning, unchanged, change.after
