"""Find faces and their five landmarks with YuNet.

A lenient search of the reduced image proposes faces. The network then runs again on an aligned patch around each
proposal, which gives the final score, box and landmarks. See Wu, Peng and Yu, "YuNet: A Tiny Millisecond-level Face
Detector", 2023.
"""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Floats, Pixels
from ..networks.onnx import Graph, Network, report_load_errors
from . import cv2, geometry
from .alignment import CROP_LANDMARKS, MIN_CROP_COVERAGE
from .face import Detection, min_face_width, non_maximum_suppression, rotation_search, suppress_overlaps
from .geometry import Box, fit_similarity, inverse_transform_points, resize, size_of, transform_scale
from .pixels import lighten, with_gamma

# Scores, in rising order.
_PATCH_SCORE = 0.05  # the lowest that is read from a patch
_HINT_SCORE = 0.07  # a hint is a faint sign of a face, which justifies a further search
_PROPOSAL_SCORE = 0.2
_VIDEO_PROPOSAL_SCORE = 0.6  # a faint face can wait for a better frame, and false positives cost time in every frame
_LIKELY_SCORE = 0.6  # few things other than faces reach this
_PROFILE_SCORE = 0.7  # crops of full profiles score from 0.77, of ears up to 0.62, and of scenery under 0.5
_DETECTION_SCORE = 0.8  # false positives score less, and so do faces in deep shadow, which `locate` still uses
_CLEAR_SCORE = 0.85  # nearly all upright faces reach this, and almost nothing else does
_NOT_SIDEWAYS_SCORE = 0.9  # a sideways face can score 0.88 while seeming upright
_UPRIGHT_SCORE = 0.92  # a sharp face that is upside down can average 0.91 over its proposal and its patch
# The patch underrates a face whose brow and chin are outside the image, so the proposal's score minus this also counts.
_PROPOSAL_DISCOUNT = 0.04

# YuNet proposes nearly every face from this width up to about 300 pixels, and under half of those of 16.
_MIN_DETECTABLE_WIDTH = 25.6
# Bounds on the long side of the searched image. Small images are cheap, so they are searched for smaller faces too.
_MIN_SIDE, _MAX_SIDE = 160, 1280
# A large image is searched in strips, to bound memory. A further pass at `_COARSE_SIDE` finds the largest faces.
_STRIP_AREA, _STRIP_OVERLAP, _COARSE_SIDE = 1280 * 320, 64, 320
_DARK_GAMMA = 0.5
_MAX_PROPOSALS = 1500  # more faces of the minimum size than fit in an image
# Other rotations are first tried at a reduced scale. The smallest face is 13 pixels wide there and scores very low, so
# the best few hints are each checked on a small patch.
_TRIAL_SCALE, _MAX_HINTS, _HINT_PATCH_SIDE = 0.52, 3, 64
# A face with less than this fraction of another face's area is hardly ever the subject.
_BACKGROUND_AREA = 0.5

# Landmarks and offsets are fractions of a patch's side. A face that is further off centre is a neighbour.
_PATCH_LANDMARKS = (CROP_LANDMARKS - (45.5, 60)) / 116 + 0.5
_MAX_OFFSET, _CONVERGED_OFFSET = 0.25, 0.07
# The sides, in pixels, of the plain and the mirrored patch. A face whose outline is cut off needs larger patches.
_PATCH_SIDES, _CLOSE_UP_PATCH_SIDES = (128, 96), (192, 160)
_MAX_ITERATIONS = 3
_MIRRORED_ORDER = [1, 0, 2, 4, 3]

# The network predicts one face for each cell of three grids. Four heads give a cell's 16 values: the class and
# objectness logits, the box's centre and log size, and five landmarks.
_STRIDES = (8, 16, 32)
_HEADS, _VALUES_PER_CELL = ("cls", "obj", "bbox", "kps"), 16
_LOG_SIZE, _POINTS = np.s_[4:6], np.r_[2:4, 6:16]
# Scores (n,), the boxes' sizes (n, 2), and points (n, 6, 2): x and y of each box's centre and of its five landmarks.
_Predictions = tuple[Floats, Floats, Floats]


