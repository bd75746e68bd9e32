"""Store format 4."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    _add_distinct_pairs()
    _extend_webhooks()
    _add_removed_stays()
    _add_clock()
    _mend_dates()
    _mend_imported_settings()
    _add_sync_memory()
    _add_invitations()
    _add_doors()
    op.execute("DELETE FROM models")  # each is fitted again on first use


def _add_distinct_pairs() -> None:
    op.create_table(
        "distinct_pairs",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), nullable=False),
        sa.Column("first_id", sa.Text, sa.ForeignKey("identities.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("second_id", sa.Text, sa.ForeignKey("identities.id", ondelete="CASCADE"), primary_key=True),
        sa.Index("ix_distinct_pairs_second", "second_id"),
    )


def _extend_webhooks() -> None:
    op.add_column("webhooks", sa.Column("delivered_removal_id", sa.BigInteger))
    op.add_column("webhooks", sa.Column("disabled", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_audit_gallery_action", "audit", ["gallery", "action", "id"])


def _add_removed_stays() -> None:
    op.create_table(
        "removed_stays",
        sa.Column("identity_id", sa.Text, sa.ForeignKey("identities.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("checkin_logs.gallery_id", ondelete="CASCADE"), nullable=False),
        sa.Column("last_seen_at", sa.Text, nullable=False),
    )


def _add_clock() -> None:
    """The first reading is the time of the last audited change, since the clock may be wrong right now."""
    table = op.create_table(
        "clock",
        sa.Column("seen_at", sa.Float, primary_key=True),
        sa.Column("trusted_at", sa.Float, nullable=False),
        sa.Column("held_until", sa.Float),
    )
    if last_change := op.get_bind().scalar(sa.text("SELECT at FROM audit ORDER BY id DESC LIMIT 1")):
        seconds = datetime.fromisoformat(last_change).timestamp()
        op.bulk_insert(table, [{"seen_at": seconds, "trusted_at": seconds}])


def _mend_dates() -> None:
    """Move days that were left on UTC into the gallery's zone, and erase nobody before their membership ends."""
    connection, first_expiries = op.get_bind(), dict[str, float]()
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
        if erase:
            seconds = datetime.fromisoformat(erase).timestamp()
            first_expiries[person.gallery_id] = min(seconds, first_expiries.get(person.gallery_id, seconds))
    for gallery_id, seconds in first_expiries.items():
        update = sa.text("UPDATE galleries SET first_expiry = :seconds WHERE id = :id")
        connection.execute(update, {"seconds": seconds, "id": gallery_id})


def _in_zone(stored: str | None, time_zone: str) -> str | None:
    """Every gallery began on UTC, where a last day was stored as 23:59:59. Setting the zone did not move it."""
    if not stored or not stored.endswith("T23:59:59+00:00") or stored.startswith(("0001", "9999")):
        return stored
    end = datetime.combine(date.fromisoformat(stored[:10]), time(23, 59, 59, fold=1), ZoneInfo(time_zone))
    return end.astimezone(UTC).isoformat()


def _mend_imported_settings() -> None:
    """An import could store values that the API refuses."""
    op.execute("UPDATE galleries SET photo_check_threshold = 0.5 WHERE photo_check_threshold IN (0, 1)")
    op.execute("UPDATE galleries SET checkin_interval_seconds = 10 WHERE checkin_interval_seconds < 10")
    op.execute("UPDATE galleries SET checkin_interval_seconds = 86400 WHERE checkin_interval_seconds > 86400")


def _add_sync_memory() -> None:
    op.add_column("identities", sa.Column("sheet_history", sa.JSON))  # personal, so it follows the padding
    op.create_table(
        "sync_states",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("choices", sa.JSON, nullable=False),
        sa.Column("last_list", sa.JSON),
    )
    op.create_table(
        "erased_files",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("hash_key", sa.Text, nullable=False),
    )


def _add_invitations() -> None:
    # In plain SQL, because Alembic cannot add a column with a foreign key on SQLite.
    op.execute("ALTER TABLE gallery_keys ADD COLUMN identity_id TEXT REFERENCES identities (id) ON DELETE CASCADE")
    op.create_index("ix_gallery_keys_identity", "gallery_keys", ["identity_id"])
    op.add_column("gallery_keys", sa.Column("expires_at", sa.Text))
    op.add_column("gallery_keys", sa.Column("attempts", sa.Integer, nullable=False, server_default="0"))
    op.add_column("identities", sa.Column("consent", sa.JSON))
    op.add_column("images", sa.Column("by_invitation", sa.Boolean, nullable=False, server_default=sa.false()))
    for name in ("consent_text", "invitation_url"):
        op.add_column("galleries", sa.Column(name, sa.Text, nullable=False, server_default=""))


def _add_doors() -> None:
    op.add_column("checkins", sa.Column("door", sa.Text))
    op.create_table(
        "doors",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("reported_at", sa.Text, nullable=False),
        sa.Column("picture", sa.Text, nullable=False),
        sa.Column("counts", sa.JSON, nullable=False),
    )
    # When a lapsed member came is personal, so it follows the padding, which format_1.py explains.
    padding = sa.Column("padding", sa.LargeBinary, server_default=sa.text("(zeroblob(4096))"))
    op.create_table(
        "misses",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("checkin_logs.gallery_id", ondelete="CASCADE"), nullable=False),
        sa.Column("identity_id", sa.Text, sa.ForeignKey("identities.id", ondelete="CASCADE")),
        *([padding] if op.get_bind().dialect.name == "sqlite" else []),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("door", sa.Text, nullable=False),
        sa.Column("face_width", sa.Integer, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("backdated", sa.Boolean, nullable=False),
        sa.Index("ix_misses_gallery", "gallery_id", "id"),
        sa.Index("ix_misses_backdated", "gallery_id", "backdated", "id"),
        sa.Index("ix_misses_identity", "identity_id"),
        sqlite_autoincrement=True,
    )
