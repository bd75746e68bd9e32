"""Whose picture each path of a folder is."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ...enrolment.folders import NameFrom, is_clutter, read_layout
from ...errors import Code

NAME_FROM = (
    "`file` takes each file's name as its person, as for badge photos. By default its folder's name is taken, but not "
    "that of a lone folder that seems to hold many people. `folder` takes that too."
)


class Paths(BaseModel):
    model_config = ConfigDict(extra="forbid")

    paths: list[Annotated[str, Field(max_length=1_024)]] = Field(
        max_length=250_000, fail_fast=True, examples=[["s1/1.jpg"]]
    )
    name_from: NameFrom | None = Field(None, description=NAME_FROM)


class PlacedPath(BaseModel):
    path: str
    identity: str | None = Field(None, description="The name that it would be enrolled under.")
    ignored: bool = Field(False, description="It is a hidden file or a note, and was never meant as a picture.")
    code: Code | None = Field(None, description="Why it would be skipped.")
    detail: str | None = None
    parameter: str | None = Field(None, description="`name_from`, where that would give it a person.")


class FolderLayout(BaseModel):
    items: list[PlacedPath] = Field(description="One for each path, in the order sent.")
    flat: bool = Field(description="The pictures lie together. Ask whether they are one person's, or one each.")


def folder_layout(paths: Sequence[str], name_from: NameFrom | None) -> FolderLayout:
    items = [PlacedPath(path=path, ignored=True) for path in paths]
    kept = [(item, parts) for item in items if (parts := PurePosixPath(item.path).parts) and not is_clutter(parts)]
    layout = read_layout([parts for _, parts in kept], name_from)
    for (item, _), person in zip(kept, layout.people, strict=True):
        item.ignored, item.identity = False, person
        if person is None:
            item.code, item.detail = Code.NO_PERSON_FOLDER, layout.reason
            item.parameter = "name_from" if layout.flat else None
    return FolderLayout(items=items, flat=layout.flat)
