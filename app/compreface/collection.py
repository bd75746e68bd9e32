"""A face collection: subjects, and the examples of their faces."""

from typing import Annotated, Any

from fastapi import Body as JsonBody
from fastapi import Query, Request, Response
from pydantic import BaseModel

from ..api.auth.policy import Policy, Role
from ..api.server.backend import Backend
from ..enrolment.offers import Upload
from ..errors import Code, KernelfaceError
from ..service import people
from ..service.state.roster import no_such_image
from . import subjects
from .bodies import MAX_BODY, Body
from .errors import CompreFaceError, Fault
from .routing import gallery_of, new_router

router = new_router("/recognition")

_MANAGE = Policy(Role.MANAGE)
_MAX_PAGE = 2_000  # Spring's


class Subject(BaseModel):
    subject: str


@router.get("/subjects")
@_MANAGE
async def list_subjects(request: Request) -> dict[str, list[str]]:
    return {"subjects": await Backend.of(request).read(subjects.list_subjects, gallery_of(request))}


@router.post("/subjects", status_code=201)
@_MANAGE
async def add_subject(request: Request, body: Subject) -> Subject:
    return Subject(subject=await Backend.of(request).write(subjects.add_subject, gallery_of(request), body.subject))


@router.put("/subjects/{name:path}")
@_MANAGE
async def rename_subject(request: Request, name: str, body: Annotated[Subject | str, JsonBody()]) -> dict[str, bool]:
    new_name = body if isinstance(body, str) else body.subject  # the .NET SDK sends the bare string
    return {"updated": await Backend.of(request).write(subjects.rename_subject, gallery_of(request), name, new_name)}


@router.delete("/subjects/{name:path}")
@_MANAGE
async def delete_subject(request: Request, name: str) -> Subject:
    await Backend.of(request).write(subjects.delete_subject, gallery_of(request), name)
    return Subject(subject=name)


@router.delete("/subjects")
@_MANAGE
async def delete_subjects(request: Request) -> dict[str, int]:
    return {"deleted": await Backend.of(request).write(subjects.delete_subjects, gallery_of(request))}


@router.post("/faces", status_code=201)
@Policy(Role.MANAGE, max_body=MAX_BODY)
async def add_example(request: Request, subject: str | None = None) -> dict[str, str]:
    body = await Body.of(request)
    if (name := body.text("subject") if subject is None else subject) is None:
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Say whose face this is, with the parameter `subject`.")
    # CompreFace refuses any second face too, and its answer has no place for a warning.
    face = Upload(body.file("file").filename, body.file("file").read, only_face=True)
    return (await Backend.of(request).write(subjects.add_example, gallery_of(request), name, face))._asdict()


@router.get("/faces")
@_MANAGE
async def list_examples(
    request: Request, subject: str = "", page: Annotated[int, Query(lt=2**31)] = 0, size: int = 20
) -> dict[str, Any]:
    page, size = max(page, 0), min(size, _MAX_PAGE) if size > 0 else 20
    examples, total = await Backend.of(request).read(
        subjects.list_examples, gallery_of(request), subject or None, page * size, size
    )
    return {
        "faces": [example._asdict() for example in examples],
        "page_number": page,
        "page_size": size,
        "total_pages": -(-total // size),
        "total_elements": total,
    }


@router.delete("/faces")
@_MANAGE
async def delete_examples_of_subject(request: Request, subject: str = "") -> dict[str, int]:
    if not subject.strip():  # an unset variable in a client would erase everyone
        raise CompreFaceError(Fault.MISSING_PARAMETER, "Name the `subject`. To erase everyone, use DELETE /subjects.")
    return {"deleted": await Backend.of(request).write(subjects.delete_examples_of, gallery_of(request), subject)}


@router.delete("/faces/{image_id}")
@_MANAGE
async def delete_example(request: Request, image_id: str) -> dict[str, str]:
    deleted = await Backend.of(request).write(subjects.delete_examples, gallery_of(request), [image_id])
    if not deleted:
        raise no_such_image()
    return deleted[0]._asdict()


@router.post("/faces/delete")
@_MANAGE
async def delete_examples(request: Request, image_ids: Annotated[list[str], JsonBody()]) -> list[dict[str, str]]:
    deleted = await Backend.of(request).write(subjects.delete_examples, gallery_of(request), image_ids)
    return [example._asdict() for example in deleted]


@router.get("/faces/{image_id}/img")
@_MANAGE
async def get_example(request: Request, image_id: str) -> Response:
    try:
        image = await Backend.of(request).read(people.get_image, gallery_of(request), image_id)
    except KernelfaceError as error:
        if error.code is not Code.IMAGE_NOT_FOUND:
            raise
        return Response(media_type="application/octet-stream")
    return Response(image.region or image.crop, media_type="image/jpeg" if image.region else "image/png")
