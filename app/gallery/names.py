"""Valid names for people, files and galleries, and when two names are the same."""

import re
import unicodedata
from dataclasses import dataclass

from ..errors import Code, KernelfaceError

MAX_NAME_LENGTH = 200

# These invisible characters arrive with pasted text. Joiners are kept, because they shape Persian letters and emoji.
_ZERO_WIDTH = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_SPACES = re.compile(r"[^\S\x00-\x1f\x85]+")  # excludes line breaks, which make a name invalid

DEFAULT_GALLERY = "default"
GALLERY_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

_APOSTROPHES = dict.fromkeys("\u2018\u2019\u02bb\u02bc\u00b4\u2032`", "'")
# Letters with a stroke and ligatures, which Unicode does not decompose.
_LETTERS = dict(zip("øłđðħ\u0131", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
_PLAIN = str.maketrans(_APOSTROPHES | _LETTERS | {"_": " "})


def clean_name(name: str) -> str:
    return _clean_text(name, "name")


def clean_external_id(external_id: str) -> str:
    return _clean_text(external_id, "external id")


def _clean_text(text: str, field: str) -> str:
    if len(text) <= 10 * MAX_NAME_LENGTH:  # normalising a huge text would be slow
        text = normalise_text(text)
    if len(text) > MAX_NAME_LENGTH:
        raise KernelfaceError(Code.INVALID_NAME, f"The {field} has over {MAX_NAME_LENGTH} characters. Shorten it.")
    categories = set(map(unicodedata.category, text))
    if categories & {"Cc", "Cs"}:
        raise KernelfaceError(
            Code.INVALID_NAME, f"The {field} holds a control character, such as a line break. Remove it."
        )
    if categories <= {"Cf", "Zs"}:
        raise KernelfaceError(Code.INVALID_NAME, f"The {field} is empty. Give one, or leave the field out.")
    return text


def normalise_text(name: str) -> str:
    """Remove invisible differences: zero-width characters, extra spaces and Unicode composition."""
    if "  " in name or not name.isprintable():  # rare, and most of the cost of indexing a large gallery
        name = _SPACES.sub(" ", name.translate(_ZERO_WIDTH))
    return unicodedata.normalize("NFC", name.strip())


def caseless(name: str) -> str:
    """Fold a name's letter case. Two people whose names have the same result are namesakes."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", normalise_text(name)).casefold())


def name_conflict_error(existing: str, **extra: object) -> KernelfaceError:
    return KernelfaceError(
        Code.NAME_CONFLICT,
        f'"{existing}" is already enrolled. Use exactly that name for the same person, or a name that differs '
        "by more than letter case for another.",
        **extra,
    )


@dataclass(frozen=True)
class PersonSelector:
    """The name and ids by which a request selects one person. Every given field must match that person."""

    name: str | None = None
    external_id: str | None = None
    identity_id: str | None = None

    @classmethod
    def of(
        cls, name: str | None = None, external_id: str | None = None, identity_id: str | None = None
    ) -> "PersonSelector":
        """Validate the fields as a request sent them."""
        if name is None and external_id is None and identity_id is None:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "Name the person with `identity` (their name), `external_id` or `identity_id`."
            )
        return cls(
            None if name is None else clean_name(name),
            None if external_id is None else clean_external_id(external_id),
            None if identity_id is None else identity_id.strip(),
        )


def searchable(name: str) -> str:
    """Simplify a name for searching: no accents, case or underscores, and one kind of apostrophe."""
    letters = unicodedata.normalize("NFKD", name.translate(_PLAIN)).casefold()
    if not letters.isascii():
        letters = "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(_PLAIN)
    return normalise_text(letters)


def search_words(search: str) -> list[str]:
    """Split a search into words that may match in any order, so that "Smith, Ann" finds Ann Smith."""
    return list(dict.fromkeys(searchable(search).replace(",", " ").split()))


def clean_filename(filename: str) -> str:
    """Make a file name safe to store. A file name is only a label, so it is never refused."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", "\ufffd", filename[-255:])


def check_gallery_name(name: str) -> str:
    if not re.fullmatch(GALLERY_PATTERN, name):
        raise KernelfaceError(
            Code.INVALID_NAME,
            "A gallery's name has 1 to 64 of A-Z, a-z, 0-9 and . _ -, and starts with a letter or digit.",
        )
    return name