class YuNetDetector:
    """The network is loaded on first use. A bad file raises `weights_invalid` at that point."""

    sees_every_crop = True
    enrolment_score = _CLEAR_SCORE

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _network(self) -> Network:
        with report_load_errors(self._path, "the YuNet face detector"):
            return Network(_join_heads(Graph(self._path.read_bytes())), any_size=True)

    def allows_crop(self, crop: Pixels) -> bool:
        faces = self._candidates(crop, 1)
        return any(face.score >= _PROFILE_SCORE and face.box.area >= MIN_CROP_COVERAGE * crop.size for face in faces)

    def find(self, pixels: Pixels, reduction: float = 1) -> list[Detection]:
        return [face for face in self._candidates(pixels, reduction) if face.score >= _DETECTION_SCORE]

    def propose(self, pixels: Pixels, smallest: float, turns: int) -> list[Detection]:
        longest = max(size_of(pixels))
        side = min(max(round(longest * _MIN_DETECTABLE_WIDTH / smallest / 32) * 32, _MIN_SIDE), longest, _MAX_SIDE)
        return self._search(pixels, lighten(resize(pixels, side)), turns, _VIDEO_PROPOSAL_SCORE, quick=True)

    def refine(self, pixels: Pixels, proposal: Detection) -> Detection | None:
        face = self._confirm(pixels, proposal)
        return face if face and face.score >= _DETECTION_SCORE else None

    def locate(self, pixels: Pixels, box: Box) -> Floats | None:
        """Return the landmarks of a face that is known to be in `box`, however low its score."""
        faces = [face for face in self._candidates(pixels, 1) if face.box.overlap(box) > 0.5]
        if found := [face for face in faces if face.score >= _DETECTION_SCORE]:
            return max(found, key=lambda face: face.box.mutual_overlap(box)).landmarks
        return faces[0].landmarks if faces else None

    def _candidates(self, pixels: Pixels, reduction: float) -> list[Detection]:
        """Return every plausible face, best first, including those that score too low to be a detection."""
        longest = max(size_of(pixels))
        side = min(max(round(longest * _MIN_DETECTABLE_WIDTH / min_face_width(pixels, reduction)), _MIN_SIDE), longest)
        small = lighten(resize(pixels, side))
        # Most large images with no upright face show an empty room, so each further search needs a hint of a face.
        needs_hint = side > _COARSE_SIDE
        upright = self._search(pixels, small, 0, _HINT_SCORE)

        def search(turns: int) -> list[Detection]:
            if turns and needs_hint:
                hints = self._search(pixels, resize(small, round(side * _TRIAL_SCALE)), turns, _HINT_SCORE, quick=True)
                if not self._any_likely(pixels, hints):
                    return []
            return self._confirm_all(pixels, self._search(pixels, small, turns) if turns else upright)

        faces = rotation_search(search, _CLEAR_SCORE)
        best = faces[0].score if faces else 0
        hints = [proposal for proposal in upright if proposal.score <= _PROPOSAL_SCORE]
        if best >= _DETECTION_SCORE or (needs_hint and best < _LIKELY_SCORE and not self._any_likely(pixels, hints)):
            return faces
        finer_and_lighter = with_gamma(resize(pixels, min(longest, _MAX_SIDE)), _DARK_GAMMA)
        return suppress_overlaps(faces + self._confirm_all(pixels, self._search(pixels, finer_and_lighter, 0)))

    def _search(
        self, pixels: Pixels, small: Pixels, turns: int, min_score: float = _PROPOSAL_SCORE, *, quick: bool = False
    ) -> list[Detection]:
        """Search `small`, a reduced copy of `pixels`. Return each face's best proposal, in `pixels`' coordinates."""
        rotated, to_rotated = geometry.turn(small, turns)
        predict = _predict if quick else _predict_in_strips  # which adds a coarse pass for the largest faces
        scores, sizes, points = predict(self._network, rotated, min_score)
        kept = non_maximum_suppression(scores, points[:, 0] - sizes / 2, sizes)[:_MAX_PROPOSALS]
        scale = np.divide(size_of(pixels), size_of(small))
        points = (inverse_transform_points(points[kept], to_rotated) + 0.5) * scale - 0.5
        sizes = sizes[kept] @ abs(to_rotated[:, :2]) * scale
        boxes = np.hstack([points[:, 0] - sizes / 2, sizes]).tolist()
        return [
            Detection(Box.within(size_of(pixels), *box), landmarks, score)
            for box, landmarks, score in zip(boxes, points[:, 1:], scores[kept].tolist(), strict=True)
        ]

    def _any_likely(self, pixels: Pixels, hints: list[Detection]) -> bool:
        """Return whether any of the best hints is probably a face, by its own score or on one small patch."""
        for hint in hints[:_MAX_HINTS]:
            face = hint if hint.score >= _LIKELY_SCORE else self._in_patch(pixels, hint.landmarks, _HINT_PATCH_SIDE)
            if face and face.score >= _LIKELY_SCORE:
                return True
        return False

    def _confirm_all(self, pixels: Pixels, proposals: list[Detection]) -> list[Detection]:
        """Check proposals, best first. Once a face is certainly upright, much smaller faces get a cheaper check."""
        faces: list[Detection] = []
        for proposal in proposals:
            if proposal.score <= _PROPOSAL_SCORE:
                break  # the rest are only hints
            sure_area = max((face.box.area for face in faces if face.score >= _UPRIGHT_SCORE), default=0)
            is_background = proposal.box.area < _BACKGROUND_AREA * sure_area
            if is_background and not self._any_likely(pixels, [proposal]):
                continue
            face = self._confirm(pixels, proposal, may_turn=not is_background)
            if face and face.score >= _PROPOSAL_SCORE:
                faces.append(face)
        return suppress_overlaps(faces)

    def _confirm(self, pixels: Pixels, proposal: Detection, *, may_turn: bool = True) -> Detection | None:
        """Re-detect a proposed face on aligned patches. The result may have another rotation, or a very low score."""
        face = self._converge(pixels, proposal.landmarks)
        if face and (face.score + proposal.score) / 2 >= _UPRIGHT_SCORE:
            return face
        score = max(face.score if face else 0, proposal.score - _PROPOSAL_DISCOUNT)
        best = face._replace(score=score) if face else None
        if not may_turn:
            return best
        # YuNet fits upright landmarks even to a face that is upside down or sideways.
        for turns in (2, 1, 3) if _DETECTION_SCORE <= score < _NOT_SIDEWAYS_SCORE else (2,):
            rough = _rotated_about_centre((face or proposal).landmarks, turns)
            turned = self._converge(pixels, rough, min_score=max(score - 0.1, _DETECTION_SCORE / 2))
            if turned and turned.score > max(score, _DETECTION_SCORE):
                best, score = turned, turned.score
        return best

    def _converge(self, pixels: Pixels, rough: Floats, min_score: float = 0) -> Detection | None:
        """Realign and re-detect until the landmarks stop moving, since YuNet underestimates large offsets.

        Its errors vary with size and mirroring, so the converged estimates are averaged with one from a mirrored patch
        of another size. The iteration stops at a score below `min_score`.
        """
        patch_scale = transform_scale(fit_similarity(rough, _PATCH_LANDMARKS))
        cover = pixels.shape[0] * pixels.shape[1] * patch_scale**2  # the fraction of a patch that the image could fill
        side, mirrored_side = _PATCH_SIDES if cover > 0.5 else _CLOSE_UP_PATCH_SIDES
        face, estimates = None, []
        for _ in range(_MAX_ITERATIONS):
            seen = self._in_patch(pixels, rough, side)
            if not seen or seen.score < max(min_score, face.score - 0.1 if face else 0):
                break
            face = seen
            if np.hypot(*(face.landmarks - rough).T).mean() * patch_scale < _CONVERGED_OFFSET:
                estimates.append(face._replace(landmarks=rough))
                break
            rough, patch_scale = face.landmarks, transform_scale(fit_similarity(face.landmarks, _PATCH_LANDMARKS))
        if not face:
            return None
        mirrored = self._in_patch(pixels, face.landmarks, mirrored_side, mirrored=True) or face._replace(score=0)
        estimates += [face, mirrored]
        landmarks = sum(each.score * each.landmarks for each in estimates) / sum(each.score for each in estimates)
        return Detection(face.box, np.asarray(landmarks), (face.score + mirrored.score) / 2)

    def _in_patch(self, pixels: Pixels, rough: Floats, side: int, *, mirrored: bool = False) -> Detection | None:
        """Detect the face at the centre of a patch that is aligned by the `rough` landmarks."""
        to_patch = fit_similarity(rough, _PATCH_LANDMARKS * side)
        if mirrored:
            to_patch[0] = (0, 0, side - 1) - to_patch[0]
        patch = lighten(geometry.warp(pixels, to_patch, (side, side), for_network=True, sparse=True))
        scores, sizes, points = _predict(self._network, patch, _PATCH_SCORE)
        scores = scores * (np.hypot(*(points[:, 0] - side / 2).T) < _MAX_OFFSET * side)
        if not scores.any():
            return None
        best = scores.argmax()
        points = inverse_transform_points(points[best], to_patch)
        landmarks = points[1:][_MIRRORED_ORDER] if mirrored else points[1:]
        (x, y), (width, height) = points[0].tolist(), (sizes[best] / transform_scale(to_patch)).tolist()
        if geometry.quarter_turns(landmarks) % 2:
            width, height = height, width
        box = Box.within(size_of(pixels), x - width / 2, y - height / 2, width, height)
        return Detection(box, landmarks, scores.item(best))


