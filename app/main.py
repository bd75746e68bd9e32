"""Assemble the server from its routers, middleware and background threads."""

import sys
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware import Middleware
from threadpoolctl import threadpool_limits

from .process import configure_native_libraries
from .server import health, invitations
from .server.checkins import doors, reading, recording, webhook
from .server.compreface.routes import collection_router, recognition_router
from .server.compreface.wire import SpareSlashes
from .server.galleries import audit, keys, model
from .server.galleries import settings as gallery_settings
from .server.http import pages
from .server.http.auth import AccessControl, cross_origin
from .server.http.middleware import Metrics, RequestMiddleware
from .server.http.problems import handle_errors
from .server.http.workers import Backend, create_queues
from .server.identify import frames, pictures
from .server.members.routes import router as members_router
from .server.people import enrolment_routes, identities, images, merging
from .server.retention import run_sweeper
from .settings import Settings
from .store.store import Store

_DESCRIPTION = """Enrol people who have agreed to it, then ask whose face a picture shows.
A printed photo of a person passes as that person. A gallery's `photo_check` deters this, but does not prevent it.

Every error is an RFC 9457 problem document with a stable `code`."""

_TAGS = {
    "identification": "Compare two pictures, or identify a batch of pictures or a camera's frames.",
    "enrolment": "Enrol many people from a zip, or replace a picture.",
    "people": "List, edit, merge and erase people and their pictures.",
    "invitations": "Links with which people enrol themselves.",
    "checkins": "The log of who came and its webhook, and each door's state and misses.",
    "model": "A gallery's recipe, threshold and accuracy.",
    "galleries": "Separate sets of people, with their settings and audit trail.",
    "keys": "API keys that open one gallery.",
    "operations": "Health checks and metrics.",
}

_ROUTERS = (
    pictures.router,
    frames.router,
    enrolment_routes.router,
    identities.router,
    merging.router,
    images.router,
    invitations.router,
    members_router,
    reading.router,
    recording.router,
    doors.router,
    webhook.router,
    model.router,
    gallery_settings.router,
    audit.router,
    keys.router,
    health.router,
    pages.router,
    collection_router,
    recognition_router,
)


def create_app(settings: Settings | None = None, *, serving: bool = True) -> FastAPI:
    """Create the app, which opens the store when it starts.

    A command that works on the store directly passes `serving=False`. Its app needs no key, and never migrates.
    """
    config = settings or Settings()
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # The matrices are small, and BLAS threads that compete with requests for the cores are many times slower.
        threadpool_limits(1)
        configure_native_libraries()
        # Identification releases the GIL at each NumPy call. Beside a busy writer, it would wait 5 ms to get it back.
        sys.setswitchinterval(1e-4)
        # Pillow's warnings are about the upload, not the server, and would let any client fill the log.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        store = Store(config, metrics.count_fit, upgrades=serving)
        app.state.backend, app.state.waiting = Backend(store, metrics, create_queues(config)), reading.LongPolls(store)
        app.state.doors = doors.DoorRecorder(store)
        try:
            store.database.open()
            with run_sweeper(store), webhook.run_webhook_delivery(store) if serving else nullcontext():
                yield
        finally:
            app.state.doors.close()
            app.state.backend.close()

    app = FastAPI(
        title="kernelface",
        version=version("kernelface"),
        description=_DESCRIPTION,
        openapi_tags=[{"name": name, "description": description} for name, description in _TAGS.items()],
        lifespan=lifespan,
        middleware=[
            *cross_origin(config),
            Middleware(RequestMiddleware, metrics, config.root_path),
            Middleware(SpareSlashes),
        ],
        separate_input_output_schemas=False,
        redirect_slashes=False,
        # A trace would carry query strings, which can hold names.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        openapi_url=None,  # `pages` serves it
    )
    app.state.access = AccessControl(config, serving=serving)
    for router in _ROUTERS:
        app.routes.extend(router.routes)
    handle_errors(app)
    pages.complete_openapi(app)
    return app
