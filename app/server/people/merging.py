"""Merge two records of the same person."""

from typing import Annotated, Any

import numpy as np
from fastapi import Query
from pydantic import BaseModel, Field

from ...errors import Code, KernelfaceError
from ...gallery.export import Consent
from ...gallery.names import DEFAULT_GALLERY, normalise_text
from ...recognition.descriptors import MIN_CLARITY
from ...recognition.label_errors import outlier_mask
from ...store import tables
from ...store.rows import IdentityRow, delete_identity_rows, has_declined, update_identity_row
from ...store.snapshot import recent_vectors
from ...store.store import Change, Store
from ...times import seconds_of
from ..checkins.log import reassign_checkins
from ..http.parameters import Gallery, IfPersonVersion
from ..http.problems import MODEL_CODES
from ..http.routing import Router
from ..members.memory import history_after_merge
from . import records
from .identities import EchoedText, Identity

router = Router(tags=["people"])

_CONFLICTS = (Code.MERGE_CONFLICT, Code.CONSENT_DECLINED, Code.NOT_SAME_PERSON)


class Merge(BaseModel, extra="forbid"):
    source_id: str = Field(description="The identity that gives up its images and is removed.")
    source_version: str | None = Field(None, max_length=64, description="Like `if_version`, for the source.")
    external_id: EchoedText | None = Field(None, description="The external id to keep, if both people have one.")


class MergedIdentity(Identity):
    dropped: dict[str, Any] = Field(description="The external id, times and `metadata` entries that were not kept.")


@router.post(
    "/identities/{identity_id}/merge",
    errors=[Code.IDENTITY_NOT_FOUND, *_CONFLICTS, Code.STALE_REVISION, *MODEL_CODES],
)
def merge_identities(
    store: Store,
    identity_id: str,
    body: Merge,
    gallery: Gallery = DEFAULT_GALLERY,
    force: Annotated[bool, Query(description="Merge them even if their pictures show two people.")] = False,
    dry_run: Annotated[bool, Query(description="Preview the result, and change nothing.")] = False,
    if_version: IfPersonVersion = None,
) -> MergedIdentity:
    """Move another identity's images and check-ins to this one, and remove the other.

    This identity keeps its name, and gets the later consent date, membership end and erase date.
    """
    with store.changing(gallery, commit=not dry_run) as change:
        records.require_person_version(change, identity_id, if_version)
        records.require_person_version(change, body.source_id, body.source_version)
        merged = merge(change, identity_id, body.source_id, external_id=body.external_id, force=force)
        if not dry_run:
            change.apply()
    return merged


def merge(
    change: Change, target_id: str, source_id: str, *, external_id: str | None = None, force: bool = False
) -> MergedIdentity:
    """Move the source's images and check-ins to the target, and delete the source. The caller applies the change."""
    roster = change.before.roster
    labels = [roster.label_of(target_id), roster.label_of(source_id)]
    if target_id == source_id:
        raise KernelfaceError(Code.INVALID_REQUEST, "A person cannot be merged with themselves. Choose another source.")
    if roster.expired().intersection(labels):
        raise KernelfaceError(Code.MERGE_CONFLICT, "One of the two people has expired, and is about to be erased.")
    target, source = (records.fetch_person(change.connection, key) for key in (target_id, source_id))
    row, dropped = _merge_records(target, source, external_id)
    if has_declined(row) and roster.image_counts[labels].any():
        raise records.declined_error(identity_ids=[target_id, source_id])
    if not force and _show_different_people(change, target_id, source_id):
        raise KernelfaceError(
            Code.NOT_SAME_PERSON,
            "Their pictures seem to show two people. If you are sure that this is one person, merge with `force`.",
            identity_ids=[target_id, source_id],
        )
    records.forget_name(change, source_id, source.name, row.name)
    update_identity_row(change.connection, row)
    change.connection.execute(tables.images.update().filter_by(identity_id=source_id).values(identity_id=target_id))
    reassign_checkins(change.connection, source_id, target_id)
    delete_identity_rows(change.connection, source_id)
    change.audit("merge_identities", identity_ids=[target_id, source_id])
    return MergedIdentity(**dict(Identity.of(roster, row, source_id)), dropped=dropped)


