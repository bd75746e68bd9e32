"""Report on a gallery's model, and change or tune its recipe."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, cast, get_args

from fastapi import Body, Query, Request
from pydantic import BaseModel, Discriminator, Field, Tag

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...recognition import review
from ...recognition.calibration import NOBODY
from ...recognition.descriptors import FACE, Modality
from ...recognition.model import RECIPES
from ...recognition.pipeline import Pipeline
from ...recognition.priors import LACKS_COHORTS
from ...recognition.recipes import SharedParameters
from ...store.descriptors import in_transaction
from ...store.rows import all_distinct_pairs, insert_distinct_pairs
from ...store.snapshot import Snapshot, TrainingSet
from ...store.store import Store
from ..checkins.log import WeakMatchReason, weakly_matched_people
from ..http.parameters import Gallery
from ..http.problems import MODEL_CODES
from ..http.routing import Router
from ..http.workers import Backend
from ..people.identities import IdentityRef

router = Router(tags=["model"])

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
PhotoReason = Literal[review.Reason, WeakMatchReason, "no_picture"]

MAX_LISTED = 50  # items in each list of a model's report


class GallerySettings(SharedParameters):
    """The model's parameters that all recipes share. Each keeps its value until a request names it."""


_MODEL_BODIES = RECIPES | {"settings": GallerySettings}


def _recipe_name(body: Any) -> str:
    """Choose the schema of a body of PUT /model: a recipe, or only the parameters that all recipes share."""
    if not isinstance(body, dict) or body.keys() <= SharedParameters.model_fields.keys():
        return "settings"
    return str(body.get("recipe"))


if TYPE_CHECKING:
    ModelChange = SharedParameters
else:
    ModelChange = Annotated[
        Union[*(Annotated[body, Tag(name)] for name, body in _MODEL_BODIES.items())],
        Discriminator(
            _recipe_name,
            custom_error_type="unknown_recipe",
            custom_error_message=f"`recipe` must be one of {', '.join(RECIPES)}, and must come with any parameter",
        ),
    ]


class ViewThreshold(BaseModel):
    modalities: list[Modality]
    threshold: float
    threshold_basis: str
    image_count: int


class MislabelledImage(BaseModel):
    """An image unlike its person's other images. If it shows another member, a Fisher model leaves it out."""

    image_id: str
    identity: IdentityRef
    looks_like: IdentityRef | None = Field(description="The member whom the image shows, or null for a stranger.")
    distance: float = Field(description="The descriptor distance to `looks_like`, or else to its own person.")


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
    """Progress in extracting descriptors for a new recipe. The fit follows when all images are done."""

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
    modalities: list[Modality]
    ready: bool = Field(description="False if the gallery cannot answer. `notices` says why.")
    notices: list[Notice]
    refit: Refit | None = Field(description="Null unless the worker that answers is changing the gallery's recipe.")
    mode: Literal["exact", "bounded"] | None = None
    answering: str | None = Field(
        None, description="The method in use. It differs from the recipe's in a tiny gallery."
    )
    dimension: int | None = None
    threshold: float | None = None
    threshold_basis: str | None = Field(None, description="The evidence from which the threshold was set.")
    fit_seconds: float | None = None
    held_out: review.HeldOutEstimate | None = None
    views: list[ViewThreshold] = Field(description="The threshold for a face, for an ear and for both.")
    mislabelled: list[MislabelledImage] = Field(description=f"At most {MAX_LISTED}, as are the lists that follow.")
    look_alikes: list[LookAlikePair]
    needs_photo: list[PhotoNeeded]
    mislabelled_total: int = 0
    look_alikes_total: int = 0
    needs_photo_total: int = 0


class TuneRequest(BaseModel, extra="forbid"):
    apply: bool = Field(True, description="Apply the winner, if it beats the current recipe by more than noise.")


class TuneResult(BaseModel):
    recipe: str
    trials: list[review.TuneTrial] = Field(description="The best trial comes first.")
    held_out_images: int
    improved: bool = Field(description="Whether the best trial beats the current parameters by more than noise.")
    applied: bool
    model_revision: int


_RECIPE_EXAMPLES = [
    {"recipe": "kfda"},
    {"recipe": "kpca", "kernel": "polynomial", "degree": 2, "components": 32},
    {"false_accept_rate": 0.001},
]
# A default, not None: a generated client cannot leave out a body that may be null.
_TUNE_AND_APPLY = TuneRequest(apply=True)


@router.get("/model")
async def get_model(request: Request, gallery: Gallery = DEFAULT_GALLERY) -> ModelInfo:
    """Report the recipe, the threshold and its basis, a held-out estimate of accuracy, and images to review."""
    return await Backend.of(request).read_model(_report_model, gallery)


def _report_model(store: Store, gallery: str) -> ModelInfo:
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


@router.put("/model", errors=[Code.GALLERY_FULL, Code.STALE_REVISION, *MODEL_CODES])
def set_model(
    store: Store,
    body: Annotated[ModelChange, Body(examples=_RECIPE_EXAMPLES)],
    gallery: Gallery = DEFAULT_GALLERY,
    dry_run: Annotated[bool, Query(description="Answer with the model that would result, and store nothing.")] = False,
    if_revision: Annotated[
        int | None, Query(description="Refuse if the gallery has changed since this revision, or was deleted.")
    ] = None,
) -> ModelInfo:
    """Refit from the stored images. Parameters left out take the recipe's defaults.

    `false_accept_rate`, `modalities` and `ear_weight` belong to the gallery: they keep their values unless
    sent, and can be sent without a recipe.
    """

    def choose_pipeline(snapshot: Snapshot) -> Pipeline:
        if if_revision not in (None, snapshot.gallery.revision):
            what = f"has changed since revision {if_revision}" if snapshot.exists else "no longer exists"
            raise KernelfaceError(Code.STALE_REVISION, f"The gallery {what}, so nothing was applied. Fetch it again.")
        recipe = body.applied_to(snapshot.recipe)
        recipe.check_size(len(snapshot.roster.image_ids))
        # A change of shared parameters alone keeps the gallery's network, even if this replica has another.
        pipeline = (
            Pipeline.of(store.extractor, recipe)
            if body.names_recipe
            else Pipeline(store.extractor, recipe, snapshot.gallery.network)
        )
        pipeline.require_networks()
        return pipeline

    if dry_run:
        snapshot = store.reader.current(gallery)
        return _model_info(store, store.preview_recipe(snapshot, choose_pipeline(snapshot)))
    snapshot, _ = store.change_recipe(gallery, choose_pipeline, chosen=body.names_recipe)
    return _model_info(store, snapshot)


