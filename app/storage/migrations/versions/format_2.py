"""Store format 2."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _add_membership()


def _add_membership() -> None:
    """Personal, so they follow the padding and have no index. The gallery's lock keeps external ids unique."""
    for name in ("external_id", "consented_at", "expires_at"):
        op.add_column("identities", sa.Column(name, sa.Text))
