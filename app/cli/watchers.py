"""Where `kernelface watch` has its frames looked at: in this process, against the store, or by a server."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY
from ..imaging.codec import encode_jpeg
from ..server.checkins.recording import check_in
from ..server.checkins.webhook import run_webhook_delivery
from ..server.identify.schemas import FramesIdentification, VisitJson
from ..server.identify.service import FrameOptions, see_frame
from ..server.retention import run_sweeper
from ..settings import Settings
from ..store.store import Store
from ..tracking.frames import Frame
from ..tracking.tracker import TrackerState
from .client import Client, connect, missing_store
from .terminal import plain, stderr

Look = Callable[[Frame], list[VisitJson]]

_PATIENCE_SECONDS = 30
# Waiting mends none of these.
_FATAL = (Code.UNAUTHORISED, Code.KEY_NOT_ALLOWED, Code.FOREIGN_ORIGIN, Code.NOT_FOUND, Code.STORE_TOO_NEW)


@contextmanager
def watcher(gallery: str | None, url: str | None, options: FrameOptions) -> Iterator[Look]:
    """For a live source it outlasts the server's or the database's failures. For a file, any failure ends it."""
    settings = Settings()
    with ExitStack() as stack:
        if url or settings.url:
            look: Look = _Remote(stack.enter_context(connect(gallery, url)), options)
        elif absence := missing_store(settings):
            raise KernelfaceError(Code.EMPTY_GALLERY, absence)
        else:
            store = stack.enter_context(closing(Store(settings)))
            store.open()
            if options.checkin:
                # In case no server runs, post to the webhook and erase what has expired.
                stack.enter_context(run_webhook_delivery(store))
                stack.enter_context(run_sweeper(store))
            look = _Local(store, gallery or DEFAULT_GALLERY, options)
        yield _Persistent(look) if options.start is None else look


class _Local:
    def __init__(self, store: Store, gallery: str, options: FrameOptions) -> None:
        self._store, self._gallery, self._options, self._memory = store, gallery, options, TrackerState()

    def __call__(self, frame: Frame) -> list[VisitJson]:
        outcome = see_frame(self._store, self._gallery, self._memory, frame, self._options)
        checkins = check_in(self._store, outcome.snapshot, list(outcome.reports.values()))
        return FramesIdentification.of(outcome, checkins, sees_everyone=True).visits


class _Remote:
    def __init__(self, client: Client, options: FrameOptions) -> None:
        self._client, self._state = client, ""
        self._query: dict[str, Any] = {"follow": True, "checkin": options.checkin}
        if options.min_face:
            self._query["min_face"] = options.min_face
        if options.checkin and options.start is not None:
            if client.call("GET", "/key")["role"] == "identify":
                stderr.print("An identify key cannot backdate, so the file's check-ins are dated now.", soft_wrap=True)
            else:
                self._query["start"] = options.start

    def __call__(self, frame: Frame) -> list[VisitJson]:
        form = {"times": f"{frame.seconds:.3f}", "state": self._state}
        files = {"images": ("frame.jpg", encode_jpeg(frame.pixels))}
        try:
            answer = self._client.call(
                "POST", "/identify/frames", params=self._query, data=form, files=files, timeout=_PATIENCE_SECONDS
            )
        except KernelfaceError as error:
            if error.code is Code.INVALID_REQUEST:  # the gallery was replaced, and the new one refuses the state
                self._state = ""
            raise
        self._state = answer["state"]
        return FramesIdentification.model_validate(answer).visits


class _Persistent:
    """Says once that something is wrong, and once that it has passed."""

    def __init__(self, look: Look) -> None:
        self._look, self._visits = look, list[VisitJson]()
        self._trouble: str | None = None

    def __call__(self, frame: Frame) -> list[VisitJson]:
        try:
            self._visits, trouble = self._look(frame), None
        except KernelfaceError as error:
            if error.code in _FATAL:
                raise
            trouble = error.detail
        if trouble != self._trouble:
            stderr.print(plain(f"{trouble} Still watching." if trouble else "Identifying again."), soft_wrap=True)
        self._trouble = trouble
        return self._visits
