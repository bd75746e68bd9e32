"""The query options that hold a time."""

import re
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator


def _with_plus(text: str | None) -> str | None:
    """The + of a zone arrives as a space, unless the caller escaped it."""
    return text and re.sub(r"(:[\d.]+) (?=[\d:]+$)", r"\1+", text)


TimeText = Annotated[str | None, AfterValidator(_with_plus)]

_FORM = "A time, or a day, which means its start. Without a zone, it is in the gallery's `time_zone`."
Since = Annotated[TimeText, Query(max_length=64, description=f"From then on. {_FORM}", examples=["2026-01-01"])]
Until = Annotated[TimeText, Query(max_length=64, description=f"Before then. {_FORM}", examples=["2036-01-01"])]
