"""The check-in log, as JSON and as CSV."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from io import StringIO

from pydantic import BaseModel, Field

from ...service.checkins.recording import Status

# Where the list separator is a semicolon, a spreadsheet starts a new cell at one, even within quotes.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0b\uff0d\uff1d\uff20])')


class CheckinOutcome(BaseModel):
    status: Status = Field(
        description="`repeat` if an earlier check-in stands for this visit, `unknown` if nobody was recognised, "
        "`lapsed` if the person's `valid_until` has passed, and `log_off` if the gallery keeps no check-ins."
    )
    at: datetime | None = Field(description="The time of the check-in that stands, if one does.")


class CheckinItem(BaseModel):
    id: int
    identity_id: str
    external_id: str | None = Field(examples=["1011"])
    identity: str = Field(description="The person's name, as it is now.", examples=["s1"])
    at: datetime


class CheckinPage(BaseModel):
    items: list[CheckinItem]
    next_cursor: str | None = Field(description="Null on the last page.")
    follow_cursor: str = Field(
        description="Send it as `cursor`, oldest first, for what was recorded after this page's items. None is missed."
    )


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    text = StringIO()
    cells = ([_FORMULA_START.sub(r"\1'", "" if value is None else str(value)) for value in row] for row in rows)
    csv.writer(text).writerows(cells)
    return text.getvalue()
