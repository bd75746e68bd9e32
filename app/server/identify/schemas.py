"""The response bodies for identifying, verifying and comparing faces, and for a camera's frames."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, Self, cast

from pydantic import BaseModel, Field

from ...errors import Code
from ...imaging.face import MAX_FACES, Face
from ...recognition.descriptors import Modality
from ...recognition.spaces import Decision
from ...store.roster import Roster
from ...store.snapshot import Snapshot
from ...tracking.tracker import VisitDecision
from ..checkins.schemas import CheckinOutcome, PhotoCheck
from ..http.problems import Box
from ..people.schemas import LAPSED, VALID_UNTIL, membership_fields

_THRESHOLD = "The largest distance that gets a name. It is 0 for an image that resembles no face of the gallery."

_Status = Literal["named", "unknown", "refused", "undecided"]
_IgnoredReason = Literal["distant", "still"]


class Candidate(BaseModel):
    identity: str = Field(examples=["s1"])
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    distance: float = Field(examples=[0.31])
    similarity: float = Field(description="From 0 to 1 under any recipe or network, and 0.5 at the threshold.")
    image_id: str = Field(description="This person's closest image.")


class FaceAnswer(BaseModel):
    identity: str | None = Field(description="The nearest person's name, or null for a stranger.", examples=["s1"])
    identity_id: str | None
    external_id: str | None = Field(examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description=f"{LAPSED} False for a stranger.")
    distance: float | None = Field(
        description="To the nearest neighbour in the model's space. An identify key gets null for a stranger.",
        examples=[0.31],
    )
    threshold: float = Field(description=_THRESHOLD, examples=[0.72])
    candidates: list[Candidate] = Field(
        description="The nearest distinct people, even for a stranger. An identify key gets only the person named."
    )
    box: Box | None = Field(description="Where the face is. Null for a crop.")
    score: float | None = Field(description="The detector's score, from 0 to 1. Null for a crop that was not searched.")
    quality: float | None = Field(
        description="How well the picture shows the face, from 0 to 1. Under 0.5 it is dark, blurred or turned away: "
        "ask for another picture. Null unless the recipe's network measures quality, as SFace does."
    )
    photo_check: PhotoCheck | None = Field(description="With `checkin=true`, in a gallery that has the check on.")


class Identification(FaceAnswer):
    """The answer for the subject: the face that is largest and most central."""

    faces: list[FaceAnswer] = Field(description=f"Up to {MAX_FACES} faces, the subject first.")
    faces_omitted: int = Field(description="How many more were found.")
    modalities: list[Modality] = Field(description="Which of face and ear were matched.")
    model_revision: int = Field(examples=[7])
    checkin: CheckinOutcome | None = Field(None, description="With `checkin=true`: the outcome of the check-in.")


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
    """Without a match, an identify key gets null for `distance` and `threshold`."""

    match: bool
    valid_until: datetime | None = Field(description=f"{VALID_UNTIL} Null without a match.")
    lapsed: bool = Field(description=f"They match, and {LAPSED.lower()}")
    distance: float | None = Field(description="To the claimed person's nearest image.", examples=[0.31])
    threshold: float | None = Field(description=_THRESHOLD, examples=[0.72])
    box: Box | None
    modalities: list[Modality]
    model_revision: int


class Comparison(BaseModel):
    match: bool
    distance: float = Field(examples=[0.31])
    threshold: float = Field(description="The largest distance that matches. It is 0 for a blank.", examples=[0.72])
    false_match_rate: float = Field(description="The rate for which the threshold was set.", examples=[0.01])
    first_box: Box | None = Field(description="The face that was compared. Null for a crop.")
    second_box: Box | None


def box_of(face: Face | None) -> Box | None:
    return Box(**face.box._asdict()) if face and face.box else None


def identification(
    snapshot: Snapshot, decisions: Sequence[Decision], omitted: int, *, reject_unknown: bool, sees_everyone: bool
) -> Identification:
    faces = [_face(snapshot.roster, decision, reject_unknown, sees_everyone) for decision in decisions]
    return Identification(
        **vars(faces[0]),
        faces=faces,
        faces_omitted=omitted,
        modalities=list(decisions[0].modalities),
        model_revision=snapshot.gallery.revision,
        checkin=None,
    )


def _face(roster: Roster, decision: Decision, reject_unknown: bool, sees_everyone: bool) -> FaceAnswer:
    """An identify key gets no distance for a stranger, which would help an impostor to find a picture that passes."""
    face = decision.face
    shown = decision.candidates if sees_everyone else decision.candidates[: 1 if decision.accepted else 0]
    candidates = [
        Candidate(
            identity=roster.person(candidate.label).name,
            identity_id=roster.identity_ids[candidate.label],
            external_id=roster.person(candidate.label).external_id,
            distance=candidate.distance,
            similarity=decision.similarity(candidate),
            image_id=roster.image_ids[candidate.row],
        )
        for candidate in shown
    ]
    nearest = candidates[0] if candidates else None
    named = nearest if decision.accepted or not reject_unknown else None
    return FaceAnswer(
        identity=named.identity if named else None,
        identity_id=named.identity_id if named else None,
        external_id=named.external_id if named else None,
        **membership_fields(roster, shown[0].label if named else None),
        distance=nearest.distance if nearest else None,
        threshold=decision.public_threshold,
        candidates=candidates,
        box=box_of(face),
        score=face.score if face else None,
        quality=face.quality if face else None,
        photo_check=PhotoCheck.of(decision, sees_everyone=sees_everyone),
    )


class Visit(BaseModel):
    """One person's time in front of the camera."""

    id: str = Field(description="The same in every answer, for as long as the face is followed.")
    status: _Status = Field(
        description="`undecided` asks for more frames. `unknown` may yet become `named`. For `refused`, see "
        "`photo_check`."
    )
    identity: str | None = Field(description="Null unless the visit is `named`.", examples=["s1"])
    identity_id: str | None
    external_id: str | None = Field(examples=["1011"])
    valid_until: datetime | None = Field(description=VALID_UNTIL)
    lapsed: bool = Field(description="Whether the named person's `valid_until` has passed.")
    distance: float | None = Field(
        description="From the pooled template to the nearest person. An identify key gets null for a stranger.",
        examples=[0.31],
    )
    threshold: float | None = Field(
        description="The largest distance that gets a name. Like `distance`, it is null until the face has moved.",
        examples=[0.72],
    )
    quality: float | None = Field(description="From 0 to 1. Under 0.5 the face is dark or turned away.")
    box: Box = Field(description="Where the face was last seen.")
    frames: int = Field(description="How many frames are pooled in the template.", examples=[5])
    first_seen: float = Field(description="In seconds, on the clock of `times`.")
    last_seen: float
    in_view: bool = Field(description="Whether the last frame shows the face.")
    photo_check: PhotoCheck | None = Field(description="Null while the photo check is off or needs more frames.")
    checkin: CheckinOutcome | None = Field(description="With `checkin=true`, for a visit that these frames show.")


