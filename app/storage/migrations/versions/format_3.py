"""Store format 3."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_membership_end()
    _add_gallery_settings()
    _extend_checkins()
    _add_webhooks()
    op.execute("DELETE FROM models")  # each is fitted again on first use


def _add_membership_end() -> None:
    """Personal, so it follows the padding and has no index."""
    op.add_column("identities", sa.Column("valid_until", sa.Text))


def _add_gallery_settings() -> None:
    op.add_column("galleries", sa.Column("time_zone", sa.Text, nullable=False, server_default="UTC"))


def _extend_checkins() -> None:
    op.add_column("galleries", sa.Column("checkin_interval_seconds", sa.Integer, nullable=False, server_default="60"))
    op.add_column("galleries", sa.Column("compreface_checkins", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("galleries", sa.Column("checkin_history", sa.Text, nullable=False, server_default=""))
    op.add_column("checkins", sa.Column("last_seen_at", sa.Text))
    op.add_column("checkins", sa.Column("source", sa.Text, nullable=False, server_default="face"))
    op.add_column("checkins", sa.Column("distance_ratio", sa.Float))
    op.add_column("checkins", sa.Column("photo_check", sa.Text))
    op.add_column("checkins", sa.Column("backdated", sa.Boolean, nullable=False, server_default=sa.false()))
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
