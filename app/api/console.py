"""Serve the web console's static files under a strict content security policy."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import FastAPI, Request, Response
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
}
# The system's table may call a script text/plain, as Windows often does, and browsers then refuse it.
_MEDIA_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}


class _Console(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        if media_type := _MEDIA_TYPES.get(PurePath(path).suffix):
            response.headers["Content-Type"] = media_type
        return response


def serve_console(app: FastAPI) -> None:
    console = _Console(directory=str(files("kernelface") / "console"))

    # The page's links are relative to the root, so it works nowhere else.
    @app.get("/console/", include_in_schema=False)
    @app.get("/console/index.html", include_in_schema=False)
    async def to_root() -> Response:
        return RedirectResponse("../")

    app.mount("/console", console)

    @app.get("/", include_in_schema=False)
    async def index(request: Request) -> Response:
        return await console.get_response("index.html", request.scope)
