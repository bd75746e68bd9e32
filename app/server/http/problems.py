"""Errors as RFC 9457 problem documents, in responses and in OpenAPI."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import AliasChoices, BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import Match

from ...errors import Code, KernelfaceError

MEDIA_TYPE = "application/problem+json"
_RETRY_AFTER_SECONDS = 1
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")

_COMMON_CODES = (
    Code.MALFORMED_REQUEST,
    Code.UNAUTHORISED,
    Code.KEY_NOT_ALLOWED,
    Code.FOREIGN_ORIGIN,
    Code.REQUEST_TIMEOUT,
    Code.TOO_LARGE,
    Code.INVALID_REQUEST,
    Code.INTERNAL_ERROR,
    Code.OVERLOADED,
    Code.DATABASE_UNAVAILABLE,
    Code.STORE_TOO_NEW,
    Code.STORAGE_FULL,
)
# The errors of any route that looks for a face in one picture.
IMAGE_CODES = (Code.EMPTY_FILE, Code.DAMAGED_IMAGE, Code.UNSUPPORTED_IMAGE, Code.TOO_MANY_PIXELS, Code.NO_FACE)
# The errors of any route that extracts descriptors or fits a model.
MODEL_CODES = (Code.WEIGHTS_MISSING, Code.WEIGHTS_INVALID, Code.EMBEDDING_MISMATCH, Code.FIT_FAILED)

DateOrder = Literal["dmy", "mdy"]


class Box(BaseModel, from_attributes=True):
    """A rectangle in the upright image, in whole pixels."""

    x: int
    y: int
    width: int
    height: int


class SkippedFile(BaseModel, from_attributes=True):
    filename: str = Field(validation_alias=AliasChoices("filename", "image"))  # a `SkippedImage` has `image`
    code: Code
    detail: str
    boxes: list[Box] = Field([], description="For `several_faces`, or a `point` that missed: the faces to choose from.")
    parameter: str | None = Field(None, description="For `no_person_folder`: `name_from`, where that would help.")


class FieldError(BaseModel):
    type: str
    location: str
    message: str
    limit: float | None = Field(None, description="The bound that a number or a length broke.")


class SheetChoices(BaseModel, frozen=True):
    """How a member list is read."""

    columns: dict[str, list[str]] = Field(
        {}, title="Chosen columns", description="Each chosen field's headings. An empty list ignores the field."
    )
    keep: list[str] = Field([], description="The headings of the columns that are stored in `metadata`.")
    only: dict[str, list[str]] = Field({}, description="For each heading, the values of the rows that are taken.")
    worksheet: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None


class EncodingSample(BaseModel):
    encoding: str = Field(examples=["cp1252"])
    label: str = Field(examples=["Western European"])
    names: list[str] = Field(description="Some of the sheet's cells, as they would read.")


class Problem(BaseModel):
    type: str = Field(examples=["about:blank"])
    title: str = Field(examples=["Conflict"])
    status: int = Field(examples=[409])
    code: Code = Field(description="A stable code, for programs to branch on.", examples=[Code.EMPTY_GALLERY])
    detail: str = Field(description="The cause, and what to do.", examples=["Nobody is enrolled. POST /enrol first."])
    skipped: list[SkippedFile] | None = Field(None, description="With `no_usable_image`: each file's reason.")
    identity_ids: list[str] | None = Field(None, description="With a conflict of names or ids: the people concerned.")
    photos: list[str] | None = Field(None, description="With `photos_needed`: the paths to send.")
    missing_count: int | None = Field(None, description="With `many_missing`: how many would be lapsed or erased.")
    parameter: str | None = Field(None, description="The query parameter with which to send the request again.")
    choices: SheetChoices | None = Field(None, description="With an error in a sheet: how it was being read.")
    encodings: list[EncodingSample] | None = Field(None, description="With `invalid_sheet`: encodings to choose from.")
    headings: list[str] | None = Field(None, description="With `invalid_sheet`, if a column is missing.")
    worksheets: list[str] | None = Field(None, description="With `invalid_sheet`: worksheets to choose from.")
    errors: list[FieldError] | None = Field(None, description="With `invalid_request`: each field at fault.")


def problem_response(error: KernelfaceError) -> Response:
    status = error.code.status
    problem = Problem.model_validate(
        {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": error.code}
        | {"detail": error.detail.encode(errors="replace").decode()}
        | error.extra
    )
    headers = {401: {"WWW-Authenticate": "ApiKey"}, 503: {"Retry-After": str(_RETRY_AFTER_SECONDS)}}.get(status)
    return Response(problem.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> KernelfaceError:
    """Convert pydantic's errors. The input is left out, because it may be binary data or a person's name."""
    errors = [
        {
            "type": fault["type"],
            "location": _printable(".".join(map(str, fault["loc"]))),
            "message": _printable(fault["msg"].removeprefix("Value error, ")),
            "limit": _limit_of(fault),
        }
        for fault in faults[:20]
    ]
    detail = "Correct the request. " + "; ".join(f"{fault['location']}: {fault['message']}" for fault in errors)
    return KernelfaceError(Code.INVALID_REQUEST, detail, errors=errors)


def _limit_of(fault: Mapping[str, Any]) -> float | None:
    bounds = map(fault.get("ctx", {}).get, ("gt", "ge", "lt", "le", "min_length", "max_length"))
    return next((bound for bound in bounds if isinstance(bound, int | float)), None)


def error_responses(codes: Sequence[Code]) -> dict[int | str, dict[str, Any]]:
    """Describe a route's errors in OpenAPI: its own codes, and the codes that any route can return."""
    every = dict.fromkeys((*codes, *_COMMON_CODES))
    return {
        status: {
            "description": ", ".join(f"`{code}`" for code in every if code.status == status),
            "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        }
        for status in sorted({code.status for code in every})
    }


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(KernelfaceError)
    async def known(_: Request, error: KernelfaceError) -> Response:
        return problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):  # FastAPI parses only what is declared as JSON
            detail = "Send the body as JSON, with the header Content-Type: application/json."
            return problem_response(KernelfaceError(Code.INVALID_REQUEST, detail))
        return problem_response(invalid_request(error.errors()))

    @app.exception_handler(HTTPException)
    async def from_framework(request: Request, error: HTTPException) -> Response:
        code, detail = {
            404: (Code.NOT_FOUND, "There is nothing at this path. /docs lists the routes."),
            405: (Code.METHOD_NOT_ALLOWED, f"This path does not take {request.method}. /docs lists the routes."),
        }.get(error.status_code, (Code.MALFORMED_REQUEST, "The request cannot be read. Send JSON in UTF-8."))
        response = problem_response(KernelfaceError(code, detail))
        if code is Code.METHOD_NOT_ALLOWED:
            response.headers["Allow"] = ", ".join(method for method in _METHODS if _serves(request, method))
        return response


def _serves(request: Request, method: str) -> bool:
    return any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)


def _printable(text: str) -> str:
    return text[:300].encode(errors="replace").decode()
