"""Every failure that a user can meet, with its stable code and HTTP status."""

import errno
import re
from enum import StrEnum

# The messages of libraries that report a failed allocation without raising MemoryError.
_NO_MEMORY = re.compile(
    r"\(-4:Insufficient memory\)"  # OpenCV
    r"|std::bad_alloc|bad allocation|Failed to allocate memory for requested buffer"  # ONNX Runtime
    r"|^out of memory (error )?when|: Out of memory$|^Memory allocation error"  # Pillow, libavif and libheif
    r"|^can't start new thread$"
)


class Code(StrEnum):
    status: int

    def __new__(cls, value: str, status: int = 0) -> "Code":
        member = str.__new__(cls, value)
        member._value_ = value
        member.status = status
        return member

    MALFORMED_REQUEST = "malformed_request", 400
    UNAUTHORISED = "unauthorised", 401
    KEY_NOT_ALLOWED = "key_not_allowed", 403
    FOREIGN_ORIGIN = "foreign_origin", 403
    NOT_FOUND = "not_found", 404
    GALLERY_NOT_FOUND = "gallery_not_found", 404
    IDENTITY_NOT_FOUND = "identity_not_found", 404
    IMAGE_NOT_FOUND = "image_not_found", 404
    KEY_NOT_FOUND = "key_not_found", 404
    CHECKIN_NOT_FOUND = "checkin_not_found", 404
    WEBHOOK_NOT_FOUND = "webhook_not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    REQUEST_TIMEOUT = "request_timeout", 408

    EMPTY_GALLERY = "empty_gallery", 409
    GALLERY_EXISTS = "gallery_exists", 409
    STALE_REVISION = "stale_revision", 409
    STALE_CURSOR = "stale_cursor", 409
    LOG_OFF = "log_off", 409
    LAPSED = "lapsed", 409
    NOT_SAME_PERSON = "not_same_person", 409
    GALLERY_FULL = "gallery_full", 409
    NAME_CONFLICT = "name_conflict", 409
    AMBIGUOUS_NAME = "ambiguous_name", 409
    EXTERNAL_ID_CONFLICT = "external_id_conflict", 409
    MERGE_CONFLICT = "merge_conflict", 409
    CONSENT_DECLINED = "consent_declined", 409
    NO_PICTURE = "no_picture", 409
    PHOTOS_NEEDED = "photos_needed", 409
    MANY_MISSING = "many_missing", 409
    ENROLLED_AS_OTHER = "enrolled_as_other", 409
    EARS_NOT_ENABLED = "ears_not_enabled", 409
    WEIGHTS_MISSING = "weights_missing", 409
    WEIGHTS_INVALID = "weights_invalid", 409
    NETWORK_UNCALIBRATED = "network_uncalibrated", 409
    PHOTO_CHECK_UNAVAILABLE = "photo_check_unavailable", 409
    EMBEDDING_MISMATCH = "embedding_mismatch", 409

    TOO_LARGE = "too_large", 413
    TOO_MANY_PIXELS = "too_many_pixels", 413
    TOO_MANY_FILES = "too_many_files", 413
    TOO_MUCH_WORK = "too_much_work", 413
    UNSUPPORTED_IMAGE = "unsupported_image", 415

    INVALID_REQUEST = "invalid_request", 422
    INVALID_NAME = "invalid_name", 422
    INVALID_ARCHIVE = "invalid_archive", 422
    INVALID_SHEET = "invalid_sheet", 422
    AMBIGUOUS_DATES = "ambiguous_dates", 422
    INVALID_DATASET = "invalid_dataset", 422
    NO_PERSON_FOLDER = "no_person_folder", 422
    EMPTY_FILE = "empty_file", 422
    DAMAGED_IMAGE = "damaged_image", 422
    BLANK_IMAGE = "blank_image", 422
    NO_FACE = "no_face", 422
    SEVERAL_FACES = "several_faces", 422
    FACE_TOO_SMALL = "face_too_small", 422
    FACE_TOO_BLURRED = "face_too_blurred", 422
    UNPAIRED_EARS = "unpaired_ears", 422
    NO_USABLE_IMAGE = "no_usable_image", 422
    TOO_FEW_IMAGES = "too_few_images", 422
    FIT_FAILED = "fit_failed", 422
    TOO_MANY_ATTEMPTS = "too_many_attempts", 429

    INTERNAL_ERROR = "internal_error", 500
    DOWNLOAD_FAILED = "download_failed", 502
    OVERLOADED = "overloaded", 503
    DATABASE_UNAVAILABLE = "database_unavailable", 503
    NOT_READY = "not_ready", 503
    STORE_TOO_NEW = "store_too_new", 503
    STORAGE_FULL = "storage_full", 507


class KernelfaceError(Exception):
    """A failure whose `detail` tells the user what to do. `extra` adds fields to the problem document."""

    def __init__(self, code: Code, detail: str, **extra: object) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.extra = extra

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, so that a worker process can raise this error."""
        return type(self), (self.code, self.detail), vars(self)


def is_lack_of_memory(error: Exception) -> bool:
    """Return whether the error is a failed allocation."""
    is_enomem = isinstance(error, OSError) and error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or is_enomem or bool(_NO_MEMORY.search(str(error)))
