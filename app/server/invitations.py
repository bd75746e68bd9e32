"""Make invitations, and receive a member's answer: a picture with their consent, or a refusal.

An invitation is a gallery key that belongs to one person. Its holder is not staff, so no answer or error here may
mention another member or the state of the server. Every write checks the key again under the gallery's lock, and an
answer deletes the key in the same transaction, so only one of several simultaneous answers is stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import segno
from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select

from ..errors import Code, KernelfaceError
from ..gallery import enrolment
from ..gallery.enrolment import EnrolmentPlan, SkippedImage, Upload
from ..gallery.export import DEFAULT_CONSENT_TEXT
from ..gallery.names import DEFAULT_GALLERY, PersonSelector
from ..recognition.descriptors import FACE, Template
from ..recognition.pipeline import decide
from ..spreadsheets import EXCEL, SHEET_SCHEMAS, csv_lines, excel_workbook
from ..store.rows import GalleryRow, IdentityRow, all_identities, has_declined, update_identity_row
from ..store.snapshot import Snapshot
from ..store.store import Change, Store
from ..store.tables import batches, gallery_keys, images, new_id, now, timestamp
from ..times import has_passed, local_time
from .http.forms import FileField, Form, Part, TextField
from .http.pages import get_console_file
from .http.parameters import Gallery, version_of
from .http.roles import Caller, Role, key_digest, new_invitation_key, unauthorised_error
from .http.routing import Router
from .http.workers import Backend
from .members.memory import refuses_in_list
from .people.enrolment import Enrolment, StoredGallery
from .people.records import erase_images, fetch_person, images_of
from .retention import erase_expired

router = Router(tags=["invitations"])

# Enough photos to find good lighting, and too few to find out which other faces belong to members.
MAX_ATTEMPTS = 10

# One message for another member's face and for a face unlike the member's own, so that the cause stays hidden.
_WRONG_FACE = "This photo cannot be accepted for you. Take a clear photo of your own face, or ask the staff."
_SERVER_FAULTS = (
    Code.GALLERY_FULL,
    Code.FIT_FAILED,
    Code.WEIGHTS_MISSING,
    Code.WEIGHTS_INVALID,
    Code.NETWORK_UNCALIBRATED,
    Code.EMBEDDING_MISMATCH,
)
_keys = gallery_keys.c

CONSENT = TextField("Only with an invitation's key, which sends `true` and one image, and names no person.", "boolean")
_ANSWER = Form(
    "Invitation",
    may_use_disk=True,
    takes_json=True,
    images=FileField("One photo.", repeated=True),
    consent=CONSENT,
    consent_version=TextField("The text that the page showed."),
)
_COLUMN_WIDTH = 30  # characters
_Days = Annotated[int, Query(ge=1, le=90, description="How many days the link works for.")]


class Invitation(BaseModel):
    url: str = Field(description="The member's page. The key is its fragment, which browsers never send to a server.")
    key: str = Field(description="Only its hash is stored, so it is never shown again.")
    expires_at: datetime
    qr_code: str = Field(description="The URL as a QR code, in SVG.")


class OwnInvitation(BaseModel):
    """What the invitation page shows."""

    name: str
    consent_text: str
    consent_version: str  # the page sends it back, and its consent is refused if the text has changed
    has_picture: bool
    attempts_left: int


async def _base_url(request: Request) -> str:
    return str(request.base_url)


_BaseUrl = Annotated[str, Depends(_base_url)]  # links use it if the gallery has no `invitation_url`


@router.post(
    "/identities/{identity_id}/invitation", status_code=201, errors=[Code.IDENTITY_NOT_FOUND, Code.CONSENT_DECLINED]
)
def create_invitation(
    store: Store, identity_id: str, base_url: _BaseUrl, gallery: Gallery = DEFAULT_GALLERY, days: _Days = 14
) -> Invitation:
    """Invite a person to enrol one photo and consent, or to decline. The link replaces any earlier link."""
    with store.changing(gallery) as change:
        change.before.roster.find(PersonSelector(identity_id=identity_id))  # raises if they are missing or expired
        _require_no_refusal_in_list(change, identity_id)
        (key,), expires_at = _issue_keys(change, [identity_id], days)
    url = _page_url(change.before.gallery, base_url, key)
    qr_code = segno.make_qr(url, error="m").svg_inline(light="white", omitsize=True)
    qr_code = qr_code.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)  # so that it works as a file too
    return Invitation(url=url, key=key, expires_at=datetime.fromisoformat(expires_at), qr_code=qr_code)


@router.delete("/identities/{identity_id}/invitation", status_code=204, errors=[Code.IDENTITY_NOT_FOUND])
def withdraw_invitation(store: Store, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """End this person's invitation, if they have one."""
    with store.changing(gallery) as change:
        change.before.roster.label_of(identity_id)  # raises unless the person is in this gallery
        if _delete_keys(change.connection, [identity_id]):
            change.audit("withdraw_invitation", identity_ids=[identity_id])
            change.apply()


