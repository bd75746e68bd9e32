"""How a form says which person it means."""

from ...errors import Code
from ...service.names import Who
from .forms import Part

WHO_CODES = (
    Code.IDENTITY_NOT_FOUND,
    Code.INVALID_NAME,
    Code.NAME_CONFLICT,
    Code.AMBIGUOUS_NAME,
    Code.EXTERNAL_ID_CONFLICT,
)


def who_in(form: dict[str, list[Part]]) -> Who:
    return Who.of(
        *(form[name][0].text() if form[name] else None for name in ("identity", "external_id", "identity_id"))
    )