def _merge_records(
    target: IdentityRow, source: IdentityRow, external_id: str | None
) -> tuple[IdentityRow, dict[str, Any]]:
    """Return the merged record, and the values of either record that were dropped."""
    # The record whose external id is kept is the one that a member list will match.
    listed = _choose_by_external_id(target, source, external_id)
    valid_until, expires_at = _merge_dates(target, source)
    consent, consented_at = _merge_consent(target, source)
    row = target._replace(
        external_id=listed.external_id,
        sheet_photo=listed.sheet_photo,
        sheet_history=history_after_merge(listed, source if listed is target else target),
        consent=consent,
        consented_at=consented_at,
        valid_until=valid_until,
        expires_at=expires_at,
        metadata=source.metadata | target.metadata,
    )
    try:
        records.check_metadata(row.metadata)
    except KernelfaceError as error:
        raise KernelfaceError(Code.MERGE_CONFLICT, f"The combined metadata is too large. {error.detail}") from error
    dropped = {
        field: value
        for field in ("external_id", *records.TIME_FIELDS)
        for value in (getattr(target, field), getattr(source, field))
        if value not in (None, getattr(row, field))
    }
    if overridden := {key: old for key, old in source.metadata.items() if records.differ(row.metadata[key], old)}:
        dropped["metadata"] = overridden
    return row, dropped


def _merge_consent(*pair: IdentityRow) -> tuple[Consent | None, str | None]:
    """Return the later answer to an invitation, and the later consent date unless the person declined after it."""
    answer = max((row.consent for row in pair if row.consent), key=lambda each: seconds_of(each["at"]), default=None)
    date = max((row.consented_at for row in pair if row.consented_at), key=seconds_of, default=None)
    refusals = [seconds_of(row.consent["at"]) for row in pair if row.consent and has_declined(row)]
    return answer, None if any(refusal >= seconds_of(date) for refusal in refusals) else date


def _merge_dates(*pair: IdentityRow) -> tuple[str | None, str | None]:
    """Return the membership's end and the erase date: the later of each. A record with no dates extends nothing."""
    dated = [row for row in pair if row.valid_until or row.expires_at]
    # A day pass is valid until it is erased.
    end = max((row.valid_until or row.expires_at for row in dated), key=seconds_of, default=None)
    if any(row.valid_until for row in dated):
        return end, max((row.expires_at for row in dated), key=seconds_of)
    # An undated record may be a member's, so another record's day pass ends the membership but erases nobody.
    return (None, end) if len(dated) == len(pair) else (end, None)


def _choose_by_external_id(target: IdentityRow, source: IdentityRow, external_id: str | None) -> IdentityRow:
    """Return the record whose external id is kept. Other systems rely on that id, so we never guess between two."""
    holders = {row.external_id: row for row in (target, source) if row.external_id is not None}
    if external_id is None and len(holders) < 2:
        return next(iter(holders.values()), target)
    if external_id is None or normalise_text(external_id) not in holders:
        detail = "Say which of their external ids to keep, in `external_id`."
        raise KernelfaceError(Code.MERGE_CONFLICT, detail, identity_ids=[target.id, source.id])
    return holders[normalise_text(external_id)]


def _show_different_people(change: Change, target_id: str, source_id: str) -> bool:
    """Whether both records have clear pictures, and all of the source's are outliers among the target's."""
    kind = change.before.pipeline.main_kind
    target, source = (np.array(recent_vectors(change.connection, change.before, key)) for key in (target_id, source_id))
    if not len(target) or not len(source):
        return False
    target, source = (vectors[kind.clarity(vectors) >= MIN_CLARITY] for vectors in (target, source))
    return bool(len(target) and len(source) and outlier_mask(kind, source, target).all())
