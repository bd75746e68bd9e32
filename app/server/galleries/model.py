"""Report on a gallery's model, and change or tune its recipe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast, get_args

from ...errors import Code, KernelfaceError
from ...recognition.calibration import NOBODY
from ...recognition.descriptors import FACE
from ...recognition.model import train
from ...recognition.pipeline import Pipeline
from ...recognition.priors import LACKS_COHORTS
from ...recognition.recipes import SharedParameters
from ...recognition.review import ModelSummary, held_out_images, summarise_model, tune, tuning_sample
from ...store.rows import all_distinct_pairs, insert_distinct_pairs
from ...store.snapshot import Snapshot, TrainingSet, in_transaction, missing_descriptors
from ...store.store import Store
from ..checkins.log import weakly_matched_people
from ..people.schemas import IdentityRef, ref_fields
from .schemas import (
    MAX_LISTED,
    LookAlikePair,
    MislabelledImage,
    ModelInfo,
    Notice,
    NoticeCode,
    PhotoNeeded,
    PhotoReason,
    Refit,
    TuneResult,
    ViewThreshold,
)


def report_model(store: Store, gallery: str) -> ModelInfo:
    """Report on the model. If the gallery cannot answer, the report gives the reason as a notice."""
    try:
        snapshot = store.fitted(gallery)
        snapshot.pipeline.require_networks()
    except KernelfaceError as error:
        if error.code not in get_args(NoticeCode):
            raise
        failure: dict[NoticeCode, str] = {cast(NoticeCode, error.code.value): error.detail}
        return _model_info(store, store.reader.current(gallery), failure=failure)
    with store.database.read() as connection:
        from_log = weakly_matched_people(connection, snapshot)
    info = _model_info(store, snapshot, from_log)
    if progress := store.refits.get(gallery):
        info.refit = Refit(done=progress[0], total=progress[1])
    return info


def set_recipe(
    store: Store, gallery: str, wanted: SharedParameters, *, if_revision: int | None = None, dry_run: bool = False
) -> ModelInfo:
    """Refit the gallery with another recipe. The old model answers until the new model is committed."""

    def pipeline_for(snapshot: Snapshot) -> Pipeline:
        if if_revision not in (None, snapshot.gallery.revision):
            what = f"has changed since revision {if_revision}" if snapshot.exists else "no longer exists"
            raise KernelfaceError(Code.STALE_REVISION, f"The gallery {what}, so nothing was applied. Fetch it again.")
        recipe = wanted.applied_to(snapshot.recipe)
        recipe.check_size(len(snapshot.roster.image_ids))
        # A change of shared parameters alone keeps the gallery's network, even if this replica has another.
        pipeline = (
            Pipeline.of(store.extractor, recipe)
            if wanted.names_recipe
            else Pipeline(store.extractor, recipe, snapshot.gallery.network)
        )
        pipeline.require_networks()
        return pipeline

    snapshot = store.reader.current(gallery)
    if dry_run:
        return _model_info(store, _preview(store, snapshot, pipeline_for(snapshot)))
    with store.descriptors_for(gallery, pipeline_for(snapshot)), store.changing(gallery) as change:
        change.apply(pipeline_for(change.before), chosen=wanted.names_recipe)
        change.audit("set_recipe", recipe=change.after.recipe.model_dump())
    return _model_info(store, change.after)


def _preview(store: Store, snapshot: Snapshot, pipeline: Pipeline) -> Snapshot:
    """Fit the gallery with another pipeline, without taking the lock or storing anything."""
    gallery = replace(snapshot.gallery, revision=snapshot.gallery.revision + 1)
    preview = Snapshot(gallery, pipeline, snapshot.roster, snapshot.recently_detected)
    if not snapshot.roster.image_ids:
        return preview
    with store.database.read() as connection:
        lacking = missing_descriptors(connection, pipeline, snapshot)
    with store.showing_progress(gallery.name, len(lacking)) as count:
        samples = TrainingSet(store.database.read, preview, snapshot, count).samples
        return replace(preview, model=train(pipeline.recipe, samples))


def tune_recipe(store: Store, gallery: str, *, apply: bool) -> TuneResult:
    """Cross-validate the recipe's parameters without the lock. Apply the best only if the recipe is still the same."""
    store.fitted(gallery)
    with store.database.read() as connection:
        snapshot = store.reader.within(connection, gallery)
        snapshot.require_model()
        sample = tuning_sample(snapshot.recipe, TrainingSet(in_transaction(connection), snapshot, snapshot).samples)
    trials, applied = tune(snapshot.recipe, sample), False
    if apply and trials[0].is_improvement:
        winner = snapshot.recipe.model_copy(update=trials[0].parameters)
        with store.changing(gallery) as change:
            before = change.before
            if applied := before.gallery.id == snapshot.gallery.id and before.recipe == snapshot.recipe:
                change.apply(Pipeline(store.extractor, winner, before.gallery.network), chosen=True)
                change.audit("set_recipe", recipe=winner.model_dump())
        snapshot = change.after
    return TuneResult(
        recipe=snapshot.recipe.recipe,
        trials=trials,
        held_out_images=held_out_images(sample),
        improved=trials[0].is_improvement,
        applied=applied,
        model_revision=snapshot.gallery.revision,
    )


