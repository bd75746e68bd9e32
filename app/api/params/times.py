"""The query options that filter a log by time."""

import re
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator

from ...service.times import parse_time


def _bound(text: str, field: str) -> str:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        text += "T00:00:00Z"
    # The + of a zone arrives as a space, unless the caller escaped it.
    return parse_time(re.sub(r"(:[\d.]+) (?=[\d:]+$)", r"\1+", text), field)


def _since(text: str | None) -> str | None:
    """Logs hold whole seconds, so the second that it falls in counts."""
    return None if text is None else re.sub(r"\.\d+", "", _bound(text, "since"))


def _until(text: str | None) -> str | None:
    return None if text is None else _bound(text, "until")


_FORM = "A time with its zone, or a date, which means its start in UTC."
Since = Annotated[
    str | None,
    AfterValidator(_since),
    Query(max_length=64, description=f"From then on. {_FORM}", examples=["2026-01-01"]),
]
Until = Annotated[
    str | None,
    AfterValidator(_until),
    Query(max_length=64, description=f"Before then. {_FORM}", examples=["2036-01-01"]),
]