@router.post(
    "/invitations",
    status_code=201,
    response_class=Response,
    responses={201: {"content": SHEET_SCHEMAS}},
    errors=[Code.GALLERY_NOT_FOUND],
)
def create_invitations(
    store: Store,
    base_url: _BaseUrl,
    gallery: Gallery = DEFAULT_GALLERY,
    days: _Days = 14,
    format: Literal["csv", "xlsx"] = "csv",
) -> Response:
    """Invite everyone who has no picture and has not declined, and return their links as a sheet for a mail merge.

    Their earlier links stop working. The `Invitation-Count` header has the number of people.
    """
    erase_expired(store, gallery)
    with store.changing(gallery) as change:
        change.before.require_existing()
        people, settings = _people_to_invite(change), change.before.gallery
        keys, expires_at = _issue_keys(change, [person.id for person in people], days)
    expiry = f"{local_time(expires_at, settings.time_zone):%Y-%m-%d %H:%M}"
    # A mail merge needs the email address, which a member list stores as metadata.
    fields = list(dict.fromkeys(field for person in people for field in person.metadata))
    headings = ["name", "external_id", "url", "link_expires"]
    headings += [f"metadata_{field}" if field in headings else _cell_text(field) for field in fields]
    rows = [
        [person.name, person.external_id or "", _page_url(settings, base_url, key), expiry]
        + [_cell_text(person.metadata.get(field)) for field in fields]
        for person, key in zip(people, keys, strict=True)
    ]
    if format == "csv":
        sheet = csv_lines([headings, *rows]).encode("utf-8-sig")  # Excel reads UTF-8 only after a byte order mark
    else:
        sheet = excel_workbook("Invitations", dict.fromkeys(headings, _COLUMN_WIDTH), rows)
    headers = {
        "Content-Disposition": f'attachment; filename="invitations.{format}"',
        "Invitation-Count": str(len(rows)),
    }
    return Response(sheet, 201, headers, "text/csv" if format == "csv" else EXCEL)


def _people_to_invite(change: Change) -> list[IdentityRow]:
    """List by name the current members who have no picture and have not refused."""
    roster = change.before.roster
    records = {row.id: row for row in all_identities(change.connection, change.gallery_id())}
    without_picture = set(roster.identity_ids[roster.pictured :])
    people = [records[entry.identity_id] for entry in roster.alphabetical if entry.identity_id in without_picture]
    current = [person for person in people if not has_passed(person.valid_until) and not has_passed(person.expires_at)]
    return [person for person in current if not has_declined(person) and not refuses_in_list(person)]


def _require_no_refusal_in_list(change: Change, identity_id: str) -> None:
    """Refuse to collect a photo that the next sync would erase."""
    if refuses_in_list(fetch_person(change.connection, identity_id)):
        detail = "The member list says that this person does not consent. Staff must correct and sync the list first."
        raise KernelfaceError(Code.CONSENT_DECLINED, detail)


def _cell_text(value: object) -> str:
    """Write a metadata value on one line, without the control characters that a workbook cannot hold."""
    return "" if value is None else "".join(" " if letter < " " else letter for letter in str(value))


def _issue_keys(change: Change, identity_ids: list[str], days: int) -> tuple[list[str], str]:
    """Replace these people's invitation keys. Return the new keys, and when they expire."""
    keys = [new_invitation_key() for _ in identity_ids]
    expires_at = timestamp(datetime.now(UTC) + timedelta(days=days))
    if identity_ids:
        _delete_keys(change.connection, identity_ids)
        shared = {"gallery_id": change.gallery_id(), "role": Role.INVITATION.value, "label": "", "created_at": now()}
        rows = [
            shared | {"id": new_id(), "digest": key_digest(key), "identity_id": identity_id, "expires_at": expires_at}
            for identity_id, key in zip(identity_ids, keys, strict=True)
        ]
        change.connection.execute(gallery_keys.insert(), rows)
        # The action is not `create_key`, after which a store that had no key would require one from its staff.
        change.audit("invite", identity_ids=identity_ids, expires_at=expires_at)
        change.apply()  # the new token makes every worker look its keys up again
    return keys, expires_at


