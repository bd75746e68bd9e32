"""Serve the console, the OpenAPI document and its offline viewer."""

from copy import deepcopy
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from ...gallery.names import DEFAULT_GALLERY
from .parameters import Gallery
from .problems import Problem
from .roles import Role
from .routing import Router, guarded_routes

# The system's MIME table may say that a script is text/plain, as on Windows, and browsers then refuse to run it.
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}

_CONSOLE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Referrer-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
}

_CONSOLE = StaticFiles(directory=str(files("kernelface") / "console"))
_SWAGGER_UI = StaticFiles(directory=str(files("fastapi_offline") / "static"))
_CORE_TAG = {"name": "start", "description": "All that most integrations need: enrol, identify, verify and delete."}
_CORE_OPERATIONS = (("/enrol", "post"), ("/identify", "post"), ("/verify", "post"), ("/identity", "delete"))

router = Router(include_in_schema=False, role=Role.ANYONE)


async def _static_file(folder: StaticFiles, request: Request, path: str) -> Response:
    response = await folder.get_response(path, request.scope)
    if media_type := _MEDIA_TYPES.get(PurePath(path).suffix):
        response.headers["Content-Type"] = media_type
    return response


@router.get("/")
async def get_console(request: Request) -> Response:
    return await get_console_file(request, "index.html")


@router.get("/console/")
@router.get("/console/index.html")
async def redirect_to_console() -> Response:
    """Redirect to the root, which the console's links are relative to."""
    return RedirectResponse("../")


@router.get("/console/desk.webmanifest")
async def get_desk_manifest(gallery: Gallery = DEFAULT_GALLERY) -> Response:
    """Build the Desk's web app manifest. It is not a static file, because the Desk must open on its gallery."""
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
async def get_console_file(request: Request, path: str) -> Response:
    response = await _static_file(_CONSOLE, request, path)
    response.headers.update(_CONSOLE_HEADERS)
    return response


@router.get("/openapi.json")
async def get_openapi(request: Request) -> Response:
    prefix = request.scope.get("root_path")
    return JSONResponse(request.app.openapi() | ({"servers": [{"url": prefix}]} if prefix else {}))


@router.get("/docs")
async def get_docs() -> Response:
    return get_swagger_ui_html(
        title="kernelface API",
        openapi_url="docs/openapi.json",
        swagger_js_url="docs/static/swagger-ui-bundle.js",
        swagger_css_url="docs/static/swagger-ui.css",
        swagger_favicon_url="docs/static/favicon.png",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )


@router.get("/docs/openapi.json")
async def get_openapi_for_docs(request: Request) -> Response:
    """Serve the document with the core operations in a first group.

    /openapi.json keeps their own tags, because generated clients name their modules after tags.
    """
    document = deepcopy(request.app.openapi())
    for path, method in reversed(_CORE_OPERATIONS):
        document["paths"][path][method]["tags"] = [_CORE_TAG["name"]]
        document["paths"] = {path: document["paths"][path]} | document["paths"]
    document["tags"] = [_CORE_TAG, *document["tags"]]
    # With a relative URL, "Try it out" keeps a path prefix that only the proxy knows.
    document["servers"] = [{"url": "..", "description": "This server"}]
    return JSONResponse(document)


@router.get("/docs/static/{path:path}")
async def get_docs_file(request: Request, path: str) -> Response:
    return await _static_file(_SWAGGER_UI, request, path)


def complete_openapi(app: FastAPI) -> None:
    """Add the error schema and the API key to FastAPI's document, and adapt it to client generators."""
    generate, routes = app.openapi, guarded_routes(app)

    def document() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        schema = generate()
        problem = Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas = schema["components"]["schemas"]
        schemas |= problem.pop("$defs") | {"Problem": problem}
        schema["components"]["securitySchemes"] = {"ApiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"}}
        schema["security"] = [{"ApiKey": []}, {}]  # a server on loopback may have no key
        for route in routes:
            if route.include_in_schema and route.role is Role.ANYONE:
                schema["paths"][route.path]["get"]["security"] = []
        for methods in schema["paths"].values():
            for operation in methods.values():
                _adapt_to_generators(operation, schemas)
        return schema

    app.openapi = document  # type: ignore[method-assign]


def _adapt_to_generators(operation: dict[str, Any], schemas: dict[str, Any]) -> None:
    # A client would send the default gallery's name, which another gallery's key does not open.
    for parameter in operation.get("parameters", ()):
        if parameter["name"] == "gallery":
            parameter["schema"].pop("default", None)
    # A body gets a class of its own name only if it is among the shared schemas.
    for body in operation.get("requestBody", {}).get("content", {}).values():
        if body["schema"].get("type") == "object":
            title = body["schema"]["title"]
            schemas[title], body["schema"] = body["schema"], {"$ref": f"#/components/schemas/{title}"}
    # openapi-python-client returns a file only for the generic media type.
    content = operation["responses"].get("200", {}).get("content", {})
    if content and all(media.get("schema", {}).get("format") == "binary" for media in content.values()):
        content["application/octet-stream"] = next(iter(content.values()))
