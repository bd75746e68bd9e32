"""Identify, verify and compare the faces in pictures. Probes are matched in memory and never stored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from math import nan
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...imaging.codec import run_by_size
from ...imaging.face import MAX_FACES, Face
from ...imaging.formats import MAX_IMAGE_BYTES
from ...imaging.photo_check import PhotoCheck, PhotoChecker
from ...recognition.descriptors import Modality, Template
from ...recognition.model import default_recipe
from ...recognition.pipeline import Extractor, Pipeline, decide
from ...recognition.pipeline import compare as compare_templates
from ...recognition.spaces import Decision, Refusal
from ...store.roster import Roster
from ...store.snapshot import Snapshot
from ...store.store import Store
from ...times import has_passed
from ..checkins.doors import door_name
from ..checkins.photo_check import photo_check_of
from ..checkins.recording import CheckinOutcome, Sighting, check_in
from ..http.forms import WHO_CODES, FileField, Form, FormData, Part, TextField
from ..http.parameters import Cropped, Gallery
from ..http.problems import IMAGE_CODES, MODEL_CODES, Box
from ..http.roles import Caller, Role
from ..http.routing import MIB, Router
from ..http.workers import Backend, Queue, WorkBudget, work_budget
from ..people.identities import LAPSED, VALID_UNTIL

router = Router(tags=["identification"], role=Role.IDENTIFY)

DoorName = Annotated[
    str | None,
    Query(description="The door's name, if the key has no label or there is no key.", examples=["south site"]),
]
_TopK = Annotated[int, Query(ge=1, le=100, description="How many of the nearest people to list.")]
_RejectUnknown = Annotated[bool, Query(description="False names the nearest person, however far.")]
_FalseMatchRate = Annotated[
    float, Query(ge=1e-4, le=0.1, description="The highest allowed share of impostor pairs that match.")
]
_DEFAULT_FALSE_MATCH_RATE = 0.01  # the same as a gallery's
_THRESHOLD = "The largest distance that gets a name. It is 0 for an image that resembles no face of the gallery."
_CODES = (Code.EMPTY_GALLERY, Code.EARS_NOT_ENABLED, *IMAGE_CODES, *MODEL_CODES)
_ONE_PICTURE_BYTES = MAX_IMAGE_BYTES + MIB
_IMAGE = FileField("A photo, or a 92x112 face crop. Required, unless there is an `ear`.", required=False)
_EAR = FileField("In a face + ear gallery: an ear crop of any size.", required=False)
_IDENTIFY = Form("Identify", takes_json=True, bare="image", image=_IMAGE, ear=_EAR)
_VERIFY = Form(
    "Verify",
    takes_json=True,
    identity=TextField("The claimed person's name. Send this, `external_id` or `identity_id`."),
    external_id=TextField("Your own id for the claimed person."),
    identity_id=TextField("kernelface's id for the claimed person."),
    image=_IMAGE,
    ear=_EAR,
)
_BATCH = Form("Batch", images=FileField("Photos or face crops.", repeated=True))
_PAIR = Form(
    "Compare",
    takes_json=True,
    first=FileField("A photo, or a 92x112 face crop."),
    second=FileField("The picture to compare with the first."),
)


class Candidate(BaseModel):
    identity: str = Field(examples=["s1"])
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    distance: float = Field(examples=[0.31])
    similarity: float = Field(description="From 0 to 1 under any recipe or network, and 0.5 at the threshold.")
    image_id: str = Field(description="This person's nearest image.")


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
    faces_omitted: int = Field(description="How many more faces were found.")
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
    lapsed: bool = Field(description=f"{LAPSED} False without a match.")
    distance: float | None = Field(description="To the claimed person's nearest image.", examples=[0.31])
    threshold: float | None = Field(description=_THRESHOLD, examples=[0.72])
    box: Box | None
    modalities: list[Modality]
    model_revision: int


class Comparison(BaseModel):
    match: bool
    distance: float = Field(examples=[0.31])
    threshold: float = Field(description="The largest distance that matches, or 0 for a blank image.", examples=[0.72])
    false_match_rate: float = Field(description="The rate for which the threshold was set.", examples=[0.01])
    first_box: Box | None = Field(description="The face that was compared. Null for a crop.")
    second_box: Box | None


@router.post("/identify", max_body=_ONE_PICTURE_BYTES, form=_IDENTIFY, errors=[*_CODES, Code.PHOTO_CHECK_UNAVAILABLE])
async def identify(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: _TopK = 3,
    reject_unknown: _RejectUnknown = True,
    cropped: Cropped = False,
    checkin: Annotated[bool, Query(description="Record the picture's subject, if the gallery's log is on.")] = False,
    door: DoorName = None,
) -> Identification:
    """Name the nearest enrolled person, or answer null for a stranger. The probe is not stored."""
    backend = Backend.of(request)
    _check_reject_unknown(request, reject_unknown)
    async with _IDENTIFY.read(request) as form:
        image, ear = _probe_files(form)

    def identify_faces(store: Store, gallery: str) -> tuple[Snapshot, list[Decision], int]:
        snapshot = _ready_snapshot(store, gallery)
        check = photo_check_of(store, snapshot.gallery) if checkin else None
        probes, omitted = snapshot.pipeline.probes(image, ear, cropped=cropped, check=check)
        return snapshot, identify_probes(snapshot, probes, top_k, check), omitted

    snapshot, decisions, omitted = await backend.read_model(identify_faces, gallery)
    answer = _identification(request, snapshot, decisions, omitted, reject_unknown=reject_unknown)
    if checkin:
        sighting = Sighting.of(snapshot, decisions[0], door_name(Caller.of(request), door))
        answer.checkin = await check_in(request, sighting)
    return answer


def identify_probes(
    snapshot: Snapshot, probes: Sequence[Template], top_k: int, check: PhotoChecker | None = None
) -> list[Decision]:
    """Match probes with everyone who has a picture and has not expired. With nobody left, all are strangers."""
    if not snapshot.has_candidates:
        return [Decision([], nan, Refusal.NOBODY_ENROLLED, probe.face) for probe in probes]
    decisions = decide(snapshot.model, probes, top_k=top_k, hidden=snapshot.roster.expired())
    return [decision.with_photo_check(check) for decision in decisions]


@router.post(
    "/identify/batch",
    response_model=BatchIdentification,
    queue=Queue.BATCH,
    max_body=256 * MIB,
    form=_BATCH,
    errors=[Code.EMPTY_GALLERY, Code.TOO_MANY_FILES, *MODEL_CODES],
)
async def identify_batch(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    top_k: _TopK = 3,
    reject_unknown: _RejectUnknown = True,
    cropped: Cropped = False,
) -> Response:
    """Identify many images against one revision of the model, on every core.

    A bad file gets an error, and the others are still identified. After 2,000 faces or 60 s of CPU time, each
    remaining file gets `too_much_work`.
    """
    backend = Backend.of(request)
    _check_reject_unknown(request, reject_unknown)

    def identify_group(parts: list[Part]) -> bytes:
        """Return the items as JSON, which needs a tenth of the objects' memory and is built off the event loop."""
        answer = partial(_identification, request, snapshot, reject_unknown=reject_unknown)
        return b",".join(map(to_json, _batch_items(snapshot, parts, budget, answer, cropped=cropped, top_k=top_k)))

    async with _BATCH.read(request) as form, work_budget(request) as budget:
        snapshot = await backend.read_model(_ready_snapshot, gallery)
        items = b",".join(await backend.spread(identify_group, form["images"]))
    return Response(
        b'{"items":[%s],"model_revision":%d}' % (items, snapshot.gallery.revision), media_type="application/json"
    )


