"""What an enrolment reports."""

from typing import Literal

from pydantic import BaseModel, Field

from ...service.enrolment import Report
from ..problems import SkippedFile


class IdentityRef(BaseModel):
    id: str = Field(examples=["0b0e3f0c-6a4e-4c57-9d56-3c1a7d1f2e90"])
    name: str = Field(examples=["s1"])


class EnrolledImage(BaseModel):
    image_id: str
    filename: str = Field(examples=["1.pgm"])
    identity: str = Field(examples=["s1"])
    identity_id: str
    already_enrolled: bool = Field(description="It was there before, and this call left it as it was.")


class EnrolmentWarning(BaseModel):
    """The image was enrolled, but the model took it for the person named here."""

    image_id: str
    filename: str
    code: Literal["looks_like_other"]
    detail: str
    identity: str
    identity_id: str


class _Files(BaseModel):
    enrolled: list[EnrolledImage]
    skipped: list[SkippedFile]
    warnings: list[EnrolmentWarning]
    model_revision: int = Field(examples=[7])


class Enrolment(_Files):
    identity: IdentityRef


class ArchiveEnrolment(_Files):
    identities: list[IdentityRef]


def archive_enrolment(report: Report) -> ArchiveEnrolment:
    people = {image.identity_id: image.identity for image in report.enrolled}
    return ArchiveEnrolment(
        identities=[IdentityRef(id=identity_id, name=name) for identity_id, name in people.items()],
        enrolled=[EnrolledImage(**image._asdict()) for image in report.enrolled],
        skipped=[SkippedFile(**file._asdict()) for file in report.skipped],
        warnings=[
            EnrolmentWarning(
                code="looks_like_other",
                detail=f'This image looks like "{other.identity}". Delete it if it is misfiled, or merge the two.',
                **other._asdict(),
            )
            for other in report.resemblances
        ],
        model_revision=report.revision,
    )


def enrolment(report: Report) -> Enrolment:
    fields = dict(archive_enrolment(report))
    return Enrolment(identity=fields.pop("identities")[0], **fields)