class IgnoredFace(BaseModel):
    reason: _IgnoredReason = Field(
        description="The face is too small, like a passer-by's, or does not move, like a picture."
    )
    box: Box


class FramesIdentification(BaseModel):
    visits: list[Visit] = Field(description="The subject first: whoever is largest and most central, for longest.")
    ignored: list[IgnoredFace] = Field(description="The last frame's other faces.")
    state: str | None = Field(description="With `follow=true`: send it with the next frames.")
    model_revision: int = Field(examples=[7])

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        visits: Sequence[VisitDecision],
        checkins: Mapping[str, CheckinOutcome],
        state: str | None,
        *,
        sees_everyone: bool,
    ) -> Self:
        """`checkins` has the visits' ids as its keys."""
        return cls(
            visits=[
                _visit(snapshot.roster, visit, checkins.get(visit.id), sees_everyone=sees_everyone)
                for visit in visits
                if not visit.is_ignored
            ],
            ignored=[
                IgnoredFace(reason=cast(_IgnoredReason, visit.status), box=Box(**visit.box._asdict()))
                for visit in visits
                if visit.is_ignored and visit.in_view
            ],
            state=state,
            model_revision=snapshot.gallery.revision,
        )


def _visit(roster: Roster, visit: VisitDecision, checkin: CheckinOutcome | None, *, sees_everyone: bool) -> Visit:
    decision = visit.decision
    nearest = (
        decision.candidates[0] if decision and decision.candidates and (decision.accepted or sees_everyone) else None
    )
    label = nearest.label if nearest and visit.status == "named" else None
    person = None if label is None else roster.person(label)
    return Visit(
        id=visit.id,
        status=cast(_Status, visit.status),
        identity=person.name if person else None,
        identity_id=None if label is None else roster.identity_ids[label],
        external_id=person.external_id if person else None,
        **membership_fields(roster, label),
        distance=nearest.distance if nearest else None,
        threshold=decision.public_threshold if decision else None,
        quality=decision.face.quality if decision and decision.face else None,
        box=Box(**visit.box._asdict()),
        frames=visit.frames,
        first_seen=visit.first_seen,
        last_seen=visit.last_seen,
        in_view=visit.in_view,
        photo_check=PhotoCheck.of(decision, sees_everyone=sees_everyone),
        checkin=checkin,
    )
