"""Store format 4."""

from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.execute("DELETE FROM models")  # each is fitted again on first use
