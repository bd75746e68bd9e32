"""What training needs to know about a descriptor, without being able to compute it.

A kind's name is stored beside its vectors, so that vectors of two kinds are never compared.
"""

from dataclasses import dataclass

from ..imaging.weights import SFACE
from . import texture


@dataclass(frozen=True)
class Kind:
    name: str
    stored_as: str  # NumPy's name for the type of the stored numbers
    unit_length: bool
    # A cautious prior for galleries too small to calibrate on: about 1 stranger in 100 comes this near to
    # a person. It is sqrt(2 - 2r), for the correlation r between two vectors.
    stranger_radius: float


PIXELS = Kind("pixels", "u1", unit_length=False, stranger_radius=0.45)
TEXTURE = Kind(f"texture-{texture.VERSION}", "<f4", unit_length=True, stranger_radius=0.66)
_NEURAL = "neural-"


def neural_kind(sha256: str) -> Kind:
    # OpenCV publishes a cosine threshold of 0.363 for one SFace pair; 1.05 is a cosine of 0.45. Any other
    # network gets a radius that is safe even if, like dlib's, it packs all faces into a narrow cone.
    radius = 1.05 if sha256 == SFACE.sha256 else 0.32
    return Kind(_NEURAL + sha256, "<f4", unit_length=True, stranger_radius=radius)


def kind_named(name: str) -> Kind:
    if name.startswith(_NEURAL):
        return neural_kind(name.removeprefix(_NEURAL))
    return {PIXELS.name: PIXELS, TEXTURE.name: TEXTURE}[name]


def ear_kind(face: Kind) -> Kind:
    """A face network cannot describe an ear."""
    return PIXELS if face == PIXELS else TEXTURE
