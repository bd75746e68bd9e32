"""Query options that several routes share."""

from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Query, Request
from pydantic import BaseModel, Field, ValidationError

from ..service.names import DEFAULT_GALLERY, GALLERY_PATTERN
from .problems import invalid_request

Gallery = Annotated[str, Query(pattern=GALLERY_PATTERN, description="Galleries are independent of each other.")]
Cropped = Annotated[
    bool, Query(description="The image is already a face crop: fit it to 92x112, and do not search it for a face.")
]


class ProbeOptions(BaseModel, frozen=True):
    """FastAPI takes a fifth of an identification to validate these, so each query string is validated once."""

    gallery: Gallery = DEFAULT_GALLERY
    top_k: int = Field(3, ge=1, le=100, description="How many of the nearest people to list.")
    reject_unknown: bool = Field(True, description="False gives the plain nearest neighbour, however far.")
    cropped: Cropped = False

    @classmethod
    def openapi(cls) -> dict[str, Any]:
        return {
            "parameters": [
                {"name": name, "in": "query", "required": False, "description": schema["description"], "schema": schema}
                for name, schema in cls.model_json_schema()["properties"].items()
            ]
        }


def probe_options(request: Request) -> ProbeOptions:
    return _parse(request.scope["query_string"])


@lru_cache(maxsize=128)
def _parse(query: bytes) -> ProbeOptions:
    try:
        return ProbeOptions.model_validate(dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)))
    except ValidationError as error:
        raise invalid_request([{**fault, "loc": ("query", *fault["loc"])} for fault in error.errors()]) from None
