"""What an enrolment reports."""

from typing import Literal

from pydantic import BaseModel, Field

from ...service.enrolment import Report
from ..problems import SkippedFile
from .people import IdentityRef, ref_fields

_WARNINGS = {
    "looks_like_other": 'This image looks like "{}". Move it if it is misfiled, or merge the two.',
    "not_same_person": 'This image is unlike the other pictures of "{}". Delete it if it shows someone else.',
}


class EnrolledIdentity(IdentityRef):
    created: bool = Field(description="This call created them.")


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="It was there before, and this call left it as it was.")


class EnrolmentWarning(BaseModel):
    """The image was enrolled, but it looks like the other person named here, or unlike its own."""

    image_id: str
    filename: str
    code: Literal["looks_like_other", "not_same_person"]
    detail: str
    identity: str
    identity_id: str


class _Files(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class Enrolment(_Files):
    identity: EnrolledIdentity
    removed_image_ids: list[str] = Field(description="The images that these replaced.")


class ArchiveEnrolment(_Files):
    identities: list[EnrolledIdentity]


def archive_enrolment(report: Report) -> ArchiveEnrolment:
    roster = report.roster
    return ArchiveEnrolment(
        identities=[
            EnrolledIdentity(**ref_fields(roster, roster.label_of(person.id)), created=person.created)
            for person in report.people
        ],
        enrolled=[EnrolledImage(**image._asdict()) for image in report.enrolled],
        skipped=[SkippedFile(filename=file.image, code=file.code, detail=file.detail) for file in report.skipped],
        warnings=[
            EnrolmentWarning(detail=_WARNINGS[caution.code].format(caution.identity), **caution._asdict())
            for caution in report.warnings
        ],
        model_revision=report.revision,
    )


def enrolment(report: Report) -> Enrolment:
    fields = dict(archive_enrolment(report))
    return Enrolment(identity=fields.pop("identities")[0], removed_image_ids=report.removed, **fields)