def _batch_items(
    snapshot: Snapshot,
    parts: Sequence[Part],
    budget: WorkBudget,
    answer: Callable[[list[Decision], int], Identification],
    *,
    cropped: bool,
    top_k: int,
) -> list[BatchItem]:
    """Identify several pictures in one matrix product. `answer` takes a picture's decisions and omitted faces."""
    items = [BatchItem(filename=part.filename, result=None, error=None) for part in parts]
    crops, probes, omitted = dict[int, Face](), dict[int, list[Template]](), dict[int, int]()  # by the item's index

    def detect(index: int, image: bytes) -> None:
        """Extract a photo's faces at once, to free its pixels. Crops are extracted together, which is twice as fast."""
        with budget.picture():
            found = snapshot.pipeline.detect(image, cropped=cropped)
            faces, omitted[index] = found[:MAX_FACES], len(found[MAX_FACES:])
            budget.count_faces(len(faces))
            if faces[0].source is None:
                crops[index] = faces[0]
            else:
                probes[index] = snapshot.pipeline.extract(faces)

    for index, part in enumerate(parts):
        try:
            image = part.read()
            run_by_size(image, partial(detect, index, image))
        except KernelfaceError as error:
            items[index].error = BatchError(code=error.code, detail=error.detail)
    if crops:
        templates = snapshot.pipeline.extract(list(crops.values()))
        probes |= {index: [template] for index, template in zip(crops, templates, strict=True)}
    decisions = iter(identify_probes(snapshot, list(chain.from_iterable(probes.values())), top_k))
    for index, own in probes.items():
        items[index].result = answer(list(islice(decisions, len(own))), omitted[index])
    return items


