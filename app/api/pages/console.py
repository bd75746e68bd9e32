"""Serve the web console's static files under a strict content security policy."""

from fastapi import APIRouter, Request, Response
from starlette.responses import JSONResponse, RedirectResponse

from ...service.names import DEFAULT_GALLERY
from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from ..params.options import Gallery
from .static import PackageFiles

router = APIRouter(include_in_schema=False, route_class=Guarded)

_FILES = PackageFiles("kernelface", "console")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
}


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
