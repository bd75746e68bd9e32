"""Query options that several routes share."""

from typing import Annotated

from fastapi import Path, Query

from ...service.names import GALLERY_PATTERN

Gallery = Annotated[
    str,
    Query(
        pattern=GALLERY_PATTERN,
        description="Galleries are independent of each other. Left out, it is the key's own, or else `default`.",
    ),
]
GalleryName = Annotated[str, Path(pattern=GALLERY_PATTERN)]
IfGalleryVersion = Annotated[
    str | None, Query(max_length=64, description="The gallery's `version` as you saw it. If it has changed since: 409.")
]
IfPersonVersion = Annotated[
    str | None, Query(max_length=64, description="The person's `version` as you saw it. If it has changed since: 409.")
]
Cropped = Annotated[
    bool, Query(description="The image is a face crop, to be fitted to 92x112. A whole photo is still taken as one.")
]
TopK = Annotated[int, Query(ge=1, le=100, description="How many of the nearest people to list.")]
RejectUnknown = Annotated[bool, Query(description="False gives the plain nearest neighbour, however far.")]
