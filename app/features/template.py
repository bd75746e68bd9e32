"""What a probe or an enrolled image is matched by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ..arrays import Floats
from ..faces.face import Face
from .kinds import EMBEDDING, Channel, Source


@dataclass(frozen=True, eq=False)
class Template:
    """A vector for each channel, and the faces that they came from, best first. It holds no photo."""

    faces: tuple[Face, ...]  # none for an ear alone
    vectors: Mapping[Channel, Floats]
    blank: frozenset[Source] = frozenset()  # the sources that are blank or noise
    mirror: Callable[[], Floats] | None = None  # embeds the face's mirror image, which only a close call is worth

    @property
    def face(self) -> Face | None:
        return self.faces[0] if self.faces else None

    @property
    def view(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(channel.source for channel in self.vectors))

    def with_mirror(self) -> "Template":
        if self.mirror is None:
            return self
        both = (self.vectors[EMBEDDING] + self.mirror()) / 2
        return replace(self, vectors={**self.vectors, EMBEDDING: both}, mirror=None)

    def showing(self, view: tuple[Source, ...]) -> "Template":
        return replace(self, vectors={channel: own for channel, own in self.vectors.items() if channel.source in view})
