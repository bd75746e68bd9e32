"""Store format 4: invitations, doors, distinct pairs, the state of syncs, and the last clock reading."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import op

from . import add_column, owner, padding, required, serial_id, update_first_expiries


def upgrade() -> None:
    _add_distinct_pairs()
    _extend_webhooks()
    _add_removed_stays()
    _add_clock()
    _correct_dates()
    _correct_imported_settings()
    _add_sync_memory()
    _add_invitations()
    _add_doors()
    op.execute("DELETE FROM models")  # each model is fitted again on first use


def _add_distinct_pairs() -> None:
    op.create_table(
        "distinct_pairs",
        owner("gallery_id", "galleries.id"),
        owner("first_id", "identities.id", primary_key=True),
        owner("second_id", "identities.id", primary_key=True),
        sa.Index("ix_distinct_pairs_second", "second_id"),
    )


def _extend_webhooks() -> None:
    add_column("webhooks", "delivered_removal_id", sa.BigInteger)
    add_column("webhooks", "disabled", sa.Boolean, default=sa.false())
    op.create_index("ix_audit_gallery_action", "audit", ["gallery", "action", "id"])


def _add_removed_stays() -> None:
    op.create_table(
        "removed_stays",
        owner("identity_id", "identities.id", primary_key=True),
        owner("gallery_id", "checkin_logs.gallery_id"),
        *required(last_seen_at=sa.Text),
    )


def _add_clock() -> None:
    """The first reading is the time of the last audited change, since the clock may be wrong right now."""
    table = op.create_table(
        "clock",
        sa.Column("seen_at", sa.Float, primary_key=True),
        *required(trusted_at=sa.Float),
        sa.Column("held_until", sa.Float),
    )
    if last_change := op.get_bind().scalar(sa.text("SELECT at FROM audit ORDER BY id DESC LIMIT 1")):
        seconds = datetime.fromisoformat(last_change).timestamp()
        op.bulk_insert(table, [{"seen_at": seconds, "trusted_at": seconds}])


def _correct_dates() -> None:
    """Move days that were left on UTC into the gallery's zone, and erase nobody before their membership ends."""
    connection = op.get_bind()
    query = """SELECT identities.id, gallery_id, time_zone, valid_until, expires_at
        FROM identities JOIN galleries ON galleries.id = gallery_id"""
    update = sa.text("UPDATE identities SET valid_until = :end, expires_at = :erase WHERE id = :id")
    for person in connection.execute(sa.text(query)).all():
        end, erase = (_in_zone(stored, person.time_zone) for stored in (person.valid_until, person.expires_at))
        if erase and datetime.fromisoformat(erase) <= datetime.now(UTC):  # the upgrade must not erase anyone early
            erase = max(erase, person.expires_at, key=datetime.fromisoformat)
        if end and erase:
            erase = max(erase, end, key=datetime.fromisoformat)
        if (end, erase) != (person.valid_until, person.expires_at):
            connection.execute(update, {"end": end, "erase": erase, "id": person.id})
    update_first_expiries()


def _in_zone(stored: str | None, time_zone: str) -> str | None:
    """Move a last day that was stored as 23:59:59 on UTC, which was every gallery's first zone, into `time_zone`."""
    if not stored or not stored.endswith("T23:59:59+00:00") or stored.startswith(("0001", "9999")):
        return stored
    end = datetime.combine(date.fromisoformat(stored[:10]), time(23, 59, 59, fold=1), ZoneInfo(time_zone))
    return end.astimezone(UTC).isoformat()


def _correct_imported_settings() -> None:
    """Replace the values that an import could store, but that the API refuses."""
    op.execute("UPDATE galleries SET photo_check_threshold = 0.5 WHERE photo_check_threshold IN (0, 1)")
    op.execute("UPDATE galleries SET checkin_interval_seconds = 10 WHERE checkin_interval_seconds < 10")
    op.execute("UPDATE galleries SET checkin_interval_seconds = 86400 WHERE checkin_interval_seconds > 86400")


def _add_sync_memory() -> None:
    add_column("identities", "sheet_history", sa.JSON)
    op.create_table(
        "sync_states",
        owner("gallery_id", "galleries.id", primary_key=True),
        *required(choices=sa.JSON),
        sa.Column("last_list", sa.JSON),
    )
    op.create_table(
        "erased_files",
        owner("gallery_id", "galleries.id", primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        *required(hash_key=sa.Text),
    )


def _add_invitations() -> None:
    # In plain SQL, because Alembic cannot add a column with a foreign key on SQLite.
    op.execute("ALTER TABLE gallery_keys ADD COLUMN identity_id TEXT REFERENCES identities (id) ON DELETE CASCADE")
    op.create_index("ix_gallery_keys_identity", "gallery_keys", ["identity_id"])
    add_column("gallery_keys", "expires_at", sa.Text)
    add_column("gallery_keys", "attempts", sa.Integer, default="0")
    add_column("identities", "consent", sa.JSON)
    add_column("images", "by_invitation", sa.Boolean, default=sa.false())
    for name in ("consent_text", "invitation_url"):
        add_column("galleries", name, sa.Text, default="")


def _add_doors() -> None:
    add_column("checkins", "door", sa.Text)
    op.create_table(
        "doors",
        owner("gallery_id", "galleries.id", primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        *required(reported_at=sa.Text, picture=sa.Text, counts=sa.JSON),
    )
    op.create_table(
        "misses",
        serial_id(),
        owner("gallery_id", "checkin_logs.gallery_id"),
        owner("identity_id", "identities.id", nullable=True),
        *padding(),  # the time of a lapsed member's visit is personal
        *required(at=sa.Text, door=sa.Text, face_width=sa.Integer, reason=sa.Text, backdated=sa.Boolean),
        sa.Index("ix_misses_gallery", "gallery_id", "id"),
        sa.Index("ix_misses_backdated", "gallery_id", "backdated", "id"),
        sa.Index("ix_misses_identity", "identity_id"),
        sqlite_autoincrement=True,
    )
