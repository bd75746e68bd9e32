"""What a route declares about its callers and its requests."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, TypeVar

MIB = 2**20

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Role(StrEnum):
    ANYONE = auto()
    ANY_KEY = auto()
    IDENTIFY = auto()
    CHECKINS = auto()
    METRICS = auto()
    MANAGE = auto()
    MAIN = auto()

    def includes(self, other: "Role") -> bool:
        """Whether a key of this role may call the routes that need the other."""
        return (
            other in (self, Role.ANYONE, Role.ANY_KEY)
            or self is Role.MAIN
            or (self is Role.MANAGE and other in (Role.IDENTIFY, Role.CHECKINS))
        )


class Queue(Enum):
    NONE = auto()
    LOOK_UP = auto()  # a key that the store has yet to confirm
    READ = auto()
    PROBE = auto()  # waits among the reads, with its body in memory
    WRITE = auto()
    CHECKIN = auto()  # a probe that has its answer, and waits to record it
    WAIT = auto()  # a read that waits for something to happen
    CONTROL = auto()  # what an operator needs most when the others are full: keys, readiness and metrics


@dataclass(frozen=True)
class Policy:
    """A decorator, below the route's own. `Guarded` says what holds where a route declares nothing."""

    role: Role | None = None
    queue: Queue | None = None
    max_body: int = MIB

    def __call__(self, endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["policy"] = self
        return endpoint