def _delete_keys(connection: Connection, identity_ids: Sequence[str]) -> int:
    statements = (gallery_keys.delete().where(_keys.identity_id.in_(batch)) for batch in batches(identity_ids))
    return sum(connection.execute(statement).rowcount for statement in statements)


def _page_url(gallery: GalleryRow, base_url: str, key: str) -> str:
    return f"{(gallery.invitation_url or base_url).rstrip('/')}/invite#{key}"


@router.get("/invite", include_in_schema=False, role=Role.ANYONE)
async def get_invitation_page(request: Request) -> Response:
    response = await get_console_file(request, "invite/index.html")
    response.headers["Referrer-Policy"] = "no-referrer"
    return response


@router.get("/invitation", include_in_schema=False, role=Role.INVITATION)
def get_own_invitation(store: Store, caller: Caller) -> OwnInvitation:
    """Fetch the member's name and the text that they are asked to agree to."""
    gallery, identity_id = _invited(caller)
    snapshot = store.reader.current(gallery)
    label = _label_of_invited(snapshot, identity_id)
    with store.database.read() as connection:
        attempts = connection.scalar(select(_keys.attempts).where(_keys.identity_id == identity_id)) or 0
    return OwnInvitation(
        name=snapshot.roster.person(label).name,
        consent_text=_consent_text(snapshot.gallery),
        consent_version=version_of(_consent_text(snapshot.gallery)),
        has_picture=label < snapshot.roster.pictured,
        attempts_left=MAX_ATTEMPTS - attempts,
    )


@router.post("/invitation/decline", status_code=204, include_in_schema=False, role=Role.INVITATION)
def decline_invitation(store: Store, caller: Caller) -> None:
    """Refuse consent. The member's pictures are erased, and none is enrolled afterwards."""
    gallery, identity_id = _invited(caller)
    with store.changing(gallery) as change:
        _label_of_invited(change.before, identity_id)  # raises if the person has expired
        erase_images(change, images_of(change.before.roster, identity_id))
        _record_answer(change, identity_id, given=False)
        change.apply(erasure=True)


async def enrol_by_invitation(request: Request) -> Enrolment:
    """Handle POST /enrol for an invitation's key."""
    backend, caller = Backend.of(request), Caller.of(request)
    if not (await backend.read(get_own_invitation, caller)).attempts_left:  # refuse before the upload is received
        raise _too_many_attempts_error()
    async with _ANSWER.read(request) as form:
        if form.text("consent") != "true":
            raise KernelfaceError(Code.INVALID_REQUEST, "A photo is enrolled only with the field `consent=true`.")
        if len(form["images"]) > 1:
            raise KernelfaceError(Code.INVALID_REQUEST, "An invitation enrols one photo. Send only one.")
        return await backend.run(_accept, *_invited(caller), form["images"][0], form.text("consent_version"))


def _accept(store: Store, gallery: str, identity_id: str, photo: Part, consent_version: str | None) -> Enrolment:
    """Enrol the member's photo and record their consent. If the photo is refused, only the attempt is stored."""
    with _hiding_server_details():
        snapshot = store.fitted(gallery)
        _require_consent_version(snapshot, consent_version)
        snapshot.pipeline.require_networks()
        _count_attempt(store, gallery, identity_id)
        upload = Upload("", photo.read, identity_id)
        # Any second face is refused, because a bystander has not consented.
        prepared, unusable = enrolment.prepare_images(snapshot.pipeline, [upload], cropped=False, only_face=True)
        if unusable:
            raise enrolment.no_usable_image_error(unusable)

        with store.changing(gallery) as change:
            label = _label_of_invited(change.before, identity_id)
            _require_consent_version(change.before, consent_version)
            _require_no_refusal_in_list(change, identity_id)
            if change.before.needs_repair or change.before.pipeline.kinds != snapshot.pipeline.kinds:
                raise KernelfaceError(Code.OVERLOADED, "The server is busy. Nothing was stored; try again shortly.")
            stored = StoredGallery(change, prepared, {})
            plan = enrolment.plan_enrolment(prepared, stored)
            if not _is_own_face(change.before, label, plan):
                raise enrolment.no_usable_image_error([SkippedImage("", Code.NOT_SAME_PERSON, _WRONG_FACE)])
            report = stored.report(plan, stored.apply(plan))
            image_id = report.enrolled[0].image_id
            if plan.added:
                change.connection.execute(images.update().filter_by(id=image_id).values(by_invitation=True))
            _record_answer(change, identity_id, given=True, image_ids=[image_id])
            change.apply()
    return Enrolment(
        identity=report.identities[0],
        enrolled=report.enrolled,
        skipped=[],
        warnings=[],
        removed_image_ids=[],
        model_revision=0,  # the real number counts changes to other people
    )


