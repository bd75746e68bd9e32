"""The route that syncs a gallery with a member list."""

from typing import Annotated

from fastapi import Query, Request
from pydantic import StringConstraints, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...gallery.names import DEFAULT_GALLERY
from ...store.store import Store
from ..http.forms import FileField, Form, FormData, Part, TextField
from ..http.parameters import Gallery, IfGalleryVersion
from ..http.problems import MODEL_CODES, DateOrder
from ..http.routing import MIB, Router
from ..http.workers import Backend
from .columns import FIELDS, parse_choices
from .photos import MAX_FILES, Folder
from .schemas import MissingAction, SyncReport
from .service import SyncOptions, sync

router = Router(tags=["people"])

_CODES = (Code.INVALID_SHEET, Code.AMBIGUOUS_DATES, Code.PHOTOS_NEEDED, Code.MANY_MISSING, Code.INVALID_ARCHIVE)
_FORM = Form(
    "Sync",
    may_use_disk=True,
    sheet=FileField("The member list, as CSV, Excel or OpenDocument."),
    photos=FileField("A zip of the files that the `photo` column names.", required=False),
    checksums=TextField(
        "To send only new photos: a JSON object that gives each file's path its SIZE-CRC32, as in "
        '{"1011.jpg": "48211-0a1b2c3d"}. A 409 `photos_needed` then lists those to put in `photos`.'
    ),
)
_CHECKSUMS = TypeAdapter(
    dict[
        Annotated[str, StringConstraints(max_length=1_000)],
        Annotated[str, StringConstraints(pattern=r"^[0-9]{1,15}-[0-9a-f]{8}$")],
    ]
)
_Text = Annotated[str, StringConstraints(max_length=200)]


@router.post(
    "/identities/sync",
    max_body=32 * 1024 * MIB,  # enough for 5,000 members with photos from a phone
    form=_FORM,
    errors=[*_CODES, Code.STALE_REVISION, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES],
)
async def sync_identities(
    request: Request,
    gallery: Gallery = DEFAULT_GALLERY,
    column: Annotated[
        tuple[_Text, ...],
        Query(
            max_length=20,
            description=f"FIELD=HEADING, where the sheet has its own heading for one of {', '.join(FIELDS)}. A field "
            "that is given twice joins its cells.",
        ),
    ] = (),
    keep: Annotated[tuple[_Text, ...], Query(max_length=100, description="Headings to store in `metadata`.")] = (),
    only: Annotated[
        tuple[_Text, ...],
        Query(max_length=100, description="HEADING=VALUE. Only matching rows are taken, and the others are missing."),
    ] = (),
    date_order: Annotated[DateOrder | None, Query(description="Needed if the dates do not show it.")] = None,
    encoding: Annotated[
        str | None, Query(pattern=r"^[\w-]{1,30}$", description="For a CSV file that is not Unicode, such as cp1252.")
    ] = None,
    worksheet: Annotated[_Text | None, Query(description="Needed if several worksheets list members.")] = None,
    forget_choices: Annotated[
        bool, Query(description="Start afresh. Otherwise the gallery remembers `column` and the five after it.")
    ] = False,
    missing: Annotated[MissingAction, Query(description="What to do with members who are not listed.")] = "report",
    confirm_missing: Annotated[
        int | None, Query(ge=0, description="The most members that may be lapsed or erased. Needed for a large share.")
    ] = None,
    release: Annotated[
        tuple[_Text, ...], Query(max_length=1_000, description="External ids whose held changes are to be applied.")
    ] = (),
    release_all: Annotated[bool, Query(description="Apply every held change.")] = False,
    force: Annotated[bool, Query(description="Release the changes that are held only for a different face.")] = False,
    bring_back: Annotated[
        tuple[_Text, ...],
        Query(max_length=1_000, description="External ids whose erased photo or merged record is to be taken again."),
    ] = (),
    dry_run: Annotated[bool, Query(description="Report the changes, and make none.")] = False,
    if_version: IfGalleryVersion = None,
) -> SyncReport:
    """Make the gallery agree with a member list.

    Members are added, renewed and renamed, and their photos are replaced, in one transaction and one fit.
    A risky change is held, and a bad row is skipped. Both are reported. A repeat changes nothing.
    """
    options = SyncOptions(
        choices=parse_choices(column, keep, only, date_order=date_order, encoding=encoding, worksheet=worksheet),
        forget_choices=forget_choices,
        missing=missing,
        confirm_missing=confirm_missing,
        release=set(release),
        release_all=release_all,
        force=force,
        bring_back=set(bring_back),
        dry_run=dry_run,
        if_version=if_version,
    )
    async with _FORM.read(request) as form:
        return await Backend.of(request).write(_sync, gallery, form, options)


def _sync(store: Store, gallery: str, form: FormData, options: SyncOptions) -> SyncReport:
    archive = form["photos"][0].open() if form["photos"] else None
    unsent = _checksums(form["checksums"][0]) if form["checksums"] else None
    folder = None if archive is None and unsent is None else Folder(archive, unsent or {})
    return sync(store, gallery, form["sheet"][0].as_sent(), folder, options)


def _checksums(part: Part) -> dict[str, str]:
    text = part.as_sent()
    if text.count(b":") > MAX_FILES:
        raise KernelfaceError(Code.TOO_MANY_FILES, f"A folder of photos can hold {MAX_FILES:,} files.")
    try:
        return _CHECKSUMS.validate_json(text or b"{}")
    except ValidationError:
        detail = '`checksums` must be a JSON object such as {"1011.jpg": "48211-0a1b2c3d"}.'
        raise KernelfaceError(Code.INVALID_REQUEST, detail) from None
