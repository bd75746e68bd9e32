"""Routes that enrol images: for one person, in place of a stored image, or from a zip of many people."""

import re
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, cast
from zipfile import ZipFile

from fastapi import Query, Request
from pydantic import BaseModel, Field

from ...errors import Code, KernelfaceError
from ...gallery import folders, zips
from ...gallery.enrolment import SkippedImage, Upload, no_usable_image_error
from ...gallery.names import DEFAULT_GALLERY, PersonSelector, clean_filename
from ...imaging.formats import MAX_IMAGE_BYTES
from ...imaging.sample import Point
from ...store.store import Store
from ..http.forms import WHO_CODES, FileField, Form, FormData, Part, TextField
from ..http.parameters import Cropped, Gallery, IfPersonVersion
from ..http.problems import MODEL_CODES
from ..http.roles import Caller, Role
from ..http.routing import MIB, Router
from ..http.workers import Backend, Queue
from ..invitations import CONSENT, enrol_by_invitation
from . import enrolment, records
from .enrolment import ArchiveEnrolment, Enrolment, EnrolOptions
from .identities import CONSENTED_AT, EXPIRES_AT, VALID_UNTIL

router = Router(tags=["enrolment"])

MAX_ARCHIVE_FILES = 10_000
MAX_UNZIPPED_BYTES = 4 * 2**30
_MAX_DIRECTORY_BYTES = 8 * 2**20
UNREADABLE_NAME = (
    "The zip does not say how this name is encoded. Send it again with `name_encoding` set to the code page of the "
    "computer that made it, such as cp850 for Western Europe, cp936 for China, or utf-8."
)
_NAME_FROM = (
    "Where a picture's person comes from. By default it is the folder's name, unless a single folder seems to hold "
    "many people. `folder` uses the folder's name even then. `file` uses the file's name, as for badge photos."
)

_ERRORS = (Code.NO_USABLE_IMAGE, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES)
_PERSON_ERRORS = (Code.STALE_REVISION, Code.EARS_NOT_ENABLED, *_ERRORS)
_Force = Annotated[bool, Query(description="Enrol a picture even if it clearly shows someone else.")]
_OnlyNew = Annotated[bool, Query(description="Refuse with `name_conflict` if the person is already enrolled.")]
_Replace = Annotated[bool, Query(description="Erase the person's other images, unless no new image is usable.")]

_TIME = "A time in ISO 8601, or a day in the gallery's time zone."
_IMAGES = Form(
    "Enrol",
    takes_json=True,
    may_use_disk=True,
    identity=TextField("The person's name. A new name creates the person."),
    images=FileField("Photos of that person, or 92x112 face crops.", repeated=True),
    point=TextField("For one photo of several people: `x,y` of any pixel in the wanted face."),
    ear=FileField(
        "In a face + ear gallery: one ear crop for each image, in the same order.", required=False, repeated=True
    ),
    external_id=TextField(
        "Your own id for the person, such as a member number. A new id creates the person, and serves as the name "
        "if none is sent. With the `identity_id` of a person who has no external id, it becomes theirs."
    ),
    identity_id=TextField("The id of someone who is enrolled. It never creates anyone."),
    metadata=TextField("A JSON object, which replaces their metadata.", "object"),
    consented_at=TextField(f"{CONSENTED_AT} {_TIME}"),
    valid_until=TextField(f"{VALID_UNTIL} {_TIME}"),
    expires_at=TextField(f"{EXPIRES_AT} {_TIME}"),
    consent=CONSENT,
)
_REPLACEMENT = Form(
    "Replacement",
    may_use_disk=True,
    bare="image",
    image=FileField("A photo of the same person, or a 92x112 face crop."),
    ear=FileField("In a face + ear gallery: its ear crop.", required=False),
)
_ARCHIVE = Form("Archive", may_use_disk=True, archive=FileField("A zip with a folder, or a file, for each person."))


