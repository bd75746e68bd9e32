"""Declare routes, and apply each route's role, queue and body limits before its body is read."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import QueryParams
from starlette.types import Message, Receive, Scope, Send

from ...errors import Code, KernelfaceError, is_lack_of_memory
from .forms import Form, read_json_bytes
from .problems import error_responses, invalid_request
from .roles import Caller, Role
from .workers import Backend, Capacity, Queue

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

MIB = 2**20
# A body gets a grace period, and more time for the bytes that arrive, at a rate that any mobile link exceeds.
UPLOAD_GRACE_SECONDS = 30
UPLOAD_BYTES_PER_SECOND = 16 * 2**10
_UPLOAD_MAX_SECONDS = 3600  # enough for 2 GiB at 5 Mbit/s
_UPLOAD_PAUSE_SECONDS = 30
UPLOAD_KEY_CHECK_SECONDS = 2  # so that the uploads of a revoked key release their slots


class Router:
    """A feature's routes. A decorator takes the options of `GuardedRoute`, and `defaults` apply to every route."""

    def __init__(self, prefix: str = "", route_class: type["GuardedRoute"] | None = None, **defaults: Any) -> None:
        self.routes: list[GuardedRoute] = []
        self._prefix, self._route_class, self._defaults = prefix, route_class or GuardedRoute, defaults
        self.get = partial(self.route, ["GET"])
        self.post = partial(self.route, ["POST"])
        self.put = partial(self.route, ["PUT"])
        self.patch = partial(self.route, ["PATCH"])
        self.delete = partial(self.route, ["DELETE"])

    def route(self, methods: list[str], path: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
        def add(endpoint: Endpoint) -> Endpoint:
            route = self._route_class(self._prefix + path, endpoint, methods=methods, **self._defaults | options)
            self.routes.append(route)
            return endpoint

        return add


class GuardedRoute(APIRoute):
    """A route that authenticates its caller and limits its load. Other options are those of FastAPI's routes.

    An endpoint that is a plain function is a use case: it takes the `Store` first, and runs on a thread of the route's
    queue. It may also take `caller: Caller`, and takes `form: FormData` if the route has a form. An async endpoint runs
    its own use cases, through the `Backend`.

    Args:
        role: The role that the caller needs. By default it is `MANAGE` if the route takes a gallery, or else `MAIN`.
        queue: The queue in which a request holds a slot. By default GET requests and identification use the read
            queue, and other requests the write queue.
        form: The body, if it carries files.
        max_body: The body's limit in bytes.
        max_invitation_body: If given, an invitation's key may call the route too, with this limit.
        errors: The error codes to document, besides those that any route can return.
    """

    def __init__(
        self,
        path: str,
        endpoint: Callable[..., Any],
        *,
        role: Role | None = None,
        queue: Queue | None = None,
        form: Form | None = None,
        max_body: int = MIB,
        max_invitation_body: int | None = None,
        errors: Sequence[Code] = (),
        **options: Any,
    ) -> None:
        if "{" in path:  # an empty parameter, or one with a slash, matches no route
            errors = [*errors, Code.NOT_FOUND]
        options["responses"] = options.get("responses", {}) | error_responses(errors)
        options["openapi_extra"] = form.openapi if form else None
        if not inspect.iscoroutinefunction(endpoint):
            endpoint = _as_endpoint(endpoint, form)
        super().__init__(path, endpoint, operation_id=endpoint.__name__, **options)
        self.parameters = {field.alias for field in get_flat_params(self.dependant)} - self.param_convertors.keys()
        self.role = role or (Role.MANAGE if "gallery" in self.parameters else Role.MAIN)
        only_reads = self.methods == {"GET"} or self.role is Role.IDENTIFY
        self.queue = queue or (Queue.READ if only_reads else Queue.WRITE)
        self.max_body, self._max_invitation_body = max_body, max_invitation_body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def with_bounded_json(request: Request) -> Response:
            await read_json_bytes(request)
            return await handler(request)

        return with_bounded_json if self.body_field else handler

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        state = scope["app"].state
        caller = scope["caller"] = await state.access.authenticate(scope, self.role)
        state.backend.metrics.count_call(caller.key_id)
        role, max_body = self.role, self.max_body
        if caller.role is Role.INVITATION and self._max_invitation_body:
            role, max_body = Role.INVITATION, self._max_invitation_body
        caller.require_role(role)
        if role is Role.INVITATION:
            if scope["query_string"]:
                raise KernelfaceError(Code.KEY_NOT_ALLOWED, "An invitation's key may send no query parameters.")
        elif role is not Role.ANYONE:
            self.prepare_query(scope, caller)
        memory = state.access.probe_memory if self.role is Role.IDENTIFY else None
        body = _LimitedBody(scope, receive, max_body, memory)
        with state.backend.admit(caller, self.queue) as scope["backend"], closing(body):
            try:
                await super().handle(scope, body.receive, send)
            except Exception as error:
                if isinstance(error, KernelfaceError) or not is_lack_of_memory(error):
                    raise
                advice = "The server is short of memory. Send fewer or smaller pictures at a time, or try again."
                raise KernelfaceError(Code.OVERLOADED, advice) from None

    def prepare_query(self, scope: Scope, caller: Caller) -> None:
        """Refuse unknown parameters, so that a misspelling is not ignored, and confine a key to its gallery."""
        query = QueryParams(scope["query_string"])
        # Clients may send `gallery` with every request.
        if unknown := [name for name in query if name not in self.parameters and name != "gallery"]:
            advice = f"Unknown parameter. This route takes {', '.join(sorted(self.parameters)) or 'none'}."
            raise invalid_request([_query_error("extra_forbidden", name, advice) for name in unknown])
        for name in ("gallery", "external_id"):  # FastAPI would act on the last value alone
            if len(set(query.getlist(name))) > 1:
                raise invalid_request([_query_error("value_error", name, f"Name one {name}, not two.")])
        if "gallery" in query:
            caller.require_gallery(query["gallery"])
        elif caller.gallery:
            scope["query_string"] += b"&gallery=" + caller.gallery.encode()


def _as_endpoint(use_case: Callable[..., Any], form: Form | None) -> Callable[..., Any]:
    """Wrap a use case, so that FastAPI sees only the parameters that come from the request."""
    signature = inspect.signature(use_case)

    async def endpoint(request: Request, **arguments: Any) -> Any:
        if "caller" in signature.parameters:
            arguments["caller"] = Caller.of(request)
        if form is None:
            return await Backend.of(request).run(use_case, **arguments)
        async with form.read(request) as arguments["form"]:
            return await Backend.of(request).run(use_case, **arguments)

    request = inspect.signature(endpoint).parameters["request"]
    sent = [parameter for name, parameter in signature.parameters.items() if name not in ("store", "caller", "form")]
    vars(endpoint)["__signature__"] = signature.replace(parameters=[request, *sent])
    endpoint.__name__, endpoint.__doc__ = use_case.__name__, use_case.__doc__
    return endpoint


class _LimitedBody:
    """Receive a request's body within the limits on its size, its duration and, for a probe, the shared memory."""

    def __init__(self, scope: Scope, receive: Receive, max_bytes: int, memory: Capacity | None) -> None:
        self._scope, self._receive, self._max_bytes, self._memory = scope, receive, max_bytes, memory
        self._started = self._key_checked = time.monotonic()
        self._received, self._complete = 0, False
        self._check_size(int(dict(scope["headers"]).get(b"content-length", 0)))

    async def receive(self) -> Message:
        if self._complete:  # only a disconnection can follow, which has no deadline
            return await self._receive()
        allowed = min(UPLOAD_GRACE_SECONDS + self._received / UPLOAD_BYTES_PER_SECOND, _UPLOAD_MAX_SECONDS)
        try:
            async with asyncio.timeout(min(self._started + allowed - time.monotonic(), _UPLOAD_PAUSE_SECONDS)):
                message = await self._receive()
        except TimeoutError:
            raise KernelfaceError(Code.REQUEST_TIMEOUT, "The upload stalled, or is too slow. Send it again.") from None
        size = len(message.get("body", b""))
        self._check_size(self._received + size)
        if self._memory and size:
            self._memory.take(self._scope["caller"], size)
        self._received += size
        self._complete = not message.get("more_body")
        if not self._complete and time.monotonic() > self._key_checked + UPLOAD_KEY_CHECK_SECONDS:
            await self._scope["backend"].confirm_caller()
            self._key_checked = time.monotonic()
        return message

    def close(self) -> None:
        if self._memory:
            self._memory.add(self._scope["caller"], -self._received)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise KernelfaceError(
                Code.TOO_LARGE, f"This route takes at most {self._max_bytes // MIB} MiB. Send fewer or smaller files."
            )


def guarded_routes(app: FastAPI) -> list[GuardedRoute]:
    """Return the app's routes. Raise if a route is not guarded, because it would be open to anyone."""
    routes = []
    for route in app.routes:
        if not isinstance(route, GuardedRoute):
            raise TypeError(f"{route} was not declared with a `Router`.")
        routes.append(route)
    return routes


def _query_error(kind: str, parameter: str, message: str) -> dict[str, Any]:
    return {"type": kind, "loc": ("query", parameter), "msg": message}
