"""What an enrolment reports."""

from pydantic import BaseModel, Field

from ...enrolment.plan import WarningCode
from ...service.enrolment import EnrolmentReport, fields_of
from ..problems import SkippedFile
from .people import IdentityRef, ref_fields


class EnrolledIdentity(IdentityRef):
    created: bool = Field(description="This call created them.")


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="It was there before, and this call left it as it was.")


class EnrolmentWarning(BaseModel):
    """An enrolled image that needs a look. `identity` is the person it resembles, or else the one it belongs to."""

    image_id: str
    filename: str
    code: WarningCode
    detail: str
    identity: str
    identity_id: str


class _Files(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class EnrolmentJson(_Files):
    identity: EnrolledIdentity
    removed_image_ids: list[str] = Field(description="The images that these replaced.")


class ArchiveEnrolment(_Files):
    identities: list[EnrolledIdentity]


def archive_enrolment(report: EnrolmentReport) -> ArchiveEnrolment:
    roster = report.roster
    return ArchiveEnrolment(
        identities=[
            EnrolledIdentity(**ref_fields(roster, roster.label_of(person.id)), created=person.created)
            for person in report.people
        ],
        enrolled=[EnrolledImage(**image._asdict()) for image in report.enrolled],
        skipped=[SkippedFile(**fields_of(file)) for file in report.skipped],
        warnings=[
            EnrolmentWarning(
                image_id=image_id,
                filename=offer.image,
                code=code,
                detail=detail,
                identity=roster.names[roster.label_of(person)],
                identity_id=person,
            )
            for image_id, (offer, code, detail, person) in report.warnings
        ],
        model_revision=report.revision,
    )


def enrolment(report: EnrolmentReport) -> EnrolmentJson:
    fields = dict(archive_enrolment(report))
    return EnrolmentJson(identity=fields.pop("identities")[0], removed_image_ids=report.removed, **fields)
