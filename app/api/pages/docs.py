"""The OpenAPI document, and a page that shows it offline. Its links are relative, so it works under any prefix."""

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse

from ..auth.guard import Guarded
from ..auth.policy import Policy, Role
from .static import PackageFiles

router = APIRouter(include_in_schema=False, route_class=Guarded)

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
