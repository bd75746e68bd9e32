"""What a person may be called, and when two names are the same."""

import re
import unicodedata

from ..errors import Code, KernelfaceError

MAX_NAME_LENGTH = 200

# These come unseen with pasted text. The joiners stay, because they shape Persian letters and emoji.
_ZERO_WIDTH = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_SPACES = re.compile(r"[^\S\x00-\x1f\x85]+")  # a line break within a name is refused instead


def clean_name(name: str) -> str:
    return _cleaned(name, "name")


def clean_external_id(external_id: str) -> str:
    return _cleaned(external_id, "external id")


def _cleaned(text: str, what: str) -> str:
    if len(text) <= 10 * MAX_NAME_LENGTH:
        text = tidy(text)
    if len(text) > MAX_NAME_LENGTH:
        raise KernelfaceError(Code.INVALID_NAME, f"The {what} has over {MAX_NAME_LENGTH} characters. Shorten it.")
    categories = set(map(unicodedata.category, text))
    if categories & {"Cc", "Cs"}:
        raise KernelfaceError(
            Code.INVALID_NAME, f"The {what} holds a control character, such as a line break. Remove it."
        )
    if categories <= {"Cf", "Zs"}:
        raise KernelfaceError(Code.INVALID_NAME, f"The {what} is empty. Give one, or leave the field out.")
    return text


def tidy(name: str) -> str:
    """Without the differences that nobody can see."""
    if "  " in name or not name.isprintable():  # rare, and most of the cost of indexing a large gallery
        name = _SPACES.sub(" ", name.translate(_ZERO_WIDTH))
    return unicodedata.normalize("NFC", name.strip())


def caseless(name: str) -> str:
    """Names that are the same in this form are too alike to tell two people apart."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", tidy(name)).casefold())


def name_conflict(existing: str, **extra: object) -> KernelfaceError:
    return KernelfaceError(
        Code.NAME_CONFLICT,
        f'"{existing}" is already enrolled. Use exactly that name for the same person, or a name that differs '
        "by more than letter case for another.",
        **extra,
    )
