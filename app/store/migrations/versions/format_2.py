"""Store format 2."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _add_membership()
    _add_keys()
    _add_checkins()
    _add_reserved_names()
    _key_descriptors_by_kind()


def _add_membership() -> None:
    """Personal, so they follow the padding and have no index. The gallery's lock keeps external ids unique."""
    for name in ("external_id", "consented_at", "expires_at"):
        op.add_column("identities", sa.Column(name, sa.Text))


def _add_keys() -> None:
    op.create_table(
        "gallery_keys",
        sa.Column("id", sa.Text, primary_key=True),
        _owner("gallery_id", "galleries.id", index=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("created_at", sa.Text, nullable=False),
        *_padding(),
        sa.Column("label", sa.Text, nullable=False),
    )
    op.create_index("ix_audit_action", "audit", ["action"])


def _add_checkins() -> None:
    """When a person came is personal, so the time follows the padding. Their id is in the audit trail anyway."""
    op.create_table(
        "checkin_logs",
        _owner("gallery_id", "galleries.id", primary_key=True),
        sa.Column("keep_days", sa.Integer, nullable=False),
    )
    op.create_table(
        "checkins",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        _owner("gallery_id", "checkin_logs.gallery_id"),
        _owner("identity_id", "identities.id"),
        *_padding(),
        sa.Column("at", sa.Text, nullable=False),
        sa.Index("ix_checkins_gallery", "gallery_id", "id"),
        sa.Index("ix_checkins_identity", "identity_id", "id"),
        sqlite_autoincrement=True,  # or the id of an erased row would come again, behind a reader's cursor
    )


def _key_descriptors_by_kind() -> None:
    """An image can now have several for one face. A gallery's kinds follow from its recipe and its network."""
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
    op.execute("DELETE FROM models")  # each is fitted again on first use


def _add_reserved_names() -> None:
    op.create_table(
        "reserved_names",
        sa.Column("id", sa.Text, primary_key=True),
        _owner("gallery_id", "galleries.id", index=True),
        *_padding(),
        sa.Column("name", sa.Text, nullable=False),
    )


def _owner(name: str, target: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, sa.Text, sa.ForeignKey(target, ondelete="CASCADE"), nullable=False, **options)


def _padding() -> list[sa.Column[Any]]:
    """As in format 1, which says why."""
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    return [sa.Column("padding", sa.LargeBinary, server_default=sa.text("(zeroblob(4096))"))] if on_sqlite else []
