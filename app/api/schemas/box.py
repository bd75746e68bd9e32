"""Where a face is."""

from pydantic import BaseModel


class Box(BaseModel):
    """Whole pixels of the upright image."""

    x: int
    y: int
    width: int
    height: int
