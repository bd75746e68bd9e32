"""A reader's place in the log, which holds only in the history that it came from.

A restore or an import gives ids again, so a cursor names its history. A database that was put back by other means,
such as a copy of its file, keeps that name. It shows by the cursor's own row, which is yet to come or is another.
"""

import re
from typing import NamedTuple, Self
from zlib import crc32

from sqlalchemy import Connection

from ...errors import Code, KernelfaceError
from ...storage import checkins
from ...storage.galleries import GalleryRow

_FORM = re.compile(r"([0-9]{1,18})(?:\.(\w*)\.(\w*)(?:\.([0-9]{1,18})\.([0-9]{1,18}))?)?(?:-([0-9]{1,18}))?")


class Cursor(NamedTuple):
    last_id: int = 0  # of the newest row that the reader has been given
    history: str = ""
    row_stamp: str = ""
    # While paging newest first: the rows that are still to come lie between these ids.
    between: tuple[int, int] | None = None
    last_removal_id: int = 0  # the audit id of the last removal that the reader has been given

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text or "0")
        if not found:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "The cursor is not one of this log's. Send a page's cursor unchanged."
            )
        last_id, history, row_stamp, after, before, removal_id = found.groups("")
        between = (int(after), int(before)) if before else None
        return cls(int(last_id), history, row_stamp, between, int(removal_id or 0))

    def __str__(self) -> str:
        place = ".".join(map(str, (self.last_id, self.history, self.row_stamp, *(self.between or ()))))
        return f"{place}-{self.last_removal_id}"

    def past(self, gallery: GalleryRow, row: checkins.CheckinRow) -> Self:
        return self._replace(last_id=row.id, row_stamp=_stamp(gallery.id, row.at))

    def checked(self, connection: Connection, gallery: GalleryRow) -> Self:
        """This cursor, with the gallery's history."""
        history = _stamp(gallery.id, gallery.checkin_history) if gallery.id else ""
        if self.history not in ("", history) or not self._fits_its_row(connection):
            raise KernelfaceError(
                Code.STALE_CURSOR,
                "The cursor is from another history of the log: since then the gallery was restored, imported or "
                "deleted. Start again without it, with `since` set to the time of the last check-in that you have.",
            )
        return self._replace(history=history)

    def _fits_its_row(self, connection: Connection) -> bool:
        if not self.last_id:
            return True
        if origin := checkins.gallery_and_time(connection, self.last_id):
            return self.row_stamp in ("", _stamp(*origin))
        return self.last_id <= checkins.last_id_given(connection)  # then it was erased


def _stamp(*parts: str) -> str:
    return f"{crc32(' '.join(parts).encode()):08x}"