def _check_reject_unknown(request: Request, reject_unknown: bool) -> None:
    if not reject_unknown and not Caller.of(request).sees_everyone:
        raise KernelfaceError(
            Code.KEY_NOT_ALLOWED, "An identify key learns only who was recognised. Leave out `reject_unknown=false`."
        )


def _probe_files(form: FormData) -> tuple[bytes | None, bytes | None]:
    image, ear = form.file("image"), form.file("ear")
    if image is None and ear is None:
        raise KernelfaceError(Code.INVALID_REQUEST, "Send the face in the field `image`.")
    return image, ear


def _ready_snapshot(store: Store, gallery: str) -> Snapshot:
    """Return the gallery's snapshot, or raise if it lacks a model or its networks."""
    snapshot = store.fitted(gallery)
    snapshot.require_model()
    snapshot.pipeline.require_networks()
    return snapshot


def disclosed(decision: Decision, caller: Caller) -> Decision:
    """Remove from a decision what an identify key may not learn.

    Other candidates would reveal who is enrolled. A stranger's distance, or the photo check's score, would help an
    impostor to find a picture that passes.
    """
    if caller.sees_everyone:
        return decision
    photo_check = decision.photo_check and decision.photo_check.model_copy(update={"score": None})
    return replace(decision, candidates=decision.candidates[:1] if decision.accepted else [], photo_check=photo_check)


def _identification(
    request: Request, snapshot: Snapshot, decisions: Sequence[Decision], omitted: int, *, reject_unknown: bool
) -> Identification:
    """Count a picture in the metrics, and build its answer."""
    Backend.of(request).metrics.count_identification(decisions[0])
    caller = Caller.of(request)
    faces = [_face_answer(snapshot.roster, disclosed(decision, caller), reject_unknown) for decision in decisions]
    return Identification(
        **vars(faces[0]),
        faces=faces,
        faces_omitted=omitted,
        modalities=decisions[0].modalities,
        model_revision=snapshot.gallery.revision,
    )


def _face_answer(roster: Roster, decision: Decision, reject_unknown: bool) -> FaceAnswer:
    candidates = [
        Candidate(
            identity=roster.person(candidate.label).name,
            identity_id=roster.identity_ids[candidate.label],
            external_id=roster.person(candidate.label).external_id,
            distance=candidate.distance,
            similarity=decision.similarity(candidate),
            image_id=roster.image_ids[candidate.row],
        )
        for candidate in decision.candidates
    ]
    is_named = decision.accepted if reject_unknown else bool(candidates)
    return FaceAnswer(
        **person_fields(roster, decision.candidates[0].label if is_named else None),
        distance=candidates[0].distance if candidates else None,
        threshold=decision.public_threshold,
        candidates=candidates,
        box=decision.face.box,
        score=decision.face.score,
        quality=decision.face.quality,
        photo_check=decision.photo_check,
    )


def person_fields(roster: Roster, label: int | None) -> dict[str, Any]:
    """Return the fields of an answer that say who was named. `label` is None for a stranger."""
    if label is None:
        return {"identity": None, "identity_id": None, "external_id": None, "valid_until": None, "lapsed": False}
    person = roster.person(label)
    return {
        "identity": person.name,
        "identity_id": roster.identity_ids[label],
        "external_id": person.external_id,
        "valid_until": person.valid_until,
        "lapsed": has_passed(person.valid_until),
    }


