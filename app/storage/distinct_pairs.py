"""Pairs of people who look alike, and whom staff have confirmed to be two different people."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from .tables import distinct_pairs


def every(connection: Connection, gallery_id: str) -> set[frozenset[str]]:
    """Return each pair as the set of its two identity ids."""
    query = select(distinct_pairs.c.first_id, distinct_pairs.c.second_id)
    return {frozenset(row) for row in connection.execute(query.where(distinct_pairs.c.gallery_id == gallery_id))}


def add(connection: Connection, gallery_id: str, pairs: Iterable[frozenset[str]]) -> None:
    """Store the pairs that are not stored yet."""
    for pair in set(pairs) - every(connection, gallery_id):
        row = {"gallery_id": gallery_id, "first_id": min(pair), "second_id": max(pair)}
        connection.execute(distinct_pairs.insert(), row)
