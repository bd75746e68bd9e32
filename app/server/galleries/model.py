"""Report on a gallery's model, and change or tune its recipe."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union, cast, get_args

from pydantic import BaseModel, Discriminator, Field, Tag

from ...errors import Code, KernelfaceError
from ...recognition.descriptors import FACE, Source
from ...recognition.model import RECIPES, train
from ...recognition.pipeline import Pipeline
from ...recognition.priors import LACKS_COHORTS
from ...recognition.recipes import SharedParameters
from ...recognition.review import ModelSummary, Need, Reason, Tuning, summarise_model, tune, tuning_sample
from ...store.people import all_distinct_pairs, insert_distinct_pairs
from ...store.snapshot import Snapshot, TrainingSet, missing_descriptors, through
from ...store.store import Store
from ..checkins.log import Strain, hard_to_name
from ..people.schemas import IdentityRef, ref_fields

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

MOST_LISTED = 50


_BODIES = RECIPES | {"settings": SharedParameters}


PhotoReason = Literal[Reason, Strain, "no_picture"]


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
        dismissed = all_distinct_pairs(connection, snapshot.gallery.id)
    return ModelReport(snapshot, True, _advice(store, snapshot), store.refits.get(gallery), strained, dismissed)


def _report_after_change(store: Store, snapshot: Snapshot) -> ModelReport:
    with store.database.read() as connection:
        dismissed = all_distinct_pairs(connection, snapshot.gallery.id)
    return ModelReport(snapshot, True, _advice(store, snapshot), dismissed_pairs=dismissed)


def dismiss_look_alikes(store: Store, gallery: str, identity_ids: Sequence[str]) -> None:
    """Record that two people are different people, so that the model's report no longer lists them as a pair."""
    with store.changing(gallery) as change:
        if len({change.before.roster.label_of(identity_id) for identity_id in identity_ids}) != 2:
            raise KernelfaceError(Code.INVALID_REQUEST, "Send the ids of two different people.")
        insert_distinct_pairs(change.connection, change.gallery_id(), [frozenset(identity_ids)])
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
    store: Store, gallery: str, wanted: SharedParameters, *, if_revision: int | None = None, dry_run: bool = False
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
        lacking = missing_descriptors(connection, pipeline, snapshot)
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


def _recipe_name(body: Any) -> str:
    if not isinstance(body, dict) or body.keys() <= SharedParameters.model_fields.keys():
        return "settings"
    return str(body.get("recipe"))


if TYPE_CHECKING:
    ModelChange = SharedParameters
else:
    ModelChange = Annotated[
        Union[*(Annotated[body, Tag(name)] for name, body in _BODIES.items())],
        Discriminator(
            _recipe_name,
            custom_error_type="unknown_recipe",
            custom_error_message=f"`recipe` must be one of {', '.join(RECIPES)}, and must come with any parameter",
        ),
    ]


class ViewThreshold(BaseModel):
    modalities: list[Source]
    threshold: float
    threshold_basis: str
    image_count: int


class Histogram(BaseModel):
    """Nearest-neighbour distances of held-out images. There is one more edge than counts."""

    edges: list[float]
    members: list[int]
    strangers: list[int]


class HeldOutEstimate(BaseModel):
    """From gallery images that the model was refitted without. New pictures often differ more than these."""

    member_trials: int
    member_people: int = Field(description="How many people `rank1` and `members_named` rest on.")
    stranger_trials: int
    stranger_people: int = Field(description="How many people `strangers_named` rests on.")
    rank1: float | None = Field(description="The share whose nearest person is right. Null if nobody has two images.")
    members_named: float | None = Field(description="The share that is also within the threshold.")
    strangers_named: float | None = Field(description="The share named when their whole person is left out.")
    histogram: Histogram


class MislabelledImage(BaseModel):
    """Unlike its person's other images. One that shows another member is left out of a Fisher model."""

    image_id: str
    identity: IdentityRef
    looks_like: IdentityRef | None = Field(description="Whom it shows. Null if that is nobody enrolled.")
    distance: float = Field(description="Between descriptors: to them, or else to its own person.")


class LookAlikePair(BaseModel):
    first: IdentityRef
    second: IdentityRef
    distance: float


class Dismissal(BaseModel, extra="forbid"):
    identity_ids: list[str] = Field(min_length=2, max_length=2)


class PhotoNeeded(BaseModel):
    identity: IdentityRef
    reason: PhotoReason


class Notice(BaseModel):
    code: NoticeCode
    detail: str


class Refit(BaseModel):
    """Images described for a new recipe. The fit follows when all are done."""

    done: int
    total: int


