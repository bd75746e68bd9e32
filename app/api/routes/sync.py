"""Make a gallery agree with a member list."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import StringConstraints, TypeAdapter, ValidationError

from ...errors import Code, KernelfaceError
from ...service.names import DEFAULT_GALLERY
from ...service.state.store import Store
from ...service.sync.applying import SyncOptions, sync
from ...service.sync.dates import DateOrder
from ...service.sync.differences import Missing
from ...service.sync.photos import MAX_FILES, Photos
from ...service.sync.sheet import FIELDS, SheetLayout
from ..auth.guard import Guarded
from ..auth.policy import MIB, Policy
from ..params.forms import Field, Form, Part
from ..params.options import Gallery, IfGalleryVersion
from ..problems import MODEL_CODES, documented
from ..schemas.sync import SyncReport, sync_report
from ..server.backend import Backend

router = APIRouter(tags=["people"], route_class=Guarded)

_CODES = (Code.INVALID_SHEET, Code.AMBIGUOUS_DATES, Code.PHOTOS_NEEDED, Code.MANY_MISSING, Code.INVALID_ARCHIVE)
_FORM = Form(
    "SyncForm",
    may_use_disk=True,
    sheet=Field("The member list, as CSV or Excel."),
    photos=Field("A zip of the files that the `photo` column names.", required=False),
    checksums=Field(
        "To send only new photos: a JSON object that gives each file's path its SIZE-CRC32, as in "
        '{"1011.jpg": "48211-0a1b2c3d"}. A 409 `photos_needed` then lists those to put in `photos`.',
        required=False,
        text_example="{}",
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
    openapi_extra=_FORM.openapi,
    responses=documented(*_CODES, Code.STALE_REVISION, Code.TOO_MANY_FILES, Code.GALLERY_FULL, *MODEL_CODES),
)
@Policy(max_body=32 * 1024 * MIB)  # one transaction, for 5,000 members with a phone's photos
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
    missing: Annotated[Missing, Query(description="What to do with members who are not in the sheet.")] = "report",
    confirm_missing: Annotated[
        int | None, Query(ge=0, description="The most that may be lapsed or erased. A large share needs it.")
    ] = None,
    dry_run: Annotated[bool, Query(description="Report the changes, and make none.")] = False,
    force: Annotated[bool, Query(description="Take photos that clearly show someone else.")] = False,
    date_order: Annotated[DateOrder | None, Query(description="Where the sheet's dates do not show it.")] = None,
    encoding: Annotated[
        str | None, Query(pattern=r"^[\w-]{1,30}$", description="Of a CSV file, such as cp1254. It is detected.")
    ] = None,
    worksheet: Annotated[_Text | None, Query(description="Where several list members.")] = None,
    if_version: IfGalleryVersion = None,
) -> SyncReport:
    """Add, rename and renew members, and replace their photos, in one transaction and one fit.

    A bad row is reported, and the others go on. A repeat changes nothing.
    """
    layout = SheetLayout(column, keep, date_order, encoding, worksheet)
    options = SyncOptions(missing, confirm_missing, dry_run, force, if_version)
    async with _FORM.read(request) as form:
        return await Backend.of(request).write(_sync, gallery, form, layout, options)


def _sync(
    store: Store, gallery: str, form: dict[str, list[Part]], layout: SheetLayout, options: SyncOptions
) -> SyncReport:
    archive = form["photos"][0].open() if form["photos"] else None
    unsent = _checksums(form["checksums"][0]) if form["checksums"] else None
    photos = None if archive is None and unsent is None else Photos(archive, unsent or {})
    report = sync(store, gallery, form["sheet"][0].as_sent(), layout, photos, options)
    return sync_report(report, dry_run=options.dry_run)


def _checksums(part: Part) -> dict[str, str]:
    text = part.as_sent()
    if text.count(b":") > MAX_FILES:
        raise KernelfaceError(Code.TOO_MANY_FILES, f"A folder of photos can hold {MAX_FILES:,} files.")
    try:
        return _CHECKSUMS.validate_json(text or b"{}")
    except ValidationError:
        detail = '`checksums` must be a JSON object such as {"1011.jpg": "48211-0a1b2c3d"}.'
        raise KernelfaceError(Code.INVALID_REQUEST, detail) from None
