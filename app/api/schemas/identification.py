"""The answers to a probe."""

from typing import Any

from pydantic import BaseModel, Field

from ...descriptors.kinds import Source
from ...errors import Code
from ...recognition.recogniser import MAX_FACES, Scene
from ...service.roster import Roster

_THRESHOLD = "The largest distance that gets a name. It is 0 for an image that resembles no face of the gallery."


class Box(BaseModel):
    """Whole pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int


class Candidate(BaseModel):
    identity: str = Field(examples=["s1"])
    identity_id: str
    distance: float = Field(examples=[0.31])
    image_id: str = Field(description="This person's closest image.")


class FaceAnswer(BaseModel):
    identity: str | None = Field(description="The nearest person's name, or null for a stranger.", examples=["s1"])
    identity_id: str | None
    distance: float = Field(description="To the nearest neighbour in the model's space.", examples=[0.31])
    threshold: float = Field(description=_THRESHOLD, examples=[0.72])
    candidates: list[Candidate] = Field(description="The nearest distinct people, whether or not one is named.")
    box: Box | None = Field(description="Where the face is. Null for a crop.")
    score: float | None = Field(description="The detector's, from 0 to 1. Null for a crop that was not searched.")
    quality: float | None = Field(
        description="From 0 to 1. Under 0.5 the face is dark, turned or covered: ask for another picture. Null "
        "unless the recipe uses SFace."
    )


class Identification(FaceAnswer):
    """The answer for the largest face."""

    faces: list[FaceAnswer] = Field(description=f"Up to {MAX_FACES} faces, largest first.")
    faces_omitted: int = Field(description="How many more were found.")
    modalities: list[Source] = Field(description="What the answer rests on.")
    model_revision: int = Field(examples=[7])


class BatchError(BaseModel):
    code: Code
    detail: str


class BatchItem(BaseModel):
    filename: str
    result: Identification | None
    error: BatchError | None


class BatchIdentification(BaseModel):
    items: list[BatchItem] = Field(description="One for each image, in the order sent.")
    model_revision: int


class Verification(BaseModel):
    match: bool
    distance: float = Field(description="To the claimed person's nearest image.", examples=[0.31])
    threshold: float = Field(description=_THRESHOLD, examples=[0.72])
    box: Box | None
    modalities: list[Source]
    model_revision: int


def identification(roster: Roster, revision: int, scene: Scene, reject_unknown: bool) -> dict[str, Any]:
    """An `Identification` as plain data: building and validating the models would cost more than the match."""
    faces = []
    for box, score, quality, _, match in scene.sightings:
        candidates = [
            {
                "identity": roster.names[label],
                "identity_id": roster.identity_ids[label],
                "distance": distance,
                "image_id": roster.image_ids[row],
            }
            for label, row, distance in match.candidates
        ]
        nearest, named = candidates[0], match.accepted or not reject_unknown
        faces.append(
            {
                "identity": nearest["identity"] if named else None,
                "identity_id": nearest["identity_id"] if named else None,
                "distance": nearest["distance"],
                "threshold": match.threshold,
                "candidates": candidates,
                "box": box._asdict() if box else None,
                "score": score,
                "quality": quality,
            }
        )
    return faces[0] | {
        "faces": faces,
        "faces_omitted": scene.omitted,
        "modalities": scene.sightings[0].view,
        "model_revision": revision,
    }
