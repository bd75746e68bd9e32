"""One face's frames, pooled into one template."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Floats
from ..faces.face import Face, Unjudged
from ..faces.photo_check import FRAMES
from ..features.kinds import Channel, Kind
from ..features.template import Template
from ..images.geometry import Box
from .portable import PortableArray

# A dark or turned face counts for this much of a clear one, so that a few clear frames outweigh a poor start.
_LEAST_WEIGHT = 0.1
# Two frames show one face if they are as near as this share of strangers come. For SFace that is a cosine of 0.55:
# at a webcam, consecutive frames of one person are above 0.75, and different people below 0.53.
_MISTAKEN_RATE = 1e-4
# Of strangers of the face's own group. For a toddler that is a cosine of about 0.75, and more would split their visit.
_MISTAKEN_RATE_IN_GROUP = 1e-3


@dataclass
class Pool:
    """Weighted sums over the frames, for each descriptor of the face."""

    frames: int = 0
    weight: float = 0.0
    quality: float | None = None  # the weighted mean, where the descriptor can tell
    sums: dict[str, PortableArray] = field(default_factory=dict)
    lengths: dict[str, float] = field(default_factory=dict)
    latest: PortableArray | None = None  # the main descriptor of the face's last frame, pooled or not
    photo_scores: list[float | Unjudged] = field(default_factory=list)

    def add(self, template: Template) -> None:
        quality = template.faces[0].quality
        weight = 1.0 if quality is None else max(quality, _LEAST_WEIGHT)
        self.frames += 1
        self.weight += weight
        if quality is not None:
            self.quality = (self.quality or 0) + (quality - (self.quality or 0)) * weight / self.weight
        for (_, name), vector in template.vectors.items():
            self.sums[name] = self.sums.get(name, 0) + weight * vector
            self.lengths[name] = self.lengths.get(name, 0) + weight * float(np.linalg.norm(vector))

    def add_photo_score(self, score: float | Unjudged) -> None:
        """A face may stand in the dark for hours, so only the first reasons for not judging it are kept."""
        if isinstance(score, float) or len(self.photo_scores) < FRAMES:
            self.photo_scores.append(score)

    def template(self, channels: Iterable[Channel], box: Box) -> Template:
        pooled = (channel for channel in channels if channel.source == "face" and channel.descriptor in self.sums)
        face = Face(None, box, quality=self.quality, photo_scores=tuple(self.photo_scores))
        return Template((face,), {channel: self._mean(channel) for channel in pooled})

    def distance_to(self, template: Template, kind: Kind) -> float | None:
        """None if that is another face. One that turns away may stray from the mean, but only step by step."""
        assert self.latest is not None
        own = np.array([self._mean(kind.channel), self.latest])
        from_mean, from_latest = kind.distances(own, template.vectors[kind.channel][None]).ravel().tolist()
        nearest = min(from_mean, from_latest)
        limit = min(kind.prior.at(_MISTAKEN_RATE), kind.radii(own[:1], _MISTAKEN_RATE_IN_GROUP).item())
        return nearest if nearest <= limit and from_mean <= kind.prior.apart else None

    def _mean(self, channel: Channel) -> Floats:
        """At the frames' mean length. A plain mean is shorter, which would pass for a poorer face."""
        total, length = self.sums[channel.descriptor], self.lengths[channel.descriptor] / self.weight
        return total * (length / max(float(np.linalg.norm(total)), 1e-12))
