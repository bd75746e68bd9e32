"""Store format 4."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    _add_distinct_pairs()
    _extend_webhooks()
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
