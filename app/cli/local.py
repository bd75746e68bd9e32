"""What the commands that work on the store itself share. A server can keep running beside them."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings
from .client import missing_store
from .terminal import print_table, progress_bar, say

if TYPE_CHECKING:
    from ..service.archives.expired import Expired


class Fate(StrEnum):
    KEEP = "keep"
    ERASE = "erase"


ExpiredOption = Annotated[
    Fate | None,
    typer.Option(
        "--expired",
        help="For people whose erase date has passed: keep them, with no erase date, or erase them.",
        show_default="name them and ask",
    ),
]


def local_settings(*, existing: bool) -> Settings:
    """Where KERNELFACE_URL names a server, the store must be one that may well be that server's."""
    from ..proxies import is_loopback

    settings = Settings()
    absence = missing_store(settings)
    if settings.url and not is_loopback(urlsplit(settings.url).hostname or ""):
        raise KernelfaceError(
            Code.INVALID_REQUEST,
            "This command works on the store itself, not through KERNELFACE_URL. Unset that, and run it where the "
            "store is, or with KERNELFACE_DATABASE_URL.",
        )
    if absence and (existing or (settings.url and "store" not in settings.model_fields_set)):
        raise KernelfaceError(Code.GALLERY_NOT_FOUND, absence)
    return settings


@contextmanager
def writing(path: Path, settings: Settings) -> Iterator[IO[bytes]]:
    """Being stopped unwinds the command as Ctrl+C does, so that no part of the file stays."""
    from ..exports.private_file import replacing
    from ..storage.sqlite import FILENAME

    if not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {path.parent}")
    if path.resolve() == (settings.store / FILENAME).resolve():
        raise typer.BadParameter(f"{path} is the store itself")
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [stop for stop in stops if signal.getsignal(stop) is signal.SIG_DFL]  # nohup ignores SIGHUP
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        with replacing(path) as file:
            yield file
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


@contextmanager
def showing_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """The bar appears with the first report, after any question."""
    bar = progress_bar()
    task = bar.add_task(title, total=None)

    def report(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def keep_expired(fate: Fate | None, people: Sequence["Expired"]) -> bool:
    say(f"The erase date of {counted(len(people), 'person', 'people')} in this file has passed:")
    print_table(["gallery", "name", "external id", "erase date"], [[v or "" for v in person] for person in people])
    say("They may have renewed since it was written.")
    while fate is None:
        answer = ask("Keep them, with no erase date, or erase them? [keep/erase]", "--expired keep or --expired erase")
        fate = next((option for option in Fate if option == answer), None)
    say("Keeping them. Give each a new erase date, or delete them." if fate is Fate.KEEP else "They will be erased.")
    return fate is Fate.KEEP


def ask(question: str, options: str) -> str:
    try:
        return input(f"{question} ").strip().lower()
    except EOFError:
        print()
        raise KernelfaceError(Code.INVALID_REQUEST, f"Nothing was changed. To answer ahead, add {options}.") from None


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"
