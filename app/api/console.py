"""Serve the web console's static files under a strict content security policy."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
}


class _Console(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def serve_console(app: FastAPI) -> None:
    console = _Console(directory=str(files(__name__.partition(".")[0]) / "console"))
    app.mount("/console", console)

    @app.get("/", include_in_schema=False)
    async def index(request: Request) -> Response:
        return await console.get_response("index.html", request.scope)