@router.post("/verify", max_body=_ONE_PICTURE_BYTES, form=_VERIFY, errors=[*WHO_CODES, Code.NO_PICTURE, *_CODES])
async def verify(request: Request, gallery: Gallery = DEFAULT_GALLERY, cropped: Cropped = False) -> Verification:
    """Say whether the picture's subject is the claimed person.

    An identify key is never told whether that person exists: an absent one is a mismatch.
    """
    caller = Caller.of(request)
    async with _VERIFY.read(request) as form:
        who, (image, ear) = form.person(), _probe_files(form)

    def verify_subject(store: Store, gallery: str) -> Verification:
        """Match only the picture's subject, so that a face in the background cannot confirm the claim."""
        snapshot = _ready_snapshot(store, gallery)
        try:
            if (label := snapshot.roster.find(who)) >= snapshot.roster.pictured:
                raise KernelfaceError(Code.NO_PICTURE, "This person has no picture to compare with. Enrol one.")
        except KernelfaceError:
            if caller.sees_everyone:
                raise
            label = None
        probe = snapshot.pipeline.probe(image, ear, cropped=cropped)
        (decision,) = verify_probes(snapshot, [probe], label, caller)
        valid_until = snapshot.roster.person(decision.candidates[0].label).valid_until if decision.accepted else None
        return Verification(
            match=decision.accepted,
            valid_until=valid_until,
            lapsed=has_passed(valid_until),
            distance=decision.candidates[0].distance if decision.candidates else None,
            threshold=decision.public_threshold if decision.candidates else None,
            box=decision.face.box,
            modalities=decision.modalities,
            model_revision=snapshot.gallery.revision,
        )

    return await Backend.of(request).read_model(verify_subject, gallery)


def verify_probes(snapshot: Snapshot, probes: Sequence[Template], label: int | None, caller: Caller) -> list[Decision]:
    """Match probes with one person.

    For an identify key, a mismatch, an absent person (`label` None) and a person with no ear all look the same.
    """
    mismatches = [Decision([], nan, face=probe.face, modalities=probe.modalities) for probe in probes]
    try:
        # Match even for an absent person, so that the response time does not reveal the absence.
        decisions = decide(snapshot.model, probes, only=label or 0)
    except KernelfaceError as error:
        if error.code is Code.EMPTY_GALLERY and not caller.sees_everyone:  # the person has no ear enrolled
            return mismatches
        raise
    return [
        decision if label is not None and (decision.accepted or caller.sees_everyone) else mismatch
        for decision, mismatch in zip(decisions, mismatches, strict=True)
    ]


@router.post(
    "/compare",
    max_body=2 * MAX_IMAGE_BYTES + MIB,
    form=_PAIR,
    errors=[*IMAGE_CODES, Code.WEIGHTS_MISSING, Code.WEIGHTS_INVALID, Code.NETWORK_UNCALIBRATED],
)
def compare(
    store: Store,
    form: FormData,
    false_match_rate: _FalseMatchRate = _DEFAULT_FALSE_MATCH_RATE,
    cropped: Cropped = False,
) -> Comparison:
    """Compare the subject of each picture. No gallery is read, and nothing is stored."""
    pipeline, subjects = comparison_pipeline(store.extractor, false_match_rate), {}
    for name in ("first", "second"):
        try:
            subjects[name] = pipeline.probe(form.file(name), cropped=cropped)
        except KernelfaceError as error:
            raise KernelfaceError(error.code, f"The {name} picture: {error.detail}") from error
    (decision,) = compare_templates(pipeline, subjects["first"], [subjects["second"]])
    return Comparison(
        match=decision.accepted,
        distance=decision.candidates[0].distance,
        threshold=decision.public_threshold,
        false_match_rate=false_match_rate,
        first_box=subjects["first"].face.box,
        second_box=subjects["second"].face.box,
    )


def comparison_pipeline(extractor: Extractor, false_match_rate: float = _DEFAULT_FALSE_MATCH_RATE) -> Pipeline:
    """Return the pipeline of a new gallery's default recipe, at this false match rate."""
    recipe = default_recipe(has_networks=extractor.has_networks)
    return Pipeline.of(extractor, recipe.model_copy(update={"false_accept_rate": false_match_rate}))
