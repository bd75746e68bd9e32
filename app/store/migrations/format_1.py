"""Store format 1: galleries, their people, images and models, and the audit trail."""

import sqlalchemy as sa
from alembic import op

from . import owner, padding, required, serial_id


def upgrade() -> None:
    op.create_table(
        "alembic_version",
        *required(version_num=sa.String(32)),
        sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
    )
    op.create_table(
        "galleries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        *required(recipe=sa.JSON, kind=sa.Text, revision=sa.BigInteger, token=sa.Text, epoch=sa.Text),
    )
    op.create_table(
        "models",
        owner("gallery_id", "galleries.id", primary_key=True),
        *required(fit_id=sa.Text, image_count=sa.Integer, fingerprint=sa.Text),
        *padding(),
        *required(data=sa.LargeBinary),
    )
    op.create_table(
        "identities",
        sa.Column("id", sa.Text, primary_key=True),
        owner("gallery_id", "galleries.id", index=True),
        *required(created_at=sa.Text),
        *padding(),
        *required(name=sa.Text, metadata=sa.JSON),
    )
    op.create_table(
        "images",
        sa.Column("id", sa.Text, primary_key=True),
        owner("gallery_id", "galleries.id"),
        owner("identity_id", "identities.id", index=True),
        *required(position=sa.BigInteger, digest=sa.Text, has_ear=sa.Boolean, created_at=sa.Text),
        sa.UniqueConstraint("gallery_id", "position"),
        sa.UniqueConstraint("gallery_id", "digest"),
    )
    op.create_table(
        "pictures",
        owner("image_id", "images.id", primary_key=True),
        *padding(),
        *required(filename=sa.Text),
        sa.Column("box", sa.JSON),
        *required(crop=sa.LargeBinary),
        sa.Column("region", sa.LargeBinary),
        sa.Column("ear", sa.LargeBinary),
    )
    op.create_table(
        "descriptors",
        owner("image_id", "images.id", primary_key=True),
        sa.Column("modality", sa.Text, primary_key=True),
        *required(checksum=sa.BigInteger),
        *padding(),
        *required(vector=sa.LargeBinary),
    )
    op.create_table(
        "audit",
        serial_id(),
        *required(at=sa.Text, gallery=sa.Text, action=sa.Text),
        sa.Column("request_id", sa.Text),
        *required(subjects=sa.JSON),
        sa.Index("ix_audit_gallery", "gallery", "id"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Models and vectors do not compress, and the attempt would be most of the cost of writing them.
        op.execute("ALTER TABLE models ALTER data SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE descriptors ALTER vector SET STORAGE EXTERNAL")