class Paths(BaseModel, extra="forbid"):
    paths: list[Annotated[str, Field(max_length=1_024)]] = Field(
        max_length=250_000, fail_fast=True, examples=[["s1/1.jpg"]]
    )
    name_from: folders.NameFrom | None = Field(None, description=_NAME_FROM)


class PlacedPath(BaseModel):
    path: str
    identity: str | None = Field(None, description="The name that the file would be enrolled under.")
    ignored: bool = Field(False, description="The file is hidden or is a note, so it is not a picture.")
    code: Code | None = Field(None, description="Why the file would be skipped.")
    detail: str | None = None
    parameter: str | None = Field(None, description="`name_from`, if that option would give the file a person.")


class FolderLayout(BaseModel):
    items: list[PlacedPath] = Field(description="One item for each path, in the order sent.")
    flat: bool = Field(description="All pictures are in one folder, and may show one person or many.")


@router.post(
    "/enrol",
    status_code=201,
    max_body=1024 * MIB,
    max_invitation_body=25 * MIB,  # a 50-megapixel phone photo takes up to 20 MB
    form=_IMAGES,
    errors=[*WHO_CODES, Code.UNPAIRED_EARS, Code.TOO_MANY_ATTEMPTS, *_PERSON_ERRORS],
)
async def enrol(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    only_new: _OnlyNew = False,
    replace: _Replace = False,
    if_version: IfPersonVersion = None,
) -> Enrolment:
    """Add pictures to a person, creating the person if they are new. The next request already sees them.

    A bad file is skipped with its reason. Repeating a call is harmless.
    """
    if Caller.of(request).role is Role.INVITATION:
        return await enrol_by_invitation(request)
    async with _IMAGES.read(request) as form:
        if form["consent"]:
            raise KernelfaceError(Code.INVALID_REQUEST, "`consent` needs an invitation's key. Send `consented_at`.")
        options = EnrolOptions(
            point=_read_point(form.text("point")),
            who=form.person(),
            details=_read_details(form),
            only_new=only_new,
            if_version=if_version,
            cropped=cropped,
            force=force,
            replace_all=replace,
        )
        faces, ears = _uploads(form["images"]), _uploads(form["ear"])
        return await Backend.of(request).run(enrolment.enrol_person, gallery, faces, ears, options)


def _uploads(parts: list[Part]) -> list[Upload]:
    return [Upload(part.filename, part.read) for part in parts]


def _read_point(text: str | None) -> Point | None:
    if text is None:
        return None
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise KernelfaceError(Code.INVALID_REQUEST, "A `point` is x and y in pixels, such as 320,240.") from None
    return x, y


def _read_details(form: FormData) -> records.Details:
    details: dict[str, object] = {name: part.text() for name in records.TIME_FIELDS for part in form[name]}
    if (metadata := form.text("metadata")) is not None:
        details["metadata"] = records.parse_metadata(metadata)
    return details


@router.put(
    "/images/{image_id}",
    max_body=64 * MIB,
    form=_REPLACEMENT,
    errors=[Code.IMAGE_NOT_FOUND, Code.IDENTITY_NOT_FOUND, *_PERSON_ERRORS],
)
def replace_image(
    store: Store,
    form: FormData,
    image_id: str,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    dry_run: Annotated[bool, Query(description="Preview the result with its warnings, and change nothing.")] = False,
    if_version: IfPersonVersion = None,
) -> Enrolment:
    """Replace an image, even if it shows the wrong person. If the new picture is refused, nothing changes."""
    owner = PersonSelector(identity_id=records.owner_of(store.reader.current(gallery).roster, image_id))
    options = EnrolOptions(
        who=owner, replace_image_id=image_id, cropped=cropped, force=force, dry_run=dry_run, if_version=if_version
    )
    return enrolment.enrol_person(store, gallery, _uploads(form["image"]), _uploads(form["ear"]), options)


