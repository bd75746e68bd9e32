"""Store format 2: memberships, API keys, check-ins, and several descriptors for each image."""

import sqlalchemy as sa
from alembic import op

from . import add_column, owner, padding, required, serial_id


def upgrade() -> None:
    # An external id is personal, so it has no unique index. The gallery's lock keeps external ids unique.
    for name in ("external_id", "consented_at", "expires_at"):
        add_column("identities", name, sa.Text)
    _add_keys()
    _add_checkins()
    _add_reserved_names()
    _key_descriptors_by_kind()


def _add_keys() -> None:
    op.create_table(
        "gallery_keys",
        sa.Column("id", sa.Text, primary_key=True),
        owner("gallery_id", "galleries.id", index=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        *required(role=sa.Text, created_at=sa.Text),
        *padding(),
        *required(label=sa.Text),
    )
    op.create_index("ix_audit_action", "audit", ["action"])


def _add_checkins() -> None:
    """The time of a check-in is personal, and follows the padding. The person's id is in the audit trail anyway."""
    op.create_table(
        "checkin_logs",
        owner("gallery_id", "galleries.id", primary_key=True),
        *required(keep_days=sa.Integer),
    )
    op.create_table(
        "checkins",
        serial_id(),
        owner("gallery_id", "checkin_logs.gallery_id"),
        owner("identity_id", "identities.id"),
        *padding(),
        *required(at=sa.Text),
        sa.Index("ix_checkins_gallery", "gallery_id", "id"),
        sa.Index("ix_checkins_identity", "identity_id", "id"),
        sqlite_autoincrement=True,  # a reused id would lie behind a reader's cursor
    )


def _key_descriptors_by_kind() -> None:
    """Let an image have several descriptors of its face. A gallery's kinds follow from its recipe and network."""
    op.execute("ALTER TABLE descriptors RENAME COLUMN modality TO kind")
    op.execute(
        """UPDATE descriptors SET kind = (
            SELECT CASE
                WHEN descriptors.kind = 'face' THEN galleries.kind
                WHEN galleries.kind = 'pixels' THEN 'ear-pixels'
                ELSE 'ear-texture-1'
            END
            FROM images JOIN galleries ON galleries.id = images.gallery_id WHERE images.id = descriptors.image_id
        )"""
    )
    op.execute("ALTER TABLE galleries RENAME COLUMN kind TO network")
    op.execute(
        "UPDATE galleries SET network = CASE WHEN substr(network, 1, 7) = 'neural-' THEN substr(network, 8) ELSE '' END"
    )
    op.execute("DELETE FROM models")  # each model is fitted again on first use


def _add_reserved_names() -> None:
    op.create_table(
        "reserved_names",
        sa.Column("id", sa.Text, primary_key=True),
        owner("gallery_id", "galleries.id", index=True),
        *padding(),
        *required(name=sa.Text),
    )