class ModelInfo(BaseModel):
    """The fields about the fit are null while the gallery is empty."""

    gallery: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    parameters: dict[str, Any] = Field(description="With `recipe`, a body that PUT /model accepts.")
    descriptor_kind: str = Field(description="For a network, this holds the SHA-256 of its file.")
    revision: int
    identity_count: int
    image_count: int
    image_limit: int
    false_accept_rate: float
    modalities: list[Source]
    ready: bool = Field(description="False if the gallery cannot answer. `notices` says why.")
    notices: list[Notice]
    refit: Refit | None = Field(description="While the worker that answers this is changing the gallery's recipe.")
    mode: Literal["exact", "bounded"] | None = None
    answering: str | None = Field(None, description="The method in use: another, where the recipe's is undefined.")
    dimension: int | None = None
    threshold: float | None = None
    threshold_basis: str | None = Field(None, description="What the threshold rests on.")
    fit_seconds: float | None = None
    held_out: HeldOutEstimate | None = None
    views: list[ViewThreshold] = Field(description="The threshold for a face, for an ear and for both.")
    mislabelled: list[MislabelledImage] = Field(description=f"At most {MOST_LISTED}, as are the lists that follow.")
    look_alikes: list[LookAlikePair]
    needs_photo: list[PhotoNeeded]
    mislabelled_total: int = 0
    look_alikes_total: int = 0
    needs_photo_total: int = 0


class TuneRequest(BaseModel, extra="forbid"):
    apply: bool = Field(True, description="Apply the winner, if it beats the current recipe by more than noise.")


class TuneTrial(BaseModel):
    parameters: dict[str, float | int | None] = Field(title="Trial Parameters")  # a client names a class after it
    rank1: float
    gain: float = Field(description="Over the current parameters.")
    noise: float = Field(description="The gain that chance could explain: two standard errors.")
    current: bool


class TuneResult(BaseModel):
    recipe: str
    trials: list[TuneTrial] = Field(description="The best first.")
    held_out_images: int
    improved: bool = Field(description="Whether the best trial beats the current parameters by more than noise.")
    applied: bool
    model_revision: int


def model_info(report: ModelReport) -> ModelInfo:
    snapshot = report.snapshot
    recipe, roster, model = snapshot.recipe, snapshot.roster, snapshot.model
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
        ready=report.ready,
        notices=[Notice(code=code, detail=detail) for code, detail in report.notices.items()],
        refit=Refit(done=report.refit[0], total=report.refit[1]) if report.refit else None,
        views=[],
        mislabelled=[],
        look_alikes=[],
        needs_photo=[],
    )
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
        found = summarise_model(face)
        _add_summary(info, found, report)
    _add_needs(info, report, found.needs_photo if model and "hybrid_would_do_better" not in report.notices else [])
    return info


def _add_needs(info: ModelInfo, report: ModelReport, by_pictures: list[Need]) -> None:
    """What happened at the desk comes before what the pictures suggest."""
    roster = report.snapshot.roster
    needs: dict[int, PhotoReason] = dict(report.hard_to_name)
    for label in range(roster.pictured, len(roster.identity_ids)):
        needs.setdefault(label, "no_picture")
    for label, reason in by_pictures:
        needs.setdefault(label, reason)
    info.needs_photo = [
        PhotoNeeded(identity=IdentityRef(**ref_fields(roster, label)), reason=reason)
        for label, reason in list(needs.items())[:MOST_LISTED]
    ]
    info.needs_photo_total = len(needs)


def _add_summary(info: ModelInfo, found: ModelSummary, report: ModelReport) -> None:
    roster = report.snapshot.roster

    def person(label: int) -> IdentityRef:
        return IdentityRef(**ref_fields(roster, label))

    info.held_out = HeldOutEstimate(
        member_trials=found.member_trials,
        member_people=found.member_people,
        stranger_trials=found.stranger_trials,
        stranger_people=found.stranger_people,
        rank1=found.rank1,
        members_named=found.members_named,
        strangers_named=found.strangers_named,
        histogram=Histogram(edges=found.bin_edges, members=found.member_counts, strangers=found.stranger_counts),
    )
    info.mislabelled = [
        MislabelledImage(
            image_id=roster.image_ids[row],
            identity=person(roster.labels[row]),
            looks_like=None if other is None else person(other),
            distance=distance,
        )
        for row, other, distance in found.mislabelled[:MOST_LISTED]
    ]
    look_alikes = [
        pair
        for pair in found.look_alikes
        if frozenset((roster.identity_ids[pair.first], roster.identity_ids[pair.second])) not in report.dismissed_pairs
    ]
    info.look_alikes = [
        LookAlikePair(first=person(first), second=person(second), distance=distance)
        for first, second, distance in look_alikes[:MOST_LISTED]
    ]
    info.mislabelled_total, info.look_alikes_total = len(found.mislabelled), len(look_alikes)