@router.post(
    "/enrol/archive", status_code=201, max_body=2048 * MIB, form=_ARCHIVE, errors=[Code.INVALID_ARCHIVE, *_ERRORS]
)
def enrol_archive(
    store: Store,
    form: FormData,
    gallery: Gallery = DEFAULT_GALLERY,
    cropped: Cropped = False,
    force: _Force = False,
    name_encoding: Annotated[
        zips.NameEncoding, Query(description="The code page of folder names, for a zip that does not state it.")
    ] = "auto",
    name_from: Annotated[folders.NameFrom | None, Query(description=_NAME_FROM)] = None,
) -> ArchiveEnrolment:
    """Enrol a zip of many people, in one fit, and report on each file."""
    with zips.open_zip(form["archive"][0].buffer, _MAX_DIRECTORY_BYTES) as archive:  # the form has no other part
        uploads, skipped = _read_archive(archive, name_encoding, name_from)
        try:
            return enrolment.enrol(store, gallery, uploads, EnrolOptions(cropped=cropped, force=force), skipped)
        except KernelfaceError as error:
            # A lone folder of different faces may hold files that are named after their people.
            is_lone_folder = name_from is None and len({upload.person for upload in uploads}) == 1
            codes = [image.code for image in cast(list[SkippedImage], error.extra.get("skipped", []))]
            if is_lone_folder and Code.NOT_SAME_PERSON in codes:
                raise KernelfaceError(error.code, f"{error.detail} {folders.NAME_FROM_FILE}", **error.extra) from error
            raise


def _read_archive(
    archive: ZipFile, name_encoding: zips.NameEncoding, name_from: folders.NameFrom | None
) -> tuple[list[Upload], list[SkippedImage]]:
    """Assign each file to its person, in natural order. Nothing is unpacked yet."""
    files = zips.list_files(archive, name_encoding)
    if len(files) > MAX_ARCHIVE_FILES:
        detail = f"A zip can hold {MAX_ARCHIVE_FILES:,} files, and this has {len(files):,}."
        raise KernelfaceError(Code.TOO_MANY_FILES, f"{detail} Split it, or use `kernelface enrol FOLDER`.")
    if sum(member.file_size for member in files) > MAX_UNZIPPED_BYTES:
        detail = f"The zip unpacks to more than {MAX_UNZIPPED_BYTES // 2**30} GiB. Split it."
        raise KernelfaceError(Code.TOO_LARGE, detail)
    layout = folders.read_layout(files, name_from)
    owners, uploads, skipped = layout.owners(), [], []
    for member in sorted(files, key=lambda member: folders.natural_key("/".join(files[member]))):
        path, owner = clean_filename("/".join(files[member])), owners.get(member)
        if owner is None:
            skipped.append(SkippedImage(path, Code.NO_PERSON_FOLDER, layout.reason))
        elif re.search(zips.UNDECODED_BYTE, owner):
            skipped.append(SkippedImage(path, Code.INVALID_NAME, UNREADABLE_NAME))
        else:
            uploads.append(Upload(path, partial(zips.read_member, archive, member, MAX_IMAGE_BYTES), owner))
    if layout.is_flat:
        error = no_usable_image_error(skipped)
        error.extra["skipped"] = [file._asdict() | {"parameter": "name_from"} for file in skipped]
        raise error
    return uploads, skipped


@router.post("/enrol/layout", role=Role.MANAGE, queue=Queue.READ, max_body=16 * MIB)
def preview_layout(store: Store, body: Paths) -> FolderLayout:
    """Find the person that each path would be enrolled as, if it were in a zip. Nothing is stored."""
    split = {path: PurePosixPath(path).parts for path in body.paths}
    files = {path: parts for path, parts in split.items() if parts and not folders.is_clutter(parts)}
    layout = folders.read_layout(files, body.name_from)
    owners, parameter = layout.owners(), "name_from" if layout.is_flat else None
    items = [PlacedPath(path=path, identity=owners.get(path), ignored=path not in files) for path in body.paths]
    for item in items:
        if item.identity is None and not item.ignored:
            item.code, item.detail, item.parameter = Code.NO_PERSON_FOLDER, layout.reason, parameter
    return FolderLayout(items=items, flat=layout.is_flat)