def dismiss_look_alikes(store: Store, gallery: str, identity_ids: Sequence[str]) -> None:
    """Record that two people are different people, so that the model's report no longer lists them as a pair."""
    with store.changing(gallery) as change:
        if len({change.before.roster.label_of(identity_id) for identity_id in identity_ids}) != 2:
            raise KernelfaceError(Code.INVALID_REQUEST, "Send the ids of two different people.")
        insert_distinct_pairs(change.connection, change.gallery_id(), [frozenset(identity_ids)])
        change.audit("dismiss_look_alikes", identity_ids=list(identity_ids))


def _model_info(
    store: Store,
    snapshot: Snapshot,
    from_log: Sequence[tuple[int, PhotoReason]] = (),
    failure: dict[NoticeCode, str] | None = None,
) -> ModelInfo:
    """Build the report. `from_log` has the labels of people whom the check-in log shows to be hard to recognise."""
    recipe, roster, model = snapshot.recipe, snapshot.roster, snapshot.model
    notices = failure or _advice(store, snapshot)
    info = ModelInfo(
        gallery=snapshot.gallery.name,
        recipe=recipe.recipe,
        parameters=recipe.model_dump(exclude={"recipe"}),
        descriptor_kind=snapshot.pipeline.descriptor_kind,
        revision=snapshot.gallery.revision,
        identity_count=len(roster.identity_ids),
        image_count=len(roster.image_ids),
        image_limit=recipe.image_limit,
        false_accept_rate=recipe.false_accept_rate,
        modalities=recipe.modalities,
        ready=not failure,
        notices=[Notice(code=code, detail=detail) for code, detail in notices.items()],
        refit=None,
        views=[],
        mislabelled=[],
        look_alikes=[],
        needs_photo=[],
    )
    # Evidence from the check-in log is listed before what the enrolled pictures suggest.
    needs = dict(from_log)
    for label in range(roster.pictured, len(roster.identity_ids)):
        needs.setdefault(label, "no_picture")
    if model:
        face = model.matchers[FACE]
        info.mode, info.answering, info.dimension = face.mode, face.answering, face.space.dimension
        info.threshold, info.threshold_basis = face.threshold.distance, face.threshold.rests_on
        info.fit_seconds = model.fit_seconds
        info.views = [
            ViewThreshold(
                modalities=list(view),
                threshold=matcher.threshold.distance,
                threshold_basis=matcher.threshold.rests_on,
                image_count=len(matcher.rows),
            )
            for view, matcher in model.matchers.items()
        ]
        summary = summarise_model(face)
        _add_summary(info, store, snapshot, summary)
        if "hybrid_would_do_better" not in notices:
            for label, reason in summary.needs_photo.items():
                needs.setdefault(label, reason)
    info.needs_photo = [
        PhotoNeeded(identity=_person(snapshot, label), reason=reason)
        for label, reason in list(needs.items())[:MAX_LISTED]
    ]
    info.needs_photo_total = len(needs)
    return info


def _add_summary(info: ModelInfo, store: Store, snapshot: Snapshot, summary: ModelSummary) -> None:
    roster = snapshot.roster
    info.held_out = summary.held_out
    info.mislabelled = [
        MislabelledImage(
            image_id=roster.image_ids[row],
            identity=_person(snapshot, label),
            looks_like=None if other == NOBODY else _person(snapshot, other),
            distance=distance,
        )
        for row, label, other, distance in list(summary.mislabelled)[:MAX_LISTED]
    ]
    with store.database.read() as connection:
        dismissed = all_distinct_pairs(connection, snapshot.gallery.id)
    look_alikes = [
        (first, second, distance)
        for _, first, second, distance in summary.look_alikes
        if frozenset((roster.identity_ids[first], roster.identity_ids[second])) not in dismissed
    ]
    info.look_alikes = [
        LookAlikePair(first=_person(snapshot, first), second=_person(snapshot, second), distance=distance)
        for first, second, distance in look_alikes[:MAX_LISTED]
    ]
    info.mislabelled_total, info.look_alikes_total = len(summary.mislabelled), len(look_alikes)


def _person(snapshot: Snapshot, label: int) -> IdentityRef:
    return IdentityRef(**ref_fields(snapshot.roster, label))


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
