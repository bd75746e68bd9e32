"""Serve the console, the OpenAPI document and its offline viewer."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from ...gallery.names import DEFAULT_GALLERY
from .auth import GuardedRoute
from .parameters import Gallery
from .roles import Policy, Role

# The system's table may call a script text/plain, as Windows often does, and browsers then refuse it.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}

router = APIRouter(include_in_schema=False, route_class=GuardedRoute)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
}


class PackageFiles:
    def __init__(self, package: str, folder: str) -> None:
        self._files = StaticFiles(directory=str(files(package) / folder))

    async def response(self, request: Request, path: str) -> Response:
        response = await self._files.get_response(path, request.scope)
        if media_type := _MEDIA_TYPES.get(PurePath(path).suffix):
            response.headers["Content-Type"] = media_type
        return response


_FILES = PackageFiles("kernelface", "console")


@router.get("/")
@Policy(Role.ANYONE)
async def get_console(request: Request) -> Response:
    return await get_console_file(request, "index.html")


@router.get("/console/")
@router.get("/console/index.html")
@Policy(Role.ANYONE)
async def redirect_to_console() -> Response:
    """The page's links are relative to the root, so it works nowhere else."""
    return RedirectResponse("../")


@router.get("/console/desk.webmanifest")
@Policy(Role.ANYONE)
async def get_desk_manifest(gallery: Gallery = DEFAULT_GALLERY) -> Response:
    """What a browser installs the Desk by. It is not a file, because the installed Desk must open on its gallery."""
    manifest = {
        "id": f"kernelface-desk-{gallery}",
        "name": "Check-in desk",
        "short_name": "Desk",
        "start_url": f"../#desk?gallery={gallery}",
        "scope": "../",
        "display": "standalone",
        "background_color": "#101415",
        "theme_color": "#101415",
        "icons": [{"src": "desk/icon.png", "sizes": "512x512", "type": "image/png"}],
    }
    return JSONResponse(manifest, media_type="application/manifest+json")


@router.get("/console/{path:path}")
@Policy(Role.ANYONE)
async def get_console_file(request: Request, path: str) -> Response:
    response = await _FILES.response(request, path)
    response.headers.update(_HEADERS)
    return response


_SWAGGER_UI = PackageFiles("fastapi_offline", "static")


@router.get("/openapi.json")
@Policy(Role.ANYONE)
async def get_openapi(request: Request) -> Response:
    prefix = request.scope.get("root_path")
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": prefix}]} if prefix else {}))


@router.get("/docs")
@Policy(Role.ANYONE)
async def get_docs() -> Response:
    return get_swagger_ui_html(
        title="kernelface API",
        openapi_url="docs/openapi.json",
        swagger_js_url="docs/static/swagger-ui-bundle.js",
        swagger_css_url="docs/static/swagger-ui.css",
        swagger_favicon_url="docs/static/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/docs/openapi.json")
@Policy(Role.ANYONE)
async def get_openapi_for_docs(request: Request) -> Response:
    """With a relative server, "Try it out" keeps a prefix that only the proxy knows of."""
    return JSONResponse(request.app.openapi() | {"servers": [{"url": "..", "description": "This server"}]})


@router.get("/docs/static/{path:path}")
@Policy(Role.ANYONE)
async def get_docs_file(request: Request, path: str) -> Response:
    return await _SWAGGER_UI.response(request, path)
