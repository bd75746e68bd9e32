"""Store format 3."""

from datetime import UTC, datetime
from secrets import token_hex
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_membership_end()
    _add_sheet_photos()
    _drop_moved_filenames()
    _add_gallery_settings()
    _extend_checkins()
    _add_webhooks()
    _make_people_of_reserved_names()
    _note_changes()
    _add_first_expiry()
    _add_secrets()
    _mark_chosen_recipes()
    _add_photo_check()
    op.execute("DELETE FROM models")  # each is fitted again on first use


def _add_membership_end() -> None:
    """Personal, so it follows the padding and has no index."""
    op.add_column("identities", sa.Column("valid_until", sa.Text))


def _add_sheet_photos() -> None:
    op.add_column("identities", sa.Column("sheet_photo", sa.JSON))


def _drop_moved_filenames() -> None:
    """A picture that was moved to someone else kept its file name, which may hold its former owner's."""
    connection = op.get_bind()
    moves = sa.text("SELECT subjects FROM audit WHERE action = 'move_image'").columns(subjects=sa.JSON)
    for subjects in connection.scalars(moves).all():
        update = sa.text("UPDATE pictures SET filename = '' WHERE image_id = :id")
        connection.execute(update, {"id": subjects["image_ids"][0]})


def _add_gallery_settings() -> None:
    """The time zone takes over a column that is no longer needed, as SQLite before 3.35 cannot drop one."""
    op.execute("ALTER TABLE galleries RENAME COLUMN epoch TO time_zone")
    op.execute("UPDATE galleries SET time_zone = 'UTC'")
    op.execute("UPDATE galleries SET revision = 1 WHERE revision = 0")  # 0 now means that there is no such gallery


def _extend_checkins() -> None:
    op.add_column("galleries", sa.Column("checkin_interval_seconds", sa.Integer, nullable=False, server_default="60"))
    op.add_column("galleries", sa.Column("compreface_checkins", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("galleries", sa.Column("checkin_history", sa.Text, nullable=False, server_default=""))
    # Random, because a store that is restored from a backup of format 2 is migrated again, into another history.
    op.execute(f"UPDATE galleries SET checkin_history = '{uuid4()}'")
    # Random, since a backup from before this migration can be restored and migrated again.
    op.execute(sa.text("UPDATE galleries SET checkin_history = :history").bindparams(history=str(uuid4())))
    op.add_column("checkins", sa.Column("last_seen_at", sa.Text))
    op.add_column("checkins", sa.Column("source", sa.Text, nullable=False, server_default="face"))
    op.add_column("checkins", sa.Column("distance_ratio", sa.Float))
    op.add_column("checkins", sa.Column("photo_check", sa.Text))
    op.add_column("checkins", sa.Column("backdated", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("checkins", sa.Column("entered_at", sa.Text))
    op.create_index("ix_checkins_backdated", "checkins", ["gallery_id", "backdated", "id"])


def _add_webhooks() -> None:
    op.create_table(
        "webhooks",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("delivered_id", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text),
        sa.Column("not_before", sa.Float, nullable=False),
        sa.Column("lease", sa.Text),
    )


def _make_people_of_reserved_names() -> None:
    """A person no longer needs a picture. Two namesakes may have left the same name, in any letter case."""
    connection, now = op.get_bind(), datetime.now(UTC).isoformat(timespec="seconds")
    rows = connection.execute(sa.text("SELECT id, gallery_id, name FROM reserved_names ORDER BY id"))
    people = {(row.gallery_id, row.name.casefold()): row._asdict() | {"now": now} for row in rows}
    insert = (
        "INSERT INTO identities (id, gallery_id, created_at, name, metadata) "
        "VALUES (:id, :gallery_id, :now, :name, '{}')"
    )
    for person in people.values():
        connection.execute(sa.text(insert), person)
    op.drop_table("reserved_names")


def _note_changes() -> None:
    """It has no foreign key, because the triggers also fire while a gallery is being deleted."""
    op.create_table(
        "changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("gallery_id", sa.Text, nullable=False),
        sa.Column("identity_id", sa.Text),
        sa.Column("token", sa.Text),
        sa.Index("ix_changes_gallery", "gallery_id", "id"),
    )
    for table, person in (("identities", "id"), ("images", "identity_id")):
        for event, rows in (("insert", ["NEW"]), ("update", ["OLD", "NEW"]), ("delete", ["OLD"])):
            name = f"note_{event}_of_{table}"
            values = ", ".join(f"({row}.gallery_id, {row}.{person})" for row in rows)
            note = f"INSERT INTO changes (gallery_id, identity_id) VALUES {values};"
            trigger = f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW"
            if op.get_bind().dialect.name == "sqlite":
                op.execute(f"{trigger} BEGIN {note} END")
            else:
                body = f"$$ BEGIN {note} RETURN NULL; END $$"
                op.execute(f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}")
                op.execute(f"{trigger} EXECUTE FUNCTION {name}()")


def _add_first_expiry() -> None:
    op.add_column("galleries", sa.Column("first_expiry", sa.Float))
    connection, first = op.get_bind(), dict[str, float]()
    query = sa.text("SELECT gallery_id, expires_at FROM identities WHERE expires_at IS NOT NULL")
    for gallery_id, expires_at in connection.execute(query):
        first[gallery_id] = min(datetime.fromisoformat(expires_at).timestamp(), first.get(gallery_id, float("inf")))
    for gallery_id, seconds in first.items():
        update = sa.text("UPDATE galleries SET first_expiry = :seconds WHERE id = :id")
        connection.execute(update, {"seconds": seconds, "id": gallery_id})


def _add_photo_check() -> None:
    op.add_column("galleries", sa.Column("photo_check", sa.Text, nullable=False, server_default="off"))
    op.add_column("galleries", sa.Column("photo_check_threshold", sa.Float, nullable=False, server_default="0.5"))
    op.create_table(
        "photo_checks",
        sa.Column("gallery_id", sa.Text, sa.ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("finding", sa.Text, nullable=False),
    )


def _mark_chosen_recipes() -> None:
    """Only the audit trail can tell. It shows a change of settings as it does a choice, so both count as one."""
    op.add_column("galleries", sa.Column("recipe_chosen", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute(
        """UPDATE galleries SET recipe_chosen = EXISTS (
            SELECT 1 FROM audit
            WHERE gallery = galleries.name AND action IN ('set_recipe', 'import') AND id > (
                SELECT coalesce(max(id), 0) FROM audit WHERE gallery = galleries.name AND action = 'delete_gallery'
            )
        )"""
    )


def _add_secrets() -> None:
    op.add_column("galleries", sa.Column("secret", sa.Text, nullable=False, server_default=""))
    connection, update = op.get_bind(), sa.text("UPDATE galleries SET secret = :secret WHERE id = :id")
    for gallery_id in connection.scalars(sa.text("SELECT id FROM galleries")).all():
        connection.execute(update, {"secret": token_hex(), "id": gallery_id})
