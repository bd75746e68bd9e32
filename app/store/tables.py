"""The tables as queries see them, and helpers for ids, timestamps and audit events.

Keys and indexes are in the migrations.
"""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import uuid4

from sqlalchemy import JSON, BigInteger, Boolean, Column, Connection, Float, Integer, LargeBinary, MetaData, Table, Text

T = TypeVar("T")

schema = MetaData()
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)  # recorded with each audit event

galleries = Table(
    "galleries",
    schema,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("recipe", JSON),
    Column("network", Text),  # the embedding network's SHA-256 or calibration record; empty if none is used
    Column("revision", BigInteger),  # starts at 1, and rises when the images or the recipe change
    Column("token", Text),  # random, and replaced by every write, so that workers notice a stale snapshot
    Column("time_zone", Text),  # an IANA name
    Column("checkin_interval_seconds", Integer),
    Column("compreface_checkins", Boolean),
    Column("checkin_history", Text),  # random; a restore or import replaces it, which invalidates cursors
    Column("first_expiry", Float),  # the earliest `expires_at` as a POSIX time, so that a sweep reads no people
    Column("secret", Text),  # the key that signs state which clients send back
    Column("recipe_chosen", Boolean),  # false while the gallery follows the default recipe
    Column("photo_check", Text),
    Column("photo_check_threshold", Float),
    Column("consent_text", Text),  # empty for the default text
    Column("invitation_url", Text),
)

# The change log. A row holds either an identity id or a token: see `roster.log_token`.
changes = Table(
    "changes",
    schema,
    Column("id", BigInteger, primary_key=True),
    Column("gallery_id", Text),
    Column("identity_id", Text),
    Column("token", Text),
)

models = Table(
    "models",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("fit_id", Text),
    Column("image_count", Integer),
    Column("fingerprint", Text),  # of the first `image_count` images, on which it was fitted
    Column("data", LargeBinary),
)

