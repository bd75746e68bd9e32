"""The commands' HTTP client. It calls a server, or the same application running in this process."""

import asyncio
import gc
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..gallery.names import DEFAULT_GALLERY
from ..process import is_loopback, proxy_for, tls_context
from ..settings import Settings
from ..times import default_time_zone
from .terminal import CommandError, note

if TYPE_CHECKING:
    import httpx  # imported on use, so that the commands that do not need it start sooner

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

Json = dict[str, Any]


class Client:
    """A blocking client. `place` names the server or the store, and any chosen gallery, for messages."""

    def __init__(self, runner: asyncio.Runner, http: "httpx.AsyncClient", place: str) -> None:
        self._runner, self._http, self._gallery = runner, http, http.params.get("gallery")
        self.place = f'the gallery "{self._gallery}" of {place}' if self._gallery else place

    def call(self, method: str, path: str, **request: Any) -> Json:
        """Send a request and return its JSON."""
        response = self.send(method, path, **request)
        if response.status_code == 204:
            return {}
        if response.headers.get("content-type") != "application/json":
            raise self._unexpected(response)
        return response.json()

    def send(self, method: str, path: str, **request: Any) -> "httpx.Response":
        """Send a request. An error response is raised as a `KernelfaceError`."""
        import httpx

        try:
            response = self._runner.run(self._http.request(method, path, **request))
        except httpx.HTTPError as error:
            detail = f"Cannot reach {self._http.base_url}: {error}. Is `kernelface serve` running there?"
            raise KernelfaceError(Code.DATABASE_UNAVAILABLE, detail) from error
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
            raise KernelfaceError(Code(problem.pop("code")), problem.pop("detail"), **problem)
        if not response.is_success:
            raise self._unexpected(response)
        return response

    def _unexpected(self, response: "httpx.Response") -> KernelfaceError:
        detail = f"{self._http.base_url} answered {response.status_code}, but does not look like a kernelface server."
        return KernelfaceError(Code.MALFORMED_REQUEST, detail)

    def gallery_path(self) -> str:
        name = self._gallery or self.call("GET", "/key")["gallery"] or DEFAULT_GALLERY
        return f"/galleries/{name}"

    def time_zone(self) -> str:
        """Return the gallery's zone, or this machine's if the gallery is new or the key may not read its settings."""
        try:
            return self.call("GET", self.gallery_path())["time_zone"]
        except KernelfaceError as error:
            if error.code not in (Code.GALLERY_NOT_FOUND, Code.KEY_NOT_ALLOWED):
                raise
            return default_time_zone()

    @contextmanager
    def polling(self, path: str, on_update: Callable[[Json], None]) -> Iterator[None]:
        """Pass the document at `path` to `on_update` twice a second, while other calls wait for their responses."""
        import httpx

        async def poll() -> None:
            while True:
                await asyncio.sleep(0.5)
                with suppress(httpx.HTTPError, ValueError):
                    on_update((await self._http.get(path)).json())

        task = self._runner.get_loop().create_task(poll())
        try:
            yield
        finally:
            task.cancel()


@contextmanager
def connect(gallery: str | None, url: str | None, *, create: bool = False) -> Iterator[Client]:
    """Connect to the server at `url` or KERNELFACE_URL, or else open the local store.

    If there is no local store, `create` makes one. Without `create`, the command sees a temporary empty store.
    """
    import httpx

    settings, stack = Settings(), AsyncExitStack()
    url, keys = url or settings.url, settings.api_keys
    place = url or describe_store(settings)
    with asyncio.Runner() as runner:
        try:
            http = httpx.AsyncClient(
                transport=_remote(url) if url else runner.run(_start_app(settings, stack, create=create)),
                base_url=url or "http://localhost",
                params={"gallery": gallery} if gallery else {},
                headers={"Time-Zone": default_time_zone()} | ({"X-API-Key": keys[0]} if keys else {}),
                timeout=httpx.Timeout(None, connect=10),
            )
            stack.push_async_callback(http.aclose)
            yield Client(runner, http, place)
        finally:
            runner.run(stack.aclose())


async def _start_app(settings: Settings, stack: AsyncExitStack, *, create: bool) -> "httpx.ASGITransport":
    """Start the application in this process. It stops when `stack` closes."""
    import httpx

    gc.disable()  # the imports' objects are permanent, and searching them for garbage took a third of a short command
    from ..main import create_app

    if not create and (message := missing_store(settings)):
        note(message)
        settings.store = Path(stack.enter_context(TemporaryDirectory(prefix="kernelface-")))
    app = create_app(settings, serving=False)
    gc.freeze()
    gc.enable()
    await stack.enter_async_context(app.router.lifespan_context(app))
    return httpx.ASGITransport(app)


def _remote(url: str) -> "httpx.AsyncHTTPTransport":
    import httpx

    if not url.lower().startswith(("http://", "https://")):
        raise CommandError("The server's address must start with http:// or https://.")
    try:
        host = httpx.URL(url).host
        # A proxy would see the key and the faces, and cannot reach a server on this machine anyway.
        proxy = None if is_loopback(host) or host in ("0.0.0.0", "::") else proxy_for(url)
        return httpx.AsyncHTTPTransport(tls_context(), proxy=proxy)
    except (httpx.InvalidURL, ValueError) as error:
        raise CommandError(f"Check the server's address, and http_proxy, https_proxy and all_proxy: {error}") from error


def missing_store(settings: Settings) -> str | None:
    """Return a message if the store does not exist, which usually means that the working folder is wrong."""
    from ..store.dialects import FILENAME

    if settings.database_url or (settings.store / FILENAME).exists():
        return None
    return f"There is no store in {describe_store(settings)}. Run this in the server's folder, or set KERNELFACE_STORE."


def describe_store(settings: Settings) -> str:
    return "the PostgreSQL database" if settings.database_url else str(settings.store.absolute())
