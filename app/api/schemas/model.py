"""A gallery's model: what is answering, how well, and what its owner should look at."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import BaseModel, Discriminator, Field, Tag

from ...features.kinds import Source
from ...matching.recipes.catalogue import RECIPES
from ...matching.recipes.recipe import GallerySettings
from ...matching.review.summary import ModelSummary, Need, Reason, inspect
from ...matching.samples import FACE
from ...service.checkins.strain import Strain
from ...service.models import ModelReport, NoticeCode
from .people import IdentityRef, ref_fields

MOST_LISTED = 50


def _recipe_name(body: Any) -> str:
    if not isinstance(body, dict) or body.keys() <= GallerySettings.model_fields.keys():
        return "settings"
    return str(body.get("recipe"))


_BODIES = RECIPES | {"settings": GallerySettings}
if TYPE_CHECKING:
    ModelChange = GallerySettings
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


PhotoReason = Literal[Reason, Strain, "no_picture"]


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
        found = inspect(face)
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
