"""Make invitations, and take a member's answer: a picture with their consent, or a refusal.

An invitation is a gallery key that belongs to one person. Its holder is not staff, so no answer or error here may
mention another member or the state of the server. Every write checks the key again under the gallery's lock, and an
answer deletes the key in the same transaction, so only one of several simultaneous answers is stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import segno
from sqlalchemy import Connection, select

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import (
    Action,
    EnrolmentPlan,
    PreparedImage,
    SkippedImage,
    Submission,
    Upload,
    plan_enrolment,
    prepare_images,
)
from ...gallery.export import DEFAULT_CONSENT_TEXT
from ...gallery.names import PersonSelector
from ...recognition.descriptors import FACE, Template
from ...recognition.pipeline import decide
from ...store.rows import GalleryRow, IdentityRow, all_identities, fetch_identities, has_declined, update_identity_row
from ...store.snapshot import Snapshot
from ...store.store import Change, Store
from ...store.tables import batches, gallery_keys, images, new_id, now, timestamp
from ...times import has_passed, local_time
from ..http.parameters import version_of
from ..http.roles import Role, key_digest, new_invitation_key, unauthorised_error
from ..members.memory import refuses_in_list
from ..people.enrolment import StoredGallery, no_usable_image_error
from ..people.schemas import EnrolledIdentity, EnrolledImage, Enrolment, ref_fields
from ..people.service import erase_images, owners_of
from ..retention import erase_expired
from .schemas import Invitation, OwnInvitation

# Enough to get the light right, and too few to search for who else is a member.
MAX_ATTEMPTS = 10

# One message for another member's face and for a face unlike the member's own, so that neither can be told apart.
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


def invite(store: Store, gallery: str, identity_id: str, days: int, base_url: str) -> Invitation:
    """Invite one person. `base_url` is used if the gallery has no `invitation_url`."""
    with store.changing(gallery) as change:
        change.before.roster.find(PersonSelector(identity_id=identity_id))
        _require_no_refusal_in_list(change, identity_id)
        (key,), expires_at = _issue_keys(change, [identity_id], days)
    url = _page_url(change.before.gallery, base_url, key)
    qr_code = segno.make_qr(url, error="m").svg_inline(light="white", omitsize=True)
    qr_code = qr_code.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)  # so that it works as a file too
    return Invitation(url=url, key=key, expires_at=datetime.fromisoformat(expires_at), qr_code=qr_code)


def invite_everyone(store: Store, gallery: str, days: int, base_url: str) -> list[list[str]]:
    """Invite every current member who has no picture and has not refused. Return the rows of a sheet."""
    erase_expired(store, gallery)
    with store.changing(gallery) as change:
        change.before.require_existing()
        roster, settings = change.before.roster, change.before.gallery
        records, expired = {row.id: row for row in all_identities(change.connection, settings.id)}, roster.expired()
        people = [
            person
            for person in (records[entry.identity_id] for entry in roster.alphabetical)
            if (label := roster.label_of(person.id)) >= roster.pictured
            and label not in expired
            and not has_declined(person)
            and not refuses_in_list(person)
            and not has_passed(person.valid_until)
        ]
        keys, expires_at = _issue_keys(change, [person.id for person in people], days)
    expiry = f"{local_time(expires_at, settings.time_zone):%Y-%m-%d %H:%M}"
    headings = ["name", "external_id", "url", "link_expires"]
    # A mail merge needs the email address, which a member list stores as metadata.
    fields = list(dict.fromkeys(field for person in people for field in person.metadata))
    rows = [
        [person.name, person.external_id or "", _page_url(settings, base_url, key), expiry]
        + [_cell_text(person.metadata.get(field)) for field in fields]
        for person, key in zip(people, keys, strict=True)
    ]
    return [headings + [f"metadata_{field}" if field in headings else _cell_text(field) for field in fields], *rows]


def _require_no_refusal_in_list(change: Change, identity_id: str) -> None:
    """Refuse to collect a photo that the next sync would erase."""
    if refuses_in_list(fetch_identities(change.connection, [identity_id])[identity_id]):
        detail = "The member list says that this person does not consent. Staff must correct and sync the list first."
        raise KernelfaceError(Code.CONSENT_DECLINED, detail)


def _cell_text(value: object) -> str:
    """Write a metadata value on one line, without the control characters that a workbook cannot hold."""
    return "" if value is None else "".join(" " if letter < " " else letter for letter in str(value))


def withdraw(store: Store, gallery: str, identity_id: str) -> None:
    with store.changing(gallery) as change:
        change.before.roster.label_of(identity_id)
        if _delete_keys(change.connection, [identity_id]):
            change.audit("withdraw_invitation", identity_ids=[identity_id])
            change.apply()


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


def get_own_invitation(store: Store, gallery: str, identity_id: str) -> OwnInvitation:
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


def decline(store: Store, gallery: str, identity_id: str) -> None:
    """Record that the member does not consent, and erase any pictures of them."""
    with store.changing(gallery) as change:
        roster = change.before.roster
        erase_images(change, owners_of(roster, roster.rows_of(_label_of_invited(change.before, identity_id))))
        _record_answer(change, identity_id, given=False)
        change.apply(erasure=True)


def accept(store: Store, gallery: str, identity_id: str, photo: Upload, consent_version: str | None) -> Enrolment:
    """Enrol the member's photo and record their consent. If the photo is refused, only the attempt is stored."""
    with _hiding_server_details():
        snapshot = store.fitted(gallery)
        _require_consent_version(snapshot, consent_version)
        snapshot.pipeline.require_networks()
        _count_attempt(store, gallery, identity_id)
        prepared, unusable = prepare_images(snapshot.pipeline, [Submission(identity_id, photo)], cropped=False)
        if unusable:
            raise no_usable_image_error(unusable)

        with store.changing(gallery) as change:
            label = _label_of_invited(change.before, identity_id)
            _require_consent_version(change.before, consent_version)
            _require_no_refusal_in_list(change, identity_id)
            if change.before.needs_repair or change.before.pipeline.kinds != snapshot.pipeline.kinds:
                raise KernelfaceError(Code.OVERLOADED, "The server is busy. Nothing was stored; try again shortly.")
            stored = StoredGallery(change, {}, prepared, ())
            plan = plan_enrolment(prepared, stored, snapshot.pipeline.main_kind)
            if not _is_own_face(change.before, label, prepared[0], plan):
                raise no_usable_image_error([SkippedImage(photo.filename, Code.NOT_SAME_PERSON, _WRONG_FACE)])
            image_id, is_new = stored.apply(plan)[0][prepared[0].sample.digest], plan.steps[0].action is Action.ADD
            if is_new:
                change.connection.execute(images.update().where(images.c.id == image_id).values(by_invitation=True))
            person = _record_answer(change, identity_id, given=True, image_ids=[image_id])
            change.apply()
    image = EnrolledImage(
        image_id=image_id, filename="", identity=person.name, identity_id=identity_id, already_enrolled=not is_new
    )
    return Enrolment(
        identity=EnrolledIdentity(**ref_fields(change.before.roster, label), created=False),
        enrolled=[image],
        skipped=[],
        warnings=[],
        removed_image_ids=[],
        model_revision=0,  # the real number counts changes to other people
    )