def _rotated_about_centre(points: Floats, turns: int) -> Floats:
    centre = points.mean(axis=0)
    return (points - centre) @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns) + centre


def _predict_in_strips(network: Network, pixels: Pixels, min_score: float) -> _Predictions:
    width, height = size_of(pixels)
    rows, passes = _STRIP_AREA // width // 32 * 32, []
    for top in range(0, max(height - _STRIP_OVERLAP, 1), rows - _STRIP_OVERLAP):
        scores, sizes, points = _predict(network, pixels[top : top + rows], min_score)
        passes.append((scores, sizes, np.add(points, (0, top))))
    if (scale := max(width, height) / _COARSE_SIDE) > 1.5:
        scores, sizes, points = _predict(network, resize(pixels, _COARSE_SIDE), _PROPOSAL_SCORE)
        passes.append((scores, sizes * scale, points * scale))
    scores, sizes, points = map(np.concatenate, zip(*passes, strict=True))
    return scores, sizes, points


def _predict(network: Network, pixels: Pixels, min_score: float) -> _Predictions:
    """Run the network once. Each face gets several predictions."""
    height, width = pixels.shape[:2]
    # The input is blue, green and red planes, padded with black to whole cells of the coarsest grid.
    planes = np.zeros((1, 3, height + -height % _STRIDES[-1], width + -width % _STRIDES[-1]), np.float32)
    # OpenCV separates the channels twice as fast as NumPy's transposed copy does.
    for plane, channel in zip(planes[0], [pixels] * 3 if pixels.ndim == 2 else cv2.split(pixels)[::-1], strict=True):
        plane[:height, :width] = channel
    values = network.run(planes)
    odds_against = 1 + np.exp(-np.maximum(values[:2], -30))
    scores = 1 / np.sqrt(odds_against[0] * odds_against[1])
    (chosen,) = (scores > min_score).nonzero()
    found, cells = values.T[chosen], _cells(*planes.shape[2:])[chosen]
    positions, strides = cells[:, None, :2], cells[:, 2:]
    points = (positions + found[:, _POINTS].reshape(-1, 6, 2)) * strides[:, None]
    return scores[chosen], np.exp(found[:, _LOG_SIZE]) * strides, points


