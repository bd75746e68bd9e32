"""What the photo check found of a gallery's latest visits. A row has no person and no time."""

from sqlalchemy import Connection, func, literal, select

from .tables import galleries, photo_checks

KEPT = 200


def add(connection: Connection, gallery_id: str, finding: str) -> None:
    """Under the log's lock."""
    own = photo_checks.c.gallery_id == gallery_id
    number = 1 + (connection.scalar(select(func.max(photo_checks.c.number)).where(own)) or 0)
    # If the gallery was deleted since the visit, nothing is selected, and so nothing added.
    row = select(galleries.c.id, literal(number), literal(finding)).where(galleries.c.id == gallery_id)
    held = row.with_for_update(read=True, key_share=True)
    connection.execute(photo_checks.insert().from_select(list(photo_checks.c), held))
    connection.execute(photo_checks.delete().where(own, photo_checks.c.number <= number - KEPT))


def counts(connection: Connection, gallery_id: str) -> dict[str, int]:
    query = select(photo_checks.c.finding, func.count()).where(photo_checks.c.gallery_id == gallery_id)
    return dict(connection.execute(query.group_by(photo_checks.c.finding)).all())


def forget(connection: Connection, gallery_id: str) -> None:
    connection.execute(photo_checks.delete().where(photo_checks.c.gallery_id == gallery_id))