def _is_own_face(snapshot: Snapshot, label: int, image: PreparedImage, plan: EnrolmentPlan) -> bool:
    """Whether a face matches no other member and, if this member has pictures, verifies as them.

    No staff are present to read a warning, so a doubt that would only warn them refuses the photo.
    """
    if plan.skipped or any(warning.code in ("looks_like_other", "not_same_person") for warning in plan.warnings):
        return False
    if snapshot.model is None:  # nobody has a picture yet
        return True
    probes = [Template(image.vectors).showing(FACE)]
    (identified,) = decide(snapshot.model, probes)
    if identified.accepted and identified.candidates[0].label != label:
        return False
    return label >= snapshot.roster.pictured or decide(snapshot.model, probes, only=label)[0].accepted


def _count_attempt(store: Store, gallery: str, identity_id: str) -> None:
    """Count an attempt before its photo is decoded, so that simultaneous uploads cannot exceed the limit."""
    unspent = gallery_keys.update().where(_keys.identity_id == identity_id, _keys.attempts < MAX_ATTEMPTS)
    with store.database.write(gallery) as connection:
        if not connection.execute(unspent.values(attempts=_keys.attempts + 1)).rowcount:
            raise too_many_attempts_error()


def too_many_attempts_error() -> KernelfaceError:
    detail = f"An invitation allows {MAX_ATTEMPTS} photos, and none was accepted. Ask the staff for a new invitation."
    return KernelfaceError(Code.TOO_MANY_ATTEMPTS, detail)


def _record_answer(change: Change, identity_id: str, *, given: bool, **subjects: Any) -> IdentityRow:
    """Store the member's answer with its time and the text that they were shown, and end the invitation."""
    text, at = _consent_text(change.before.gallery), now()
    person = fetch_identities(change.connection, [identity_id])[identity_id]
    person = person._replace(consent={"given": given, "at": at, "text": text}, consented_at=at if given else None)
    update_identity_row(change.connection, person)
    _delete_keys(change.connection, [identity_id])
    action = "give_consent" if given else "decline_consent"
    change.audit(action, identity_ids=[identity_id], consent_text=text, **subjects)
    return person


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
