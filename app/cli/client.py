"""The HTTP client of the commands. It talks to a server, or to the same application running in this process."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY
from ..process import loading
from ..settings import Settings
from ..times import default_time_zone
from .terminal import note

if TYPE_CHECKING:
    import httpx

GalleryOption = Annotated[
    str | None, typer.Option("--gallery", help="The gallery to use.", show_default="the key's own, or `default`")
]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        help="A server to talk to, with the key in KERNELFACE_API_KEY. Without it or KERNELFACE_URL, the store is used "
        "directly, which is safe beside a running server.",
    ),
]
CroppedOption = Annotated[bool, typer.Option("--cropped", help="The images are face crops, whatever their size.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_BATCH_BYTES = 48 * 2**20


class Client:
    def __init__(self, runner: asyncio.Runner, http: "httpx.AsyncClient", place: str) -> None:
        self._runner, self._http = runner, http
        self.place = place

    @property
    def gallery_place(self) -> str:
        gallery = self._http.params.get("gallery")
        return f'the gallery "{gallery}" of {self.place}' if gallery else self.place

    def call(self, method: str, path: str, **request: Any) -> Any:
        """Send a request and return its JSON."""
        response = self.send(method, path, **request)
        if response.status_code == 204:
            return None
        if response.headers.get("content-type") != "application/json":
            raise self._unexpected(response)
        return response.json()

    def send(self, method: str, path: str, **request: Any) -> "httpx.Response":
        """Send a request. An error response is raised as a `KernelfaceError`."""
        import httpx

        try:
            response = self._runner.run(self._http.request(method, path, **request))
        except httpx.HTTPError as error:
            raise KernelfaceError(
                Code.DATABASE_UNAVAILABLE, f"Cannot reach {self.place}: {error}. Is `kernelface serve` running there?"
            ) from error
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
            raise KernelfaceError(Code(problem.pop("code")), problem.pop("detail"), **problem)
        if not response.is_success:
            raise self._unexpected(response)
        return response

    def _unexpected(self, response: "httpx.Response") -> KernelfaceError:
        detail = f"{self.place} answered {response.status_code}, and not as kernelface does."
        return KernelfaceError(Code.MALFORMED_REQUEST, detail)

    def gallery_name(self) -> str:
        return self._http.params.get("gallery") or self.call("GET", "/key")["gallery"] or DEFAULT_GALLERY

    def time_zone(self) -> str:
        """Return the gallery's zone, or this machine's if the gallery is new or the key may not read its settings."""
        try:
            return self.call("GET", f"/galleries/{self.gallery_name()}")["time_zone"]
        except KernelfaceError as error:
            if error.code not in (Code.GALLERY_NOT_FOUND, Code.KEY_NOT_ALLOWED):
                raise
            return default_time_zone()

    @contextmanager
    def polling(self, path: str, on_update: Callable[[Any], None]) -> Iterator[None]:
        """Pass the document at `path` to `on_update` twice a second, while other calls wait for their responses."""
        import httpx

        async def watch() -> None:
            while True:
                await asyncio.sleep(0.5)
                with suppress(httpx.HTTPError, ValueError):
                    on_update((await self._http.get(path)).json())

        task = self._runner.get_loop().create_task(watch())
        try:
            yield
        finally:
            task.cancel()


@contextmanager
def connect(gallery: str | None, url: str | None, *, adds: bool = True) -> Iterator[Client]:
    """Connect to the server at `url`, or else open the local store.

    A command that only reads passes `adds=False`. If there is no store, it then gets a temporary empty one.
    """
    import httpx

    settings = Settings()
    url, keys = url or settings.url, settings.api_keys
    place = url or describe_store(settings)
    options: dict[str, Any] = {
        "params": {"gallery": gallery} if gallery else {},
        "headers": {"Time-Zone": default_time_zone()} | ({"X-API-Key": keys[0]} if keys else {}),
    }
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            if url:
                http = _remote(url, options)
            else:
                if not adds and (absence := missing_store(settings)):
                    note(absence)
                    settings.store = Path(stack.enter_context(TemporaryDirectory(prefix="kernelface-")))
                with loading():
                    from ..main import create_app

                    app = create_app(settings, serving=False)
                runner.run(stack.enter_async_context(app.router.lifespan_context(app)))
                http = httpx.AsyncClient(base_url="http://localhost", transport=httpx.ASGITransport(app), **options)
            stack.push_async_callback(http.aclose)
            yield Client(runner, http, place)
        finally:
            runner.run(stack.aclose())


def _remote(url: str, options: dict[str, Any]) -> "httpx.AsyncClient":
    import httpx

    from ..process import is_loopback, proxy_for, tls_context

    if not url.lower().startswith(("http://", "https://")):
        raise KernelfaceError(Code.INVALID_REQUEST, "The server's address must start with http:// or https://.")
    try:
        host = httpx.URL(url).host
        # A proxy would see the key and the faces, and cannot reach a server on this machine anyway.
        proxy = None if is_loopback(host) or host in ("0.0.0.0", "::") else proxy_for(url)
        transport = httpx.AsyncHTTPTransport(tls_context(), proxy=proxy)
        return httpx.AsyncClient(base_url=url, transport=transport, timeout=httpx.Timeout(None, connect=10), **options)
    except (httpx.InvalidURL, ValueError) as error:
        raise KernelfaceError(
            Code.INVALID_REQUEST, f"Check the server's address, and http_proxy, https_proxy and all_proxy: {error}"
        ) from error


def missing_store(settings: Settings) -> str | None:
    """Return a message if the store does not exist, which usually means that the working folder is wrong."""
    from ..store.dialects import FILENAME

    if settings.database_url or (settings.store / FILENAME).exists():
        return None
    return f"There is no store in {describe_store(settings)}. Run this in the server's folder, or set KERNELFACE_STORE."


def describe_store(settings: Settings) -> str:
    return "the PostgreSQL database" if settings.database_url else str(settings.store.absolute())


def file_batches(paths: Sequence[Path], max_files: int) -> Iterator[list[Path]]:
    """Split files into batches of at most `max_files`, each small enough for one request."""
    batch: list[Path] = []
    size = 0
    for path in paths:
        batch.append(path)
        size += path.stat().st_size
        if len(batch) == max_files or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def read_upload(path: Path) -> bytes:
    """Read a file to upload. Of a file over the size limit, read just enough for the server to refuse it."""
    from ..imaging.formats import MAX_IMAGE_BYTES

    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_IMAGE_BYTES + 1))
