"""Tell a corrected spelling from another person's name."""

import re
import unicodedata

from ..names import searchable

_MIN_LETTERS_FOR_A_TYPO = 4  # shorter words that differ by a letter are usually two names, such as Tim and Tom


def name_words(name: str) -> list[str]:
    """Split a name into words, without accents, letter case or punctuation."""
    return re.findall(r"[^\s,.-]+", searchable(name).replace("'", ""))


def is_small_correction(old: str, new: str) -> bool:
    """Accept changes of accents, case, punctuation and word order, an added middle name, or one mistyped letter."""
    if old == new:
        return True
    old_words, new_words = name_words(old), name_words(new)
    if "".join(old_words) == "".join(new_words) or sorted(old_words) == sorted(new_words):
        return True
    if len(old_words) == 2 and new_words[:1] + new_words[-1:] == old_words:
        return True
    if len(old_words) != len(new_words) or old.startswith(new):  # a name that only lost its end was cut off
        return False
    differing = [pair for pair in zip(old_words, new_words, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(old: str, new: str) -> bool:
    """Whether one letter was added, dropped or replaced, or two neighbouring letters were swapped."""
    letters = old + new
    # A digit or a Chinese character is a word in itself, and is not a letter that could be mistyped.
    if not letters.isalpha() or any(unicodedata.east_asian_width(letter) == "W" for letter in letters):
        return False
    # Relatives' names often differ only at one end: Kerry and Terry, Mario and Maria, Ivanov and Ivanova.
    endings = {word[-1] in "a\u0430" for word in (old, new)}
    if max(len(old), len(new)) < _MIN_LETTERS_FOR_A_TYPO or old[0] != new[0] or len(endings) > 1:
        return False
    while old and old[:1] == new[:1]:
        old, new = old[1:], new[1:]
    return old[1:] in (new, new[1:]) or old == new[1:] or (old[:2] == new[1::-1] and old[2:] == new[2:])
