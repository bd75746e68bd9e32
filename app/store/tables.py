"""The tables as queries see them, and helpers for ids and timestamps. Keys and indexes are in the migrations."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TypeVar
from uuid import uuid4

from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Integer, LargeBinary, MetaData, Table, Text

schema = MetaData()

galleries = Table(
    "galleries",
    schema,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("recipe", JSON),
    Column("network", Text),  # its embedding's SHA-256, or a calibrated one's record; empty if its recipe needs none
    Column("revision", BigInteger),  # counts changes to what the model answers for, from 1
    Column("token", Text),  # random, and new with every write
    Column("time_zone", Text),  # an IANA name. The gallery's days begin and end in it
    Column("checkin_interval_seconds", Integer),
    Column("compreface_checkins", Boolean),
    Column("checkin_history", Text),  # random, and new with each restore or import, which outdates the log's cursors
    Column("first_expiry", Float),  # of its people, in seconds since the epoch, so that a sweep reads none of them
    Column("secret", Text),  # random. It signs what a client carries from one request to the next
    Column("recipe_chosen", Boolean),  # whether someone named the recipe, which is otherwise the default
    Column("photo_check", Text),
    Column("photo_check_threshold", Float),
)

# Each row holds a person's id or a token. changes.py explains them.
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
    Column("expires_at", Text),  # when they are erased
    Column("valid_until", Text),  # when their membership ends, which erases nothing
    Column("sheet_photo", JSON(none_as_null=True)),  # which file of a member list they were last given
    Column("sheet_history", JSON(none_as_null=True)),  # member numbers merged into theirs, and a lapse by sync
)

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
    Column("last_member_id", Text),  # the person with whom the list last ended. A list without them may be cut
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

gallery_keys = Table(
    "gallery_keys",
    schema,
    Column("id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("digest", Text),
    Column("role", Text),
    Column("created_at", Text),
    Column("label", Text),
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
    Column("last_seen_at", Text),  # how far the stay has lasted; null if they were seen only at its start
    Column("source", Text),
    Column("distance_ratio", Float),
    Column("photo_check", Text),
    Column("backdated", Boolean),  # an earlier row has a later time. The times of all others rise with their ids
    Column("entered_at", Text),  # null unless the row was made well after its time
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
    Column("delivered_id", BigInteger),  # the last check-in that the receiver took
    Column("failures", Integer),  # in a row
    Column("last_error", Text),
    Column("not_before", Float),  # seconds since the epoch: the end of a retry's wait, or of the lease
    Column("lease", Text),  # random, and known to the one worker that is delivering
    Column("delivered_removal_id", BigInteger),  # the audit id of the last removal taken; null if it wants none
    Column("disabled", Boolean),  # the receiver answered 410
)

removed_stays = Table(
    "removed_stays",
    schema,
    Column("identity_id", Text, primary_key=True),
    Column("gallery_id", Text),
    Column("last_seen_at", Text),
)

# It has at most one row. clock.py explains the columns.
clock = Table(
    "clock",
    schema,
    Column("seen_at", Float, primary_key=True),
    Column("trusted_at", Float),
    Column("held_until", Float),
)

T = TypeVar("T")


def new_id() -> str:
    """Random, because a row number would be given again after a deletion."""
    return str(uuid4())


def now() -> str:
    return timestamp(datetime.now(UTC))


def timestamp(moment: datetime) -> str:
    """The one form that logs store, since queries compare times as text."""
    return moment.astimezone(UTC).isoformat(timespec="seconds")


def batches(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
