"""Apply a route's policy. This is a route class, not a dependency, so that a refusal reads none of the body."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from ...errors import Code, KernelfaceError, is_lack_of_memory
from ..params.json_bodies import read_json_bytes
from ..problems import invalid_request
from .caller import ANYONE, Caller, current_caller
from .policy import Policy, Queue, Role


class Guarded(APIRoute):
    """Unless it says otherwise, a route needs the manage role if it takes a gallery, and the main key if not."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        policy: Policy = getattr(endpoint, "policy", Policy())
        self.parameters = {parameter.alias for parameter in self.dependant.query_params}
        self.role = policy.role or (Role.MANAGE if "gallery" in self.parameters else Role.MAIN)
        self.queue = policy.queue or (Queue.READ if self.methods == {"GET"} else Queue.WRITE)
        self.max_body = policy.max_body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_bounded_json(request: Request) -> Response:
            await read_json_bytes(request)
            return await handler(request)

        return with_bounded_json if self.body_field else handler

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        current_caller.set(ANYONE)  # a connection's next request may inherit this one's context
        caller = scope["caller"] = await state.access.caller(scope, self.role, self.queue)
        state.backend.metrics.count_call(caller.key_id)
        caller.require_role(self.role)
        if self.role is not Role.ANYONE:
            self.prepare_query(scope, caller)
        current_caller.set(caller)
        with state.admission.admit(self.queue, self.max_body, scope, receive) as receive_within_limits:
            try:
                await super().handle(scope, receive_within_limits, send)
            except Exception as error:
                if isinstance(error, KernelfaceError) or not is_lack_of_memory(error):
                    raise
                advice = "The server is short of memory. Send fewer or smaller pictures at a time, or try again."
                raise KernelfaceError(Code.OVERLOADED, advice) from None

    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """Refuse a misspelt option, which would pass for its default, and keep a key to its gallery."""
        query = QueryParams(scope["query_string"])
        # Clients may send `gallery` with every request.
        if unknown := [name for name in query if name not in self.parameters and name != "gallery"]:
            advice = f"Unknown parameter. This route takes {', '.join(sorted(self.parameters)) or 'none'}."
            raise invalid_request([_fault("extra_forbidden", name, advice) for name in unknown])
        if len(set(query.getlist("gallery"))) > 1:
            raise invalid_request([_fault("value_error", "gallery", "Name one gallery, not two.")])
        if "gallery" in query:
            caller.require_gallery(query["gallery"])
        elif caller.gallery:
            scope["query_string"] += b"&gallery=" + caller.gallery.encode()


def guarded_routes(app: FastAPI) -> list[Guarded]:
    """All of the app's routes. Raises if one is of another class, and so open to anyone."""
    routes = []
    for context in iter_route_contexts(app.routes):
        if not isinstance(context.original_route, Guarded):
            raise TypeError(f"The router of {context.path} needs route_class=Guarded.")
        routes.append(context.original_route)
    return routes


def _fault(kind: str, parameter: str, message: str) -> dict[str, Any]:
    return {"type": kind, "loc": ("query", parameter), "msg": message}