@lru_cache(maxsize=16)
def _cells(height: int, width: int) -> Floats:
    """Return each cell's column, row and stride, as (n, 3)."""
    grids = (np.meshgrid(np.arange(width // step), np.arange(height // step), [float(step)]) for step in _STRIDES)
    return np.concatenate([np.stack(grid, axis=-1).reshape(-1, 3) for grid in grids])


def _join_heads(graph: Graph) -> Graph:
    """Merge the twelve heads into one output of shape (16, cells), by stacking each grid's 1x1 and 3x3 convolutions.

    ONNX Runtime computes channels in blocks of up to 16, so a grid's merged head costs as much as one head did. That
    saves about 0.35 ms on a webcam frame, or 3% of a request.
    """

    def stacked(level: int, tensor: str) -> Floats:
        parts: list[Any] = [graph.weights(f"bbox_head.multi_level_{head}.{level}.{tensor}") for head in _HEADS]
        return np.concatenate(parts)

    consumers = {name: node for node in graph.proto.node for name in node.input}
    grids = []
    for level in range(len(_STRIDES)):
        features = consumers[f"bbox_head.multi_level_cls.{level}.conv1.weight"].input[0]
        mixed = graph.add("Conv", features, stacked(level, "conv1.weight"), stacked(level, "conv1.bias"))
        weights, bias = stacked(level, "conv2.weight"), stacked(level, "conv2.bias")
        grid = graph.add("Conv", mixed, weights, bias, group=_VALUES_PER_CELL, pads=[1] * 4)
        grids.append(graph.add("Flatten", grid, axis=2))
    del graph.proto.output[:]
    graph.proto.output.add(name=graph.add("Concat", *grids, axis=1))
    return graph
