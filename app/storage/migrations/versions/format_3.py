"""Store format 3."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_membership_end()
    _add_gallery_settings()
    op.execute("DELETE FROM models")  # each is fitted again on first use


def _add_membership_end() -> None:
    """Personal, so it follows the padding and has no index."""
    op.add_column("identities", sa.Column("valid_until", sa.Text))


def _add_gallery_settings() -> None:
    op.add_column("galleries", sa.Column("time_zone", sa.Text, nullable=False, server_default="UTC"))
