"""The one place that wires the server."""

import sys
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware import Middleware
from threadpoolctl import threadpool_limits

from .api.auth.access import AccessControl, cross_origin
from .api.pages import console, docs
from .api.pages.openapi import complete_openapi
from .api.problems import handle_errors
from .api.routes import (
    checkins,
    comparison,
    enrolment,
    galleries,
    identification,
    keys,
    model,
    operations,
    people,
    sync,
    visits,
    webhooks,
)
from .api.server.admission import Admission
from .api.server.backend import Backend
from .api.server.envelope import Envelope
from .api.server.metrics import Metrics
from .api.server.waiting import Waiting
from .compreface import collection, recognition
from .compreface.routing import SpareSlashes
from .process import keep_libraries_quiet
from .service.checkins.delivery import delivering
from .service.retention import sweeping
from .service.state.store import Store
from .settings import Settings

_DESCRIPTION = """Enrol people who have agreed to it, then ask whose face a picture shows.
A member's photo passes as the member, which a gallery's `photo_check` only deters.

Every error is an RFC 9457 problem document with a stable `code`."""


def create_app(settings: Settings | None = None, *, serving: bool = True) -> FastAPI:
    """The store is opened when the app starts, not here. A command's own app is not `serving`, and never migrates."""
    config = settings or Settings()
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # These matrices are small, and BLAS threads that fight requests for the cores are many times slower.
        threadpool_limits(1)
        keep_libraries_quiet()
        # A probe gives up the GIL at each NumPy call. Beside a busy writer, it would wait 5 ms to get it back.
        sys.setswitchinterval(1e-4)
        # Pillow's warnings are about the upload, not the server, and would let any client fill the log.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        store = Store(config, metrics.count_fit, upgrades=serving)
        app.state.backend, app.state.waiting = Backend(store, metrics), Waiting(store)
        try:
            store.open()
            with sweeping(store), delivering(store) if serving else nullcontext():
                yield
        finally:
            app.state.backend.close()

    app = FastAPI(
        title="kernelface",
        version=version("kernelface"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        middleware=[*cross_origin(config), Middleware(Envelope, metrics, config.root_path), Middleware(SpareSlashes)],
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        # A trace would carry query strings, which can hold names.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        openapi_url=None,  # `docs` serves it
    )
    app.state.admission = Admission(config)
    app.state.access = AccessControl(config, app.state.admission, serving=serving)
    own = (
        identification,
        visits,
        comparison,
        enrolment,
        people,
        sync,
        checkins,
        webhooks,
        model,
        galleries,
        keys,
        operations,
    )
    for group in (*own, docs, console, collection, recognition):
        app.include_router(group.router)
    handle_errors(app)
    complete_openapi(app)
    return app
