"""Our errors in CompreFace's shape, with the numbers of its CommonExceptionCode."""

from enum import Enum

from fastapi import Response
from fastapi.responses import JSONResponse

from ..errors import Code, KernelfaceError


class Fault(Enum):
    """A code and its HTTP status."""

    UNDEFINED = 0, 400
    NOT_SERVED = 0, 404
    UNKNOWN_KEY = 10, 404
    PREDICTION_COUNT = 12, 400
    MISSING_HEADER = 20, 400
    FILE_TYPE = 21, 400
    INVALID = 26, 400
    NO_FACE = 28, 400
    SEVERAL_FACES = 31, 400
    MISSING_PARAMETER = 33, 400
    MISSING_PART = 34, 400
    SERVICE_FAILED = 41, 500
    NO_SUBJECT = 42, 404
    SUBJECT_EXISTS = 43, 400
    NO_EXAMPLE = 44, 404


class CompreFaceError(Exception):
    """A fault that none of our own codes tells apart."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


_FAULTS = {
    Code.UNSUPPORTED_IMAGE: Fault.FILE_TYPE,
    Code.DAMAGED_IMAGE: Fault.FILE_TYPE,
    Code.EMPTY_FILE: Fault.FILE_TYPE,
    Code.INVALID_REQUEST: Fault.INVALID,
    Code.INVALID_NAME: Fault.INVALID,
    Code.NO_FACE: Fault.NO_FACE,
    Code.BLANK_IMAGE: Fault.NO_FACE,
    Code.SEVERAL_FACES: Fault.SEVERAL_FACES,
    Code.WEIGHTS_MISSING: Fault.SERVICE_FAILED,
    Code.WEIGHTS_INVALID: Fault.SERVICE_FAILED,
    Code.NETWORK_UNCALIBRATED: Fault.SERVICE_FAILED,
    Code.PHOTO_CHECK_UNAVAILABLE: Fault.SERVICE_FAILED,
    Code.EMBEDDING_MISMATCH: Fault.SERVICE_FAILED,
    Code.FIT_FAILED: Fault.SERVICE_FAILED,
    Code.IDENTITY_NOT_FOUND: Fault.NO_SUBJECT,
    Code.NAME_CONFLICT: Fault.SUBJECT_EXISTS,
    Code.IMAGE_NOT_FOUND: Fault.NO_EXAMPLE,
}
_MESSAGES = {
    Code.NO_FACE: "No face is found in the given image",  # CompreFace's own words
    Code.IMAGE_NOT_FOUND: "There is no example with this id.",
    Code.NOT_SAME_PERSON: "This face is clearly not the one in the subject's other examples. Check the subject's name.",
}


def error_response(error: KernelfaceError | CompreFaceError) -> Response:
    if isinstance(error, CompreFaceError):
        code, status = error.fault.value
    elif error.code in _FAULTS or error.code.status in (409, 422):
        code, status = _FAULTS.get(error.code, Fault.UNDEFINED).value
    else:  # CompreFace has no word for a key's role, a size limit or an overload, so these keep their status
        status = error.code.status
        code = (Fault.SERVICE_FAILED if status >= 500 else Fault.UNDEFINED).value[0]
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, KernelfaceError):
        message = _MESSAGES.get(error.code, message)
    return JSONResponse({"message": message, "code": code}, status, {"Retry-After": "1"} if status == 503 else None)
