"""A gallery's settings. The API and the export both use this record, so they accept the same values."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_KEEP_DAYS = 3_650
# A client that follows a face reports it every 5 seconds, and one lost report must not end the stay.
MIN_INTERVAL_SECONDS = 10
MAX_INTERVAL_SECONDS = 24 * 3_600

PhotoCheckMode = Literal["off", "mark", "refuse"]
_OFF: PhotoCheckMode = "off"
KeepDays = Annotated[int, Field(ge=1, le=MAX_KEEP_DAYS)]


class GallerySettings(BaseModel):
    """Each field is a column of the gallery's row."""

    model_config = ConfigDict(strict=True)

    # The defaults are factories to keep them out of OpenAPI. A generated client would send them with every PATCH.
    time_zone: str = Field(
        default_factory=lambda: "UTC",
        max_length=64,
        description="An IANA name. The gallery's days begin and end in it, and its spreadsheets show its time.",
        examples=["America/New_York"],
    )
    checkin_interval_seconds: int = Field(
        default_factory=lambda: 60,
        ge=MIN_INTERVAL_SECONDS,
        le=MAX_INTERVAL_SECONDS,
        description="The least time between two check-ins of one person. A longer stay is still one check-in.",
        examples=[3_600],
    )
    compreface_checkins: bool = Field(
        default_factory=lambda: False, description="Check in the people whom CompreFace's `recognize` route names."
    )
    photo_check: PhotoCheckMode = Field(
        default_factory=lambda: _OFF,
        description="What becomes of a visit or check-in that looks like a picture held up to the camera. It is a "
        "deterrent, and no security control. Turning it on downloads its networks if they are lacking.",
    )
    photo_check_threshold: float = Field(
        default_factory=lambda: 0.5,
        gt=0,
        lt=1,
        description="The least score that passes as live, at first 0.5. Cameras differ.",
        examples=[0.5],
    )
