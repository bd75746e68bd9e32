"""Store format 3: gallery settings, webhooks, the photo check, the change log, and people without a picture."""

from datetime import UTC, datetime
from secrets import token_hex
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

from . import add_column, owner, required, serial_id, update_first_expiries


def upgrade() -> None:
    add_column("identities", "valid_until", sa.Text)
    add_column("identities", "sheet_photo", sa.JSON)
    _drop_moved_filenames()
    _add_gallery_settings()
    _extend_checkins()
    _add_webhooks()
    _make_people_of_reserved_names()
    _add_change_log()
    add_column("galleries", "first_expiry", sa.Float)
    update_first_expiries()
    _add_secrets()
    _mark_chosen_recipes()
    _add_photo_check()
    op.execute("DELETE FROM models")  # each model is fitted again on first use


def _drop_moved_filenames() -> None:
    """Clear the file names of pictures that were moved to someone else, which may name the former owner."""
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
    add_column("galleries", "checkin_interval_seconds", sa.Integer, default="60")
    add_column("galleries", "compreface_checkins", sa.Boolean, default=sa.false())
    add_column("galleries", "checkin_history", sa.Text, default="")
    # Random, because a store that is restored from a backup of format 2 is migrated again, into another history.
    op.execute(f"UPDATE galleries SET checkin_history = '{uuid4()}'")
    add_column("checkins", "last_seen_at", sa.Text)
    add_column("checkins", "source", sa.Text, default="face")
    add_column("checkins", "distance_ratio", sa.Float)
    add_column("checkins", "photo_check", sa.Text)
    add_column("checkins", "backdated", sa.Boolean, default=sa.false())
    add_column("checkins", "entered_at", sa.Text)
    op.create_index("ix_checkins_backdated", "checkins", ["gallery_id", "backdated", "id"])


def _add_webhooks() -> None:
    op.create_table(
        "webhooks",
        owner("gallery_id", "galleries.id", primary_key=True),
        *required(url=sa.Text, secret=sa.Text, delivered_id=sa.BigInteger, failures=sa.Integer),
        sa.Column("last_error", sa.Text),
        *required(not_before=sa.Float),
        sa.Column("lease", sa.Text),
    )


def _make_people_of_reserved_names() -> None:
    """Turn each reserved name into a person with no picture. Names that differ only in case become one person."""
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


def _add_change_log() -> None:
    """The log has no foreign key, because its triggers also fire while a gallery is being deleted."""
    op.create_table(
        "changes",
        serial_id(),
        *required(gallery_id=sa.Text),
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


def _add_photo_check() -> None:
    add_column("galleries", "photo_check", sa.Text, default="off")
    add_column("galleries", "photo_check_threshold", sa.Float, default="0.5")
    op.create_table(
        "photo_checks",
        owner("gallery_id", "galleries.id", primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        *required(finding=sa.Text),
    )


def _mark_chosen_recipes() -> None:
    """Find chosen recipes in the audit trail. A change of settings is logged as a choice is, so it counts too."""
    add_column("galleries", "recipe_chosen", sa.Boolean, default=sa.false())
    op.execute(
        """UPDATE galleries SET recipe_chosen = EXISTS (
            SELECT 1 FROM audit
            WHERE gallery = galleries.name AND action IN ('set_recipe', 'import') AND id > (
                SELECT coalesce(max(id), 0) FROM audit WHERE gallery = galleries.name AND action = 'delete_gallery'
            )
        )"""
    )


def _add_secrets() -> None:
    add_column("galleries", "secret", sa.Text, default="")
    connection, update = op.get_bind(), sa.text("UPDATE galleries SET secret = :secret WHERE id = :id")
    for gallery_id in connection.scalars(sa.text("SELECT id FROM galleries")).all():
        connection.execute(update, {"secret": token_hex(), "id": gallery_id})