@router.post("/model/look-alikes/dismiss", status_code=204, errors=[Code.IDENTITY_NOT_FOUND])
def dismiss_look_alikes(store: Store, body: Dismissal, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """Confirm that two people who look alike are different people, so that `look_alikes` no longer lists them."""
    with store.changing(gallery) as change:
        if len({change.before.roster.label_of(identity_id) for identity_id in body.identity_ids}) != 2:
            raise KernelfaceError(Code.INVALID_REQUEST, "Send the ids of two different people.")
        insert_distinct_pairs(change.connection, change.gallery_id(), [frozenset(body.identity_ids)])
        change.audit("dismiss_look_alikes", identity_ids=body.identity_ids)


@router.post("/model/tune", errors=[Code.EMPTY_GALLERY, Code.TOO_FEW_IMAGES, *MODEL_CODES])
async def tune_model(
    request: Request, body: TuneRequest = _TUNE_AND_APPLY, gallery: Gallery = DEFAULT_GALLERY
) -> TuneResult:
    """Cross-validate the recipe's kernel width, regularisation and dimension on the gallery alone."""
    backend = Backend.of(request)
    await backend.await_repair(gallery)
    return await backend.run(_tune_recipe, gallery, apply=body.apply)


def _tune_recipe(store: Store, gallery: str, *, apply: bool) -> TuneResult:
    """Cross-validate the recipe's parameters without the lock. Apply the best only if the recipe is still the same."""
    store.fitted(gallery)
    with store.database.read() as connection:
        tuned = store.reader.within(connection, gallery)
        tuned.require_model()
        sample = review.tuning_sample(tuned.recipe, TrainingSet(in_transaction(connection), tuned, tuned).samples)
    trials = review.tune(tuned.recipe, sample)

    def winner_if_unchanged(snapshot: Snapshot) -> Pipeline | None:
        if snapshot.gallery.id != tuned.gallery.id or snapshot.recipe != tuned.recipe:
            return None
        return Pipeline(store.extractor, tuned.recipe.model_copy(update=trials[0].parameters), snapshot.gallery.network)

    latest, applied = tuned, False
    if apply and trials[0].is_improvement:
        latest, applied = store.change_recipe(gallery, winner_if_unchanged, chosen=True)
    return TuneResult(
        recipe=latest.recipe.recipe,
        trials=trials,
        held_out_images=review.held_out_images(sample),
        improved=trials[0].is_improvement,
        applied=applied,
        model_revision=latest.gallery.revision,
    )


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
        descriptor_kind=snapshot.pipeline.main_kind.name,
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
        info.threshold, info.threshold_basis = face.threshold.distance, face.threshold.evidence
        info.fit_seconds = model.fit_seconds
        info.views = [
            ViewThreshold(
                modalities=list(modalities),
                threshold=matcher.threshold.distance,
                threshold_basis=matcher.threshold.evidence,
                image_count=len(matcher.rows),
            )
            for modalities, matcher in model.matchers.items()
        ]
        summary = review.summarise_model(face)
        _add_summary(info, store, snapshot, summary)
        if "hybrid_would_do_better" not in notices:
            for label, reason in summary.needs_photo.items():
                needs.setdefault(label, reason)
    info.needs_photo = [
        PhotoNeeded(identity=IdentityRef.from_roster(roster, label), reason=reason)
        for label, reason in list(needs.items())[:MAX_LISTED]
    ]
    info.needs_photo_total = len(needs)
    return info


def _add_summary(info: ModelInfo, store: Store, snapshot: Snapshot, summary: review.ModelSummary) -> None:
    """Add the held-out estimate, and the images and pairs that staff should review."""
    roster, person = snapshot.roster, partial(IdentityRef.from_roster, snapshot.roster)
    info.held_out = summary.held_out
    info.mislabelled = [
        MislabelledImage(
            image_id=roster.image_ids[row],
            identity=person(label),
            looks_like=None if other == NOBODY else person(other),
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
        LookAlikePair(first=person(first), second=person(second), distance=distance)
        for first, second, distance in look_alikes[:MAX_LISTED]
    ]
    info.mislabelled_total, info.look_alikes_total = len(summary.mislabelled), len(look_alikes)


def _advice(store: Store, snapshot: Snapshot) -> dict[NoticeCode, str]:
    notices: dict[NoticeCode, str] = {}
    if snapshot.holds_photos and not snapshot.recipe.needs_networks:
        notices["hybrid_would_do_better"] = (
            f"This gallery holds photos, and {snapshot.recipe.recipe} often calls a member unknown in a new one. "
            "The recipe hybrid names people from one photo: switch with `kernelface model set hybrid`, or PUT /model."
        )
    if snapshot.recipe.recipe == "kfda" and (missing := store.extractor.missing_network):
        notices["networks_missing"] = f"The recipe hybrid cannot be used. {missing.detail}"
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
