"""Routes with which staff invite members, and the invitation page with the routes that only the page calls."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from ...errors import Code, KernelfaceError
from ...gallery.enrolment import Upload
from ...gallery.names import DEFAULT_GALLERY
from ...store.store import Store
from ..checkins.log import csv_lines, excel_workbook
from ..http.forms import FileField, Form, TextField
from ..http.pages import get_console_file
from ..http.parameters import Gallery
from ..http.roles import Caller, Role
from ..http.routing import Router
from ..http.workers import Backend
from ..people.schemas import Enrolment
from . import service
from .schemas import Invitation, OwnInvitation

router = Router(tags=["invitations"])

CONSENT = TextField("Only with an invitation's key, which sends `true` and one image, and names no person.", "boolean")
_ANSWER = Form(
    "Invitation",
    may_use_disk=True,
    takes_json=True,
    images=FileField("One photo.", repeated=True),
    consent=CONSENT,
    consent_version=TextField("The text that the page showed."),
)
_SHEET_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
_SHEET_SCHEMAS = {
    _SHEET_TYPES["csv"]: {"schema": {"type": "string"}},
    _SHEET_TYPES["xlsx"]: {"schema": {"type": "string", "format": "binary"}},
}
_COLUMN_WIDTH = 30  # characters
_NO_PERSON = (Code.IDENTITY_NOT_FOUND, Code.NOT_FOUND)
_Days = Annotated[int, Query(ge=1, le=90, description="How many days the link works for.")]


@router.post("/identities/{identity_id}/invitation", status_code=201, errors=[*_NO_PERSON, Code.CONSENT_DECLINED])
async def create_invitation(
    request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY, days: _Days = 14
) -> Invitation:
    """Invite a person to enrol one photo and consent, or to decline. The link replaces any earlier link."""
    return await Backend.of(request).write(service.invite, gallery, identity_id, days, str(request.base_url))


@router.delete("/identities/{identity_id}/invitation", status_code=204, errors=_NO_PERSON)
async def withdraw_invitation(request: Request, identity_id: str, gallery: Gallery = DEFAULT_GALLERY) -> None:
    """End this person's invitation, if they have one."""
    await Backend.of(request).write(service.withdraw, gallery, identity_id)


@router.post(
    "/invitations",
    status_code=201,
    response_class=Response,
    responses={201: {"content": _SHEET_SCHEMAS}},
    errors=[Code.GALLERY_NOT_FOUND],
)
async def create_invitations(
    request: Request, gallery: Gallery = DEFAULT_GALLERY, days: _Days = 14, format: Literal["csv", "xlsx"] = "csv"
) -> Response:
    """Invite everyone who has no picture and has not declined, and return their links as a sheet for a mail merge.

    Their earlier links stop working. The `Invitation-Count` header has the number of people.
    """

    def create_sheet(store: Store) -> tuple[bytes, int]:
        headings, *rows = service.invite_everyone(store, gallery, days, str(request.base_url))
        if format == "csv":  # Excel reads UTF-8 only after a byte order mark
            return csv_lines([headings, *rows]).encode("utf-8-sig"), len(rows)
        return excel_workbook("Invitations", dict.fromkeys(headings, _COLUMN_WIDTH), rows), len(rows)

    sheet, count = await Backend.of(request).write(create_sheet)
    headers = {"Content-Disposition": f'attachment; filename="invitations.{format}"', "Invitation-Count": str(count)}
    return Response(sheet, 201, headers, _SHEET_TYPES[format])


@router.get("/invite", include_in_schema=False, role=Role.ANYONE)
async def get_invitation_page(request: Request) -> Response:
    response = await get_console_file(request, "invite/index.html")
    response.headers["Referrer-Policy"] = "no-referrer"
    return response


@router.get("/invitation", include_in_schema=False, role=Role.INVITATION)
async def get_own_invitation(request: Request) -> OwnInvitation:
    """Fetch the member's name and the text that they are asked to agree to."""
    return await Backend.of(request).read(service.get_own_invitation, *_invited(request))


@router.post("/invitation/decline", status_code=204, include_in_schema=False, role=Role.INVITATION)
async def decline_invitation(request: Request) -> None:
    """Refuse consent. The member's pictures are erased, and none is enrolled afterwards."""
    await Backend.of(request).write(service.decline, *_invited(request))


async def enrol_by_invitation(request: Request) -> Enrolment:
    """Handle POST /enrol for an invitation's key."""
    if not (await get_own_invitation(request)).attempts_left:  # refuse before the upload is received
        raise service.too_many_attempts_error()
    async with _ANSWER.read(request) as form:
        if form.text("consent") != "true":
            raise KernelfaceError(Code.INVALID_REQUEST, "A photo is enrolled only with the field `consent=true`.")
        if len(form["images"]) > 1:
            raise KernelfaceError(Code.INVALID_REQUEST, "An invitation enrols one photo. Send only one.")
        version = form.text("consent_version")
        photo = Upload("", form["images"][0].read, only_face=True)  # a bystander has not consented
        return await Backend.of(request).write(service.accept, *_invited(request), photo, version)


def _invited(request: Request) -> tuple[str, str]:
    """Return the gallery and the identity id that the request's key belongs to."""
    caller = Caller.of(request)
    assert caller.gallery and caller.identity_id
    return caller.gallery, caller.identity_id
