"""Where a face is."""

from pydantic import BaseModel


class BoxJson(BaseModel):
    """Whole pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int
