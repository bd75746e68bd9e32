"""Identify the frames of `kernelface watch`, either in this process or through a server."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY
from ..imaging.codec import encode_jpeg
from ..server.checkins.doors import DoorRecorder
from ..server.checkins.webhook import run_webhook_delivery
from ..server.identify.schemas import FramesIdentification, Visit
from ..server.identify.service import FrameOptions, see_frame
from ..server.retention import run_sweeper
from ..settings import Settings
from ..store.store import Store
from ..tracking.frames import Frame
from ..tracking.tracker import TrackerState
from .client import Client, connect, missing_store
from .terminal import plain, stderr

IdentifyFrame = Callable[[Frame], list[Visit]]

_REQUEST_TIMEOUT_SECONDS = 30
# Retrying cannot fix these errors.
_FATAL_CODES = (Code.UNAUTHORISED, Code.KEY_NOT_ALLOWED, Code.FOREIGN_ORIGIN, Code.NOT_FOUND, Code.STORE_TOO_NEW)


@contextmanager
def watcher(gallery: str | None, url: str | None, options: FrameOptions) -> Iterator[IdentifyFrame]:
    """Yield a function that takes the next frame and returns the current visits.

    For a camera, the function survives outages of the server or the database. For a file, it raises any error.
    """
    settings = Settings()
    with ExitStack() as stack:
        if url or settings.url:
            identify: IdentifyFrame = _RemoteIdentifier(stack.enter_context(connect(gallery, url)), options)
        elif absence := missing_store(settings):
            raise KernelfaceError(Code.EMPTY_GALLERY, absence)
        else:
            store = stack.enter_context(closing(Store(settings)))
            store.open()
            if options.checkin:
                # In case no server runs, post to the webhook and erase what has expired.
                stack.enter_context(run_webhook_delivery(store))
                stack.enter_context(run_sweeper(store))
            doors = stack.enter_context(closing(DoorRecorder(store)))
            identify = _LocalIdentifier(store, doors, gallery or DEFAULT_GALLERY, options)
        yield _RetryingIdentifier(identify) if options.start is None else identify


class _LocalIdentifier:
    def __init__(self, store: Store, doors: DoorRecorder, gallery: str, options: FrameOptions) -> None:
        self._store, self._gallery, self._options, self._state = store, gallery, options, TrackerState()
        self._doors = doors

    def __call__(self, frame: Frame) -> list[Visit]:
        return see_frame(self._store, self._doors, self._gallery, self._state, frame, self._options).visits


class _RemoteIdentifier:
    def __init__(self, client: Client, options: FrameOptions) -> None:
        self._client, self._state = client, ""
        self._query: dict[str, Any] = {"follow": True, "checkin": options.checkin}
        for name in ("min_face", "door", "region"):
            if value := getattr(options, name):
                self._query[name] = str(value)
        if options.checkin and options.start is not None:
            if client.call("GET", "/key")["role"] == "identify":
                stderr.print("An identify key cannot backdate, so the file's check-ins are dated now.", soft_wrap=True)
            else:
                self._query["start"] = options.start

    def __call__(self, frame: Frame) -> list[Visit]:
        form = {"times": f"{frame.seconds:.3f}", "state": self._state}
        files = {"images": ("frame.jpg", encode_jpeg(frame.pixels))}
        try:
            answer = self._client.call(
                "POST", "/identify/frames", params=self._query, data=form, files=files, timeout=_REQUEST_TIMEOUT_SECONDS
            )
        except KernelfaceError as error:
            if error.code is Code.INVALID_REQUEST:  # the gallery was replaced, so the state is no longer valid
                self._state = ""
            raise
        self._state = answer["state"]
        return FramesIdentification.model_validate(answer).visits


class _RetryingIdentifier:
    """Keep going through temporary errors. Report each outage once when it starts, and once when it ends."""

    def __init__(self, identify: IdentifyFrame) -> None:
        self._identify, self._visits = identify, list[Visit]()
        self._problem: str | None = None

    def __call__(self, frame: Frame) -> list[Visit]:
        try:
            self._visits, problem = self._identify(frame), None
        except KernelfaceError as error:
            if error.code in _FATAL_CODES:
                raise
            problem = error.detail
        if problem != self._problem:
            stderr.print(plain(f"{problem} Still watching." if problem else "Identifying again."), soft_wrap=True)
        self._problem = problem
        return self._visits
