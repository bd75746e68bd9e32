"""Serve the files of a package's folder. Routes call this, because a mount would go around the guard."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import Request, Response
from starlette.staticfiles import StaticFiles

# The system's table may call a script text/plain, as Windows often does, and browsers then refuse it.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}


class PackageFiles:
    def __init__(self, package: str, folder: str) -> None:
        self._files = StaticFiles(directory=str(files(package) / folder))

    async def response(self, request: Request, path: str) -> Response:
        response = await self._files.get_response(path, request.scope)
        if media_type := _MEDIA_TYPES.get(PurePath(path).suffix):
            response.headers["Content-Type"] = media_type
        return response
