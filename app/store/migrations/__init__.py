"""The store's migrations, one module for each format, and the helpers that they share.

A released migration must always produce the same tables, so a helper's result may never change.
"""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op


def required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def owner(name: str, target: str, *, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    """Return a foreign key, whose row is deleted together with the `target` row."""
    return sa.Column(name, sa.Text, sa.ForeignKey(target, ondelete="CASCADE"), nullable=nullable, **options)


def serial_id() -> sa.Column[Any]:
    """Return a primary key that the database numbers. SQLite does so only for the type INTEGER."""
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def padding() -> list[sa.Column[Any]]:
    """On SQLite, push the columns that follow out of the B-tree page and into overflow pages.

    `secure_delete` zeroes a deleted row, but not the copies that rebalancing left in the unused parts of other
    B-tree pages. Overflow pages are never copied, and are zeroed whole. So every column of personal data must follow
    the padding, and must have no index.
    """
    if op.get_bind().dialect.name != "sqlite":
        return []
    return [sa.Column("padding", sa.LargeBinary, server_default=sa.text("(zeroblob(4096))"))]


def add_column(table: str, name: str, type_: Any, default: Any = None) -> None:
    """Add a column, which is nullable unless it has a default."""
    op.add_column(table, sa.Column(name, type_, nullable=default is None, server_default=default))


def update_first_expiries() -> None:
    """Set `galleries.first_expiry` from the erase dates of each gallery's people."""
    connection, first_expiries = op.get_bind(), dict[str, float]()
    query = sa.text("SELECT gallery_id, expires_at FROM identities WHERE expires_at IS NOT NULL")
    for gallery_id, expires_at in connection.execute(query):
        seconds = datetime.fromisoformat(expires_at).timestamp()
        first_expiries[gallery_id] = min(seconds, first_expiries.get(gallery_id, seconds))
    update = sa.text("UPDATE galleries SET first_expiry = :seconds WHERE id = :id")
    for gallery_id, seconds in first_expiries.items():
        connection.execute(update, {"seconds": seconds, "id": gallery_id})
