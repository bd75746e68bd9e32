"""How commands reach a gallery: through the HTTP API, of a server or of the store in this process."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from ..settings import Settings

if TYPE_CHECKING:
    import httpx

GalleryOption = Annotated[str, typer.Option("--gallery", help="The gallery to use.")]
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


class Client:
    def __init__(self, runner: asyncio.Runner, http: "httpx.AsyncClient", place: str) -> None:
        self._runner, self._http = runner, http
        self.place = place

    def call(self, method: str, path: str, **request: Any) -> Any:
        """The JSON answer. A problem document is raised as the error that it describes."""
        import httpx

        try:
            response = self._runner.run(self._http.request(method, path, **request))
        except httpx.HTTPError as error:
            raise KernelfaceError(
                Code.DATABASE_UNAVAILABLE, f"Cannot reach {self.place}: {error}. Is `kernelface serve` running there?"
            ) from error
        media_type = response.headers.get("content-type", "")
        if media_type == "application/problem+json":
            problem = response.json()
            raise KernelfaceError(Code(problem["code"]), problem["detail"], skipped=problem.get("skipped", []))
        if response.status_code == 204:
            return None
        if not response.is_success or media_type != "application/json":
            raise KernelfaceError(
                Code.MALFORMED_REQUEST, f"{self.place} answered {response.status_code}, and not as kernelface does."
            )
        return response.json()


@contextmanager
def connect(gallery: str | None, url: str | None, settings: Settings | None = None) -> Iterator[Client]:
    import httpx

    settings = settings or Settings()
    url = url or settings.url
    if url and not url.lower().startswith(("http://", "https://")):
        raise KernelfaceError(Code.INVALID_REQUEST, "The server's address must start with http:// or https://.")
    keys = settings.api_keys
    options: dict[str, Any] = {
        "params": {"gallery": gallery} if gallery else {},
        "headers": {"X-API-Key": keys[0]} if keys else {},
    }
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            if url:
                http = httpx.AsyncClient(base_url=url, timeout=httpx.Timeout(None, connect=10), **options)
            else:
                from ..main import create_app

                app = create_app(settings)
                runner.run(stack.enter_async_context(app.router.lifespan_context(app)))
                http = httpx.AsyncClient(base_url="http://localhost", transport=httpx.ASGITransport(app), **options)
            stack.push_async_callback(http.aclose)
            yield Client(runner, http, url or describe_store(settings))
        finally:
            runner.run(stack.aclose())


def describe_store(settings: Settings) -> str:
    return "the PostgreSQL database" if settings.database_url else str(settings.store.absolute())
