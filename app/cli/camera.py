"""What `kernelface watch` reads, and how it is named without its password."""

import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from ..errors import Code, KernelfaceError

ADDRESS_VARIABLE, PASSWORD_VARIABLE = "KERNELFACE_CAMERA", "KERNELFACE_CAMERA_PASSWORD"
_SCHEMES = ("rtsp", "rtsps", "http", "https")
# After the user's name, or as some makers have it, in the path or the query.
_PASSWORD = re.compile(r"^[^/]*//[^/:]*:.*@|(?:pass|passwd|password|pwd|loginpas|token)=", re.IGNORECASE)


def source_of(argument: str | None) -> Path | str | int:
    """A file, a whole address, or a local camera's number."""
    source = argument or os.environ.get(ADDRESS_VARIABLE)
    if not source:
        raise _invalid(f"Give a camera's address or number, or a video file, or set {ADDRESS_VARIABLE}.")
    if "://" in source:
        if argument and _PASSWORD.search(argument):
            raise _invalid(
                "Every user of this machine can read a command line, so it may not hold the camera's password. Write "
                f"rtsp://USER@HOST/PATH and set {PASSWORD_VARIABLE}, or set {ADDRESS_VARIABLE} to the whole address."
            )
        return _with_password(source)
    if number := re.fullmatch(r"(?:/dev/video)?([0-9]{1,3})", source):
        return int(number[1])
    if not Path(source).is_file():
        raise _invalid("There is no such video file. A camera's address starts with rtsp:// or http://.")
    return Path(source)


def name_of(source: str | int) -> str:
    """The host alone, as any other part of an address may hold a secret."""
    return f"camera {source}" if isinstance(source, int) else urlsplit(source).netloc.rpartition("@")[2]


def _with_password(address: str) -> str:
    try:
        parts = urlsplit(address)
        # A password with a bare / or # ends the host early, and its start would be shown as the port.
        is_valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0 and "@" not in parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid or (parts.username is None and _PASSWORD.match(address)):
        raise _invalid(
            "A camera's address is rtsp://USER@HOST:PORT/PATH, or the like with http. A password with signs such as / "
            f"and # goes in {PASSWORD_VARIABLE}."
        )
    if not (password := os.environ.get(PASSWORD_VARIABLE)):
        return parts.geturl()
    if not parts.username:
        raise _invalid(f"{PASSWORD_VARIABLE} needs a user in the address, as in rtsp://admin@HOST/PATH.")
    return parts._replace(netloc=f"{parts.username}:{quote(password, safe='')}@{name_of(address)}").geturl()


def _invalid(detail: str) -> KernelfaceError:
    return KernelfaceError(Code.INVALID_REQUEST, detail)
