"""A gallery's model: report on it, and change or tune its recipe."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, cast, get_args

from ..errors import Code, KernelfaceError
from ..features.records import LACKS_COHORTS
from ..matching.model import train
from ..matching.pipeline import Pipeline
from ..matching.recipes.recipe import GallerySettings
from ..matching.samples import FACE
from ..matching.tuning import Tuning, tune, tuning_sample
from ..storage import distinct_pairs
from .checkins.strain import Strain, hard_to_name
from .state.snapshot import Snapshot
from .state.store import Store
from .state.training import TrainingSet
from .state.vectors import through, undescribed

NoticeCode = Literal[
    "weights_missing",
    "weights_invalid",
    "embedding_mismatch",
    "fit_failed",
    "hybrid_would_do_better",
    "networks_missing",
    "network_uncalibrated",
    "network_lacks_groups",
    "rate_beyond_evidence",
]


class ModelReport(NamedTuple):
    snapshot: Snapshot
    ready: bool  # whether the gallery can answer, or will once someone is enrolled
    notices: dict[NoticeCode, str]
    refit: tuple[int, int] | None = None
    hard_to_name: Sequence[tuple[int, Strain]] = ()  # by label, as the check-in log shows
    dismissed_pairs: Collection[frozenset[str]] = ()  # identity ids of look-alikes who are known to be two people


def report_model(store: Store, gallery: str) -> ModelReport:
    try:
        snapshot = store.fitted(gallery)
        snapshot.pipeline.require_networks()
    except KernelfaceError as error:
        if error.code not in get_args(NoticeCode):
            raise
        return ModelReport(store.reader.current(gallery), False, {cast(NoticeCode, error.code.value): error.detail})
    with store.database.read() as connection:
        strained = hard_to_name(connection, snapshot)
        dismissed = distinct_pairs.every(connection, snapshot.gallery.id)
    return ModelReport(snapshot, True, _advice(store, snapshot), store.refits.get(gallery), strained, dismissed)


def _report_after_change(store: Store, snapshot: Snapshot) -> ModelReport:
    with store.database.read() as connection:
        dismissed = distinct_pairs.every(connection, snapshot.gallery.id)
    return ModelReport(snapshot, True, _advice(store, snapshot), dismissed_pairs=dismissed)


def dismiss_look_alikes(store: Store, gallery: str, identity_ids: Sequence[str]) -> None:
    """Record that two people are different people, so that the model's report no longer lists them as a pair."""
    with store.changing(gallery) as change:
        if len({change.before.roster.label_of(identity_id) for identity_id in identity_ids}) != 2:
            raise KernelfaceError(Code.INVALID_REQUEST, "Send the ids of two different people.")
        distinct_pairs.add(change.connection, change.gallery_id(), [frozenset(identity_ids)])
        change.audit("dismiss_look_alikes", identity_ids=list(identity_ids))


def _advice(store: Store, snapshot: Snapshot) -> dict[NoticeCode, str]:
    notices: dict[NoticeCode, str] = {}
    if snapshot.holds_photos and not snapshot.recipe.needs_networks:
        notices["hybrid_would_do_better"] = (
            f"This gallery holds photos, and {snapshot.recipe.recipe} often calls a member unknown in a new one. "
            "The recipe hybrid names people from one photo: switch with `kernelface model set hybrid`, or PUT /model."
        )
    if snapshot.recipe.recipe == "kfda" and (missing := store.extractor.missing_network):
        notices["networks_missing"] = f"The recipe hybrid cannot be used. {missing}"
    if advice := store.extractor.uncalibrated(snapshot.gallery.network):
        notices["network_uncalibrated"] = f"{advice} Then `kernelface model set hybrid` gives this gallery the result."
    elif snapshot.gallery.network and not snapshot.pipeline.main_kind.cohorts:
        notices["network_lacks_groups"] = f"{LACKS_COHORTS} Then run `kernelface model set hybrid`."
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
            what = f"has changed since revision {if_revision}" if snapshot.exists else "no longer exists"
            raise KernelfaceError(Code.STALE_REVISION, f"The gallery {what}, so nothing was applied. Look at it again.")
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

    snapshot = store.reader.current(gallery)
    if dry_run:
        return _report_after_change(store, _tried(store, snapshot, planned(snapshot)))
    with store.described_for(gallery, planned(snapshot)), store.changing(gallery) as change:
        change.use(planned(change.before), chosen=wanted.names_recipe)
        change.audit("set_recipe", recipe=change.after.recipe.model_dump())
    return _report_after_change(store, change.after)


def _tried(store: Store, snapshot: Snapshot, pipeline: Pipeline) -> Snapshot:
    """What the gallery would be. It takes no lock and stores nothing, not even the descriptors that it computes."""
    gallery = replace(snapshot.gallery, revision=snapshot.gallery.revision + 1)
    tried = Snapshot(gallery, pipeline, snapshot.roster, snapshot.recently_detected)
    if not snapshot.roster.image_ids:
        return tried
    with store.database.read() as connection:
        lacking = undescribed(connection, pipeline, snapshot)
    with store.showing_progress(gallery.name, len(lacking)) as count:
        samples = TrainingSet(store.database.read, tried, snapshot, count).samples
        return replace(tried, model=train(pipeline.recipe, samples))


def tune_recipe(store: Store, gallery: str, *, apply: bool) -> tuple[Tuning, bool, Snapshot]:
    """The trials run without the lock. Returns them, whether the winner was applied, and the gallery after."""
    store.fitted(gallery)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_model()
        sample = tuning_sample(snapshot.recipe, TrainingSet(through(connection), snapshot, snapshot).samples)
    tuning = tune(snapshot.recipe, sample)
    if not apply or tuning.winner is None:
        return tuning, False, snapshot
    with store.changing(gallery) as change:
        before = change.before
        unchanged = before.gallery.id == snapshot.gallery.id and before.recipe == snapshot.recipe
        if unchanged:
            change.use(Pipeline(store.extractor, tuning.winner, before.gallery.network), chosen=True)
            change.audit("set_recipe", recipe=tuning.winner.model_dump())
    return tuning, unchanged, change.after
