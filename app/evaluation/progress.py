"""How long steps show their progress, without knowing about terminals."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Step = TypeVar("Step")


class ShowProgress(Protocol):
    def __call__(self, steps: Sequence[Step], description: str) -> Iterable[Step]: ...


def untracked(steps: Sequence[Step], description: str) -> Iterable[Step]:
    return steps
