"""Which of a picture's faces it is a picture of."""

from collections.abc import Callable, Sequence
from math import exp

from ..images.geometry import Box, similarity, zoom_of
from .alignment.framing import CROP_LANDMARKS
from .detection.detector import Detection

Size = tuple[int, int]

# Halfway from the centre to an edge, a face counts for 0.6 of its area, and halfway to a corner for 0.4. So a poster
# in a corner yields to the visitor, while a visitor at the side still outweighs a central face of half their width.
_FALL_OFF = 2.0
# A second face with this share of the subject's area may be the one that was meant, however unclear it is.
_RIVAL_AREA = 0.5
# From the eye to the face's outline, in a crop's pixels.
_CHEEK_WIDTH = 20


def prominence(box: Box, size: Size) -> float:
    """A face's area, discounted by its distance from the picture's centre. The subject has the most."""
    across, down = (2 * box.x + box.width) / size[0] - 1, (2 * box.y + box.height) / size[1] - 1
    return box.area * exp(-_FALL_OFF * (across**2 + down**2))


def is_ambiguous(
    subject: Detection, others: Sequence[Detection], size: Size, can_enrol: Callable[[Detection], bool]
) -> bool:
    """Whether the sender could have meant one of the other faces."""
    centre = Box(size[0] // 2, size[1] // 2, 1, 1)
    is_aimed_at = subject.box.shared_area(centre) and not _is_cut_off(subject, size)

    def is_rival(other: Detection) -> bool:
        if is_aimed_at and other.box.area <= subject.box.area and _is_cut_off(other, size):
            return False  # a bystander who is partly outside a portrait
        return (
            other.box.area > _RIVAL_AREA * subject.box.area
            or other.box.shared_area(centre) > subject.box.shared_area(centre)
            or can_enrol(other)
        )

    return any(map(is_rival, others))


def _is_cut_off(face: Detection, size: Size) -> bool:
    room = min(face.landmarks.min(), (size - face.landmarks).min())
    return room < _CHEEK_WIDTH * zoom_of(similarity(CROP_LANDMARKS, face.landmarks))
