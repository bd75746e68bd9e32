"""What the photo check says of a face, and of a gallery's visits."""

from typing import Self

from pydantic import BaseModel, Field

from ...faces.photo_check import Reason, Result
from ...matching.decision import Decision
from ...storage.photo_checks import KEPT


class PhotoCheckJson(BaseModel):
    result: Result = Field(description="`refused` gets no name. `marked` and `not_judged` go through.")
    reason: Reason | None = Field(description="Null if it passed. All but `looks_like_picture` mean it cannot judge.")
    score: float | None = Field(
        description="From 0 for a picture to 1 for a live face. Null if it was not judged, and for an identify key."
    )

    @classmethod
    def of(cls, decision: Decision | None, *, sees_everyone: bool) -> Self | None:
        """The score would guide a search for a way of holding a picture that passes."""
        if decision is None or (verdict := decision.photo_check) is None:
            return None
        return cls(result=verdict.result, reason=verdict.reason, score=verdict.score if sees_everyone else None)


class PhotoCheckStatusJson(BaseModel):
    problem: str | None = Field(description="Why this server cannot run the check, or null.")
    visits: int = Field(description=f"The latest {KEPT} at most that asked to check in, since the threshold was set.")
    marked: int = Field(description="Those that looked like a picture, whether marked or refused.")
    not_judged: dict[str, int] = Field(description="Those that it could not judge, by reason.", examples=[{"grey": 3}])
