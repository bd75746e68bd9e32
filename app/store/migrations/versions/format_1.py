"""Store format 1."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "galleries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        *_required(recipe=sa.JSON, kind=sa.Text, revision=sa.BigInteger, token=sa.Text, epoch=sa.Text),
    )
    op.create_table(
        "models",
        _owner("gallery_id", "galleries", primary_key=True),
        *_required(fit_id=sa.Text, image_count=sa.Integer, fingerprint=sa.Text),
        *_padding(),
        *_required(data=sa.LargeBinary),
    )
    op.create_table(
        "identities",
        sa.Column("id", sa.Text, primary_key=True),
        _owner("gallery_id", "galleries", index=True),
        *_required(created_at=sa.Text),
        *_padding(),
        *_required(name=sa.Text, metadata=sa.JSON),
    )
    op.create_table(
        "images",
        sa.Column("id", sa.Text, primary_key=True),
        _owner("gallery_id", "galleries"),
        _owner("identity_id", "identities", index=True),
        *_required(position=sa.BigInteger, digest=sa.Text, has_ear=sa.Boolean, created_at=sa.Text),
        sa.UniqueConstraint("gallery_id", "position"),
        sa.UniqueConstraint("gallery_id", "digest"),
    )
    op.create_table(
        "pictures",
        _owner("image_id", "images", primary_key=True),
        *_padding(),
        *_required(filename=sa.Text),
        sa.Column("box", sa.JSON),
        *_required(crop=sa.LargeBinary),
        sa.Column("region", sa.LargeBinary),
        sa.Column("ear", sa.LargeBinary),
    )
    op.create_table(
        "descriptors",
        _owner("image_id", "images", primary_key=True),
        sa.Column("modality", sa.Text, primary_key=True),
        *_required(checksum=sa.BigInteger),
        *_padding(),
        *_required(vector=sa.LargeBinary),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_required(at=sa.Text, gallery=sa.Text, action=sa.Text),
        sa.Column("request_id", sa.Text),
        *_required(subjects=sa.JSON),
        sa.Index("ix_audit_gallery", "gallery", "id"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # These do not compress, and trying to is most of the cost of writing them.
        op.execute("ALTER TABLE models ALTER data SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE descriptors ALTER vector SET STORAGE EXTERNAL")


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _owner(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, sa.Text, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, **options)


def _padding() -> list[sa.Column[Any]]:
    """On SQLite, push the columns that follow out of the B-tree page and into overflow pages.

    `secure_delete` zeroes a deleted row, but not the copies that rebalancing left in the unused parts of other
    B-tree pages. Overflow pages are never copied, and are zeroed whole. For the same reason, nothing personal
    may be indexed.
    """
    if op.get_bind().dialect.name != "sqlite":
        return []
    return [sa.Column("padding", sa.LargeBinary, server_default=sa.text("(zeroblob(4096))"))]