identities = Table(
    "identities",
    schema,
    Column("id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("created_at", Text),
    Column("name", Text),
    Column("metadata", JSON),
    Column("external_id", Text),
    Column("consented_at", Text),
    Column("expires_at", Text),  # when the person is erased
    Column("valid_until", Text),  # when the membership ends; this erases nothing
    Column("sheet_photo", JSON(none_as_null=True)),  # the photo that the member list last supplied
    Column("sheet_history", JSON(none_as_null=True)),  # merged member numbers, a lapse by sync, withheld consent
    Column("consent", JSON(none_as_null=True)),  # their own latest answer to an invitation
)

# Look-alikes that staff have confirmed to be two people.
distinct_pairs = Table(
    "distinct_pairs",
    schema,
    Column("gallery_id", Text),
    Column("first_id", Text, primary_key=True),  # the lesser of the two identity ids
    Column("second_id", Text, primary_key=True),
)

sync_states = Table(
    "sync_states",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("choices", JSON),  # how the member list is read
    Column("last_list", JSON),  # the order of the last synced list, from which a cut file is recognised
)

erased_files = Table(
    "erased_files",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("hash", Text, primary_key=True),  # of a picture that sync must not enrol again
    Column("hash_key", Text),
)

images = Table(
    "images",
    schema,
    Column("id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("identity_id", Text),
    Column("position", BigInteger),  # enrolment order
    Column("digest", Text),
    Column("has_ear", Boolean),
    Column("created_at", Text),
    Column("by_invitation", Boolean),
)

pictures = Table(
    "pictures",
    schema,
    Column("image_id", Text, primary_key=True),
    Column("filename", Text),
    Column("box", JSON(none_as_null=True)),
    Column("crop", LargeBinary),
    Column("region", LargeBinary),
    Column("ear", LargeBinary),
)

descriptors = Table(
    "descriptors",
    schema,
    Column("image_id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("checksum", BigInteger),
    Column("vector", LargeBinary),
)

audit = Table(
    "audit",
    schema,
    Column("id", BigInteger, primary_key=True),
    Column("at", Text),
    Column("gallery", Text),
    Column("action", Text),
    Column("request_id", Text),
    Column("subjects", JSON),
)
# From the first event with this action on, every request needs a key.
CREATE_KEY = "create_key"
ANY_KEY_ISSUED_QUERY = f"SELECT EXISTS (SELECT 1 FROM audit WHERE action = '{CREATE_KEY}')"

gallery_keys = Table(
    "gallery_keys",
    schema,
    Column("id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("digest", Text),
    Column("role", Text),
    Column("created_at", Text),
    Column("label", Text),
    # Only an invitation's key has a person, an expiry and a count of the photos that it has sent.
    Column("identity_id", Text),
    Column("expires_at", Text),
    Column("attempts", Integer),
)

checkin_logs = Table(
    "checkin_logs",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("keep_days", Integer),
)

checkins = Table(
    "checkins",
    schema,
    Column("id", BigInteger, primary_key=True),  # rises in the order of commits, and is never given twice
    Column("gallery_id", Text),
    Column("identity_id", Text),
    Column("at", Text),
    Column("last_seen_at", Text),  # the latest sighting of this stay; null if there was only one
    Column("source", Text),
    Column("distance_ratio", Float),
    Column("photo_check", Text),
    Column("backdated", Boolean),  # an earlier row has a later time. Other rows are in time order
    Column("entered_at", Text),  # null unless the row was made well after its time
    Column("door", Text),  # the door's name at the time
)

doors = Table(
    "doors",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("reported_at", Text),
    Column("picture", Text),
    Column("counts", JSON),  # of the last day's visits, by hour in UTC and then by outcome
)

misses = Table(
    "misses",
    schema,
    Column("id", BigInteger, primary_key=True),
    Column("gallery_id", Text),
    Column("identity_id", Text),  # null unless the reason is "lapsed"
    Column("at", Text),
    Column("door", Text),
    Column("face_width", Integer),
    Column("reason", Text),
    Column("backdated", Boolean),  # as for check-ins
)

photo_checks = Table(
    "photo_checks",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("finding", Text),  # "passed", or the reason why not
)

webhooks = Table(
    "webhooks",
    schema,
    Column("gallery_id", Text, primary_key=True),
    Column("url", Text),
    Column("secret", Text),
    Column("delivered_id", BigInteger),  # the last check-in that the receiver accepted
    Column("failures", Integer),  # consecutive
    Column("last_error", Text),
    Column("not_before", Float),  # seconds since the epoch: the end of a retry's wait, or of the lease
    Column("lease", Text),  # random, and known to the one worker that is delivering
    Column("delivered_removal_id", BigInteger),  # the audit id of the last removal delivered; null if not wanted
    Column("disabled", Boolean),  # the receiver answered 410
)

removed_stays = Table(
    "removed_stays",
    schema,
    Column("identity_id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("last_seen_at", Text),
)

# It has at most one row. `ClockReading` in server/retention.py explains the columns.
clock = Table(
    "clock",
    schema,
    Column("seen_at", Float, primary_key=True),
    Column("trusted_at", Float),
    Column("held_until", Float),
)


def insert_audit_event(connection: Connection, gallery: str, action: str, **subjects: Any) -> None:
    values = {"at": now(), "gallery": gallery, "action": action, "request_id": request_id.get(), "subjects": subjects}
    connection.execute(audit.insert(), values)


def new_id() -> str:
    """Return a random id. A row number would be reused after a deletion."""
    return str(uuid4())


def now() -> str:
    return timestamp(datetime.now(UTC))


def timestamp(moment: datetime) -> str:
    """Format a time for storage. Queries compare times as text, so all must have this form."""
    return moment.astimezone(UTC).isoformat(timespec="seconds")


def batches(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    """Split a sequence. The default size keeps an `IN` list far below either database's limit on parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))
