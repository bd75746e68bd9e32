"""What a probe or an enrolled image is matched by."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..arrays import Floats
from ..faces.face import Face
from .kinds import Channel, Source


@dataclass(frozen=True, eq=False)
class Template:
    """A vector for each channel, and the faces that they came from, best first. It holds no pixels."""

    faces: tuple[Face, ...]  # none for an ear alone
    vectors: Mapping[Channel, Floats]
    blank: frozenset[Source] = frozenset()  # the sources that are blank or noise

    @property
    def face(self) -> Face | None:
        return self.faces[0] if self.faces else None

    @property
    def view(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(channel.source for channel in self.vectors))

    def showing(self, view: tuple[Source, ...]) -> "Template":
        return replace(self, vectors={channel: own for channel, own in self.vectors.items() if channel.source in view})
