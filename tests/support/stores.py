"""Reach the store of a `store_env` directly, beside the servers that use it."""

from contextlib import closing, contextmanager

from kernelface.service.state.store import Store
from kernelface.settings import Settings


def opened_store(variables):
    settings = {name.removeprefix("KERNELFACE_").lower(): value for name, value in variables.items()}
    return closing(Store(Settings(**settings)))


@contextmanager
def locked(variables, gallery="default"):
    """A connection that holds the gallery's write lock, and commits on leaving."""
    with opened_store(variables) as store, store.database.write(gallery) as connection:
        yield connection
