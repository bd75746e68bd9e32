"""How a request names a person, a file or a gallery."""

import re
import unicodedata
from dataclasses import dataclass

from ..enrolment.names import clean_external_id, clean_name, tidy
from ..errors import Code, KernelfaceError

DEFAULT_GALLERY = "default"
GALLERY_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

_APOSTROPHES = dict.fromkeys("\u2018\u2019\u02bb\u02bc\u00b4\u2032`", "'")
# Letters with a stroke and ligatures, which Unicode does not decompose.
_LETTERS = dict(zip("øłđðħ\u0131", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
_PLAIN = str.maketrans(_APOSTROPHES | _LETTERS | {"_": " "})


@dataclass(frozen=True)
class Who:
    """How a request points at one person. All that it gives must fit them."""

    name: str | None = None
    external_id: str | None = None
    identity_id: str | None = None

    @classmethod
    def of(cls, name: str | None = None, external_id: str | None = None, identity_id: str | None = None) -> "Who":
        """From a request's own text."""
        if name is None and external_id is None and identity_id is None:
            raise KernelfaceError(
                Code.INVALID_REQUEST, "Say who it is: send `identity` (the name), `external_id` or `identity_id`."
            )
        return cls(
            None if name is None else clean_name(name),
            None if external_id is None else clean_external_id(external_id),
            None if identity_id is None else identity_id.strip(),
        )


def searchable(name: str) -> str:
    """As someone in a hurry would type it: no accents, case or underscores, and one kind of apostrophe."""
    letters = unicodedata.normalize("NFKD", name.translate(_PLAIN)).casefold()
    if not letters.isascii():
        letters = "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(_PLAIN)
    return tidy(letters)


def search_words(search: str) -> list[str]:
    """Split a search into words that may match in any order, so that "Smith, Ann" finds Ann Smith."""
    return list(dict.fromkeys(searchable(search).replace(",", " ").split()))


def clean_filename(filename: str) -> str:
    """A file name is only a label, so it is made storable and never refused."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff]", "\ufffd", filename[-255:])


def check_gallery_name(name: str) -> str:
    if not re.fullmatch(GALLERY_PATTERN, name):
        raise KernelfaceError(
            Code.INVALID_NAME,
            "A gallery's name has 1 to 64 of A-Z, a-z, 0-9 and . _ -, and starts with a letter or digit.",
        )
    return name
