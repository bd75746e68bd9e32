"""The request and response bodies for galleries, their models, their keys and the audit trail."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from ...gallery import export
from ...gallery.names import DEFAULT_GALLERY, GALLERY_PATTERN
from ...recognition.descriptors import Modality
from ...recognition.model import RECIPES
from ...recognition.recipes import SharedParameters
from ...recognition.review import HeldOutEstimate, Reason, TuneTrial
from ...store.rows import KeyRole
from ..checkins.log import WeakMatchReason
from ..checkins.schemas import PhotoCheckStatus, WebhookStatus
from ..people.schemas import IdentityRef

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

PhotoReason = Literal[Reason, WeakMatchReason, "no_picture"]

MAX_LISTED = 50  # items in each list of a model's report

_ROLE = (
    "`identify` may only identify and verify. `manage` may do everything in the gallery but manage keys. "
    "`checkins` may only read the gallery's check-in log, and `metrics` only the whole server's /metrics."
)


class GalleryUpdate(export.GallerySettings):
    """A gallery's settings. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    keep_checkins_days: export.KeepDays | None = Field(
        None,
        description="Turns the check-in log on, and erases older rows. Null turns it off, and erases them all.",
        examples=[90],
    )


class GalleryItem(export.GallerySettings):
    """A gallery's size, settings and status."""

    model_config = ConfigDict(
        strict=False, json_schema_extra=lambda schema: schema.update(required=list(schema["properties"]))
    )

    id: str = Field(description="A gallery that is deleted and made again under the same name gets a new id.")
    name: str = Field(examples=["default"])
    recipe: str = Field(examples=["kfda"])
    revision: int
    version: str = Field(description="New with every change of its people, pictures or settings. See `if_version`.")
    identity_count: int
    image_count: int
    keep_checkins_days: int | None = Field(description="Null while the check-in log is off.")
    photo_check_status: PhotoCheckStatus | None = Field(description="Null while the check is off.")
    webhook: WebhookStatus | None
    erasure_held_until: datetime | None = Field(
        description="Null unless the server's clock has jumped forward, and people or check-ins that seem due for "
        "erasure are kept until this time in case the clock is wrong."
    )


class GalleryList(BaseModel):
    items: list[GalleryItem]


class AuditEvent(BaseModel):
    id: int
    at: datetime
    gallery: str
    action: str = Field(examples=["delete_identity"])
    request_id: str | None = Field(description="Null for a command that ran on the store itself.")
    subjects: dict[str, Any] = Field(description="The ids concerned, or the new recipe. Never a name or a face.")


class AuditPage(BaseModel):
    items: list[AuditEvent]
    next_cursor: str | None


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gallery: str = Field(DEFAULT_GALLERY, pattern=GALLERY_PATTERN, description="Created if it is new.")
    role: KeyRole = Field(description=_ROLE)
    label: str = Field(
        "", max_length=100, pattern=r"^[^\x00-\x1f]*$", description="To tell keys apart.", examples=["front desk"]
    )


class KeyItem(BaseModel):
    id: str = Field(description="The id by which to revoke the key. It is no secret.")
    gallery: str
    role: KeyRole = Field(description=_ROLE)
    label: str
    created_at: datetime


class NewKey(KeyItem):
    key: str = Field(description="Send it in X-API-Key. Only its hash is stored, so it is never shown again.")


class KeyList(BaseModel):
    items: list[KeyItem]


class OwnKey(BaseModel):
    role: Literal[KeyRole, "main"]
    gallery: str | None = Field(description="The only gallery that the key opens, or null if it opens them all.")
    found: str | None = Field(None, description="With `find`: the gallery of that name, if the key opens one.")


class GallerySettings(SharedParameters):
    """The model's parameters that outlive a change of recipe. Each keeps its value until a request names it."""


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
    looks_like: IdentityRef | None = Field(description="Whom it shows. Null if that is nobody enrolled.")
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
    refit: Refit | None = Field(description="While the worker that answers this is changing the gallery's recipe.")
    mode: Literal["exact", "bounded"] | None = None
    answering: str | None = Field(
        None, description="The method in use. It differs from the recipe's in a tiny gallery."
    )
    dimension: int | None = None
    threshold: float | None = None
    threshold_basis: str | None = Field(None, description="What the threshold rests on.")
    fit_seconds: float | None = None
    held_out: HeldOutEstimate | None = None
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
    trials: list[TuneTrial] = Field(description="The best first.")
    held_out_images: int
    improved: bool = Field(description="Whether the best trial beats the current parameters by more than noise.")
    applied: bool
    model_revision: int
