"""What a route declares about its callers and its requests."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, TypeVar

MIB = 2**20

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Role(IntEnum):
    """Each may do all that the ones before it may."""

    ANYONE = auto()
    IDENTIFY = auto()
    MANAGE = auto()
    MAIN = auto()


class Queue(Enum):
    NONE = auto()
    READ = auto()
    PROBE = auto()  # waits among the reads, with its body in memory
    WRITE = auto()
    CHECKIN = auto()  # a probe that has its answer, and waits to record it


@dataclass(frozen=True)
class Policy:
    """A decorator, below the route's own. `Guarded` says what holds where a route declares nothing."""

    role: Role | None = None
    queue: Queue | None = None
    max_body: int = MIB

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["policy"] = self
        return endpoint