def _is_own_face(snapshot: Snapshot, label: int, plan: EnrolmentPlan) -> bool:
    """Whether a face matches no other member and, if this member has pictures, verifies as them.

    No staff are present to read a warning, so a warning about whose face it is refuses the photo.
    """
    if plan.skipped or any(warning.code in ("looks_like_other", "not_same_person") for _, warning in plan.warnings):
        return False
    if snapshot.model is None:  # nobody has a picture yet
        return True
    probes = [Template(plan.images[0].vectors).showing(FACE)]
    (identified,) = decide(snapshot.model, probes)
    if identified.accepted and identified.candidates[0].label != label:
        return False
    return label >= snapshot.roster.pictured or decide(snapshot.model, probes, only=label)[0].accepted


def _count_attempt(store: Store, gallery: str, identity_id: str) -> None:
    """Count an attempt before its photo is decoded, so that simultaneous uploads cannot exceed the limit."""
    below_limit = gallery_keys.update().where(_keys.identity_id == identity_id, _keys.attempts < MAX_ATTEMPTS)
    with store.database.write(gallery) as connection:
        if not connection.execute(below_limit.values(attempts=_keys.attempts + 1)).rowcount:
            raise _too_many_attempts_error()


def _too_many_attempts_error() -> KernelfaceError:
    detail = f"An invitation allows {MAX_ATTEMPTS} photos, and none was accepted. Ask the staff for a new invitation."
    return KernelfaceError(Code.TOO_MANY_ATTEMPTS, detail)


def _record_answer(change: Change, identity_id: str, *, given: bool, **subjects: Any) -> None:
    """Store the member's answer with its time and the text that they were shown, and end the invitation."""
    text, at = _consent_text(change.before.gallery), now()
    person = fetch_person(change.connection, identity_id)
    person = person._replace(consent={"given": given, "at": at, "text": text}, consented_at=at if given else None)
    update_identity_row(change.connection, person)
    _delete_keys(change.connection, [identity_id])
    action = "give_consent" if given else "decline_consent"
    change.audit(action, identity_ids=[identity_id], consent_text=text, **subjects)


def _invited(caller: Caller) -> tuple[str, str]:
    """Return the gallery and the identity id that an invitation's key belongs to."""
    assert caller.gallery and caller.identity_id
    return caller.gallery, caller.identity_id


def _label_of_invited(snapshot: Snapshot, identity_id: str) -> int:
    """Find the invited person. The key of a person whose erase date has passed no longer works."""
    label = snapshot.roster.look_up(PersonSelector(identity_id=identity_id))
    if label is None:
        raise unauthorised_error()
    return label


def _consent_text(gallery: GalleryRow) -> str:
    return gallery.consent_text or DEFAULT_CONSENT_TEXT


def _require_consent_version(snapshot: Snapshot, version: str | None) -> None:
    if version not in (None, version_of(_consent_text(snapshot.gallery))):
        raise KernelfaceError(Code.STALE_REVISION, "The consent text has changed. Read the new text, and answer again.")


@contextmanager
def _hiding_server_details() -> Iterator[None]:
    """Keep an error's code, but drop details such as the gallery's size or the paths of the networks."""
    try:
        yield
    except KernelfaceError as error:
        if error.code not in _SERVER_FAULTS:
            raise
        raise KernelfaceError(error.code, "The server cannot enrol a photo now. Tell the staff.") from error
