"""Take the busiest route past FastAPI's routing and dependency layers, which cost a tenth of an identification."""

from fastapi import APIRouter, Request
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class Shortcut:
    """The route's function takes only the request and returns a response. `Envelope` renders what it raises."""

    def __init__(self, app: ASGIApp, router: APIRouter, path: str) -> None:
        self._app = app
        self._route = next(route for route in router.routes if isinstance(route, APIRoute) and route.path == path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != self._route.path or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        scope["route"] = self._route
        response = await self._route.endpoint(Request(scope, receive))
        return await response(scope, receive, send)
