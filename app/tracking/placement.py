"""Test a camera's placement without a gallery, for `kernelface watch --check`.

The frames go through the tracker that `watch` uses, and each visit is judged by the limits that explain a miss. A
second, finer search of each frame finds the faces that the tracker leaves out, so that a camera that is too far away
does not look like an empty room.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from math import atan2, degrees
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from ..arrays import Floats
from ..imaging.alignment import aligned_crop
from ..imaging.face import Detection, suppress_overlaps
from ..imaging.geometry import Box, size_of
from ..imaging.quality import sharpness
from ..recognition.pipeline import Pipeline
from .frames import Frame, Region
from .track import PictureProblem, Track, picture_problem
from .tracker import Tracker, TrackerState, default_min_face

IgnoredReason = Literal["too far", "outside the region", "motionless", "behind someone"]

_SMALLEST_FACE_PIXELS = 20  # the detector finds few faces that are narrower
_SAME_FACE_OVERLAP = 0.5
# The tester's face must be this much wider than the tracker's limit, since others are smaller or stop further off.
_SIZE_MARGIN = 1.25
# Seen from the front, the eyes are as far from each other as from the mouth. In that unit, these say how far the tip of
# the nose is below the eyes, and how far it stands out.
_NOSE_POSITION, _NOSE_DEPTH = 0.57, 0.5
# A face in profile can have a good quality and still be missed. In the UMIST profiles, such misses begin at 60 degrees.
MAX_YAW_DEGREES = 50
# These two only choose the advice for a visit that has a problem.
_TURNED_DEGREES, _BLURRED_SHARPNESS = 30, 0.5

_LIGHT_ADVICE = "Light the faces from the camera's side, and keep windows and lamps out of the picture."
_NO_FACE = (
    "No face was seen. If someone walked past, move the camera closer and to eye level, aim it along their path, and "
    "check its focus."
)


@dataclass(frozen=True)
class VisitMeasures:
    """How one visit looked. The angles and the sharpness are medians over its frames."""

    first_seen: float
    centre: tuple[float, float]  # the face's last position, in percent of the picture's width and height
    width: int  # at its largest, in pixels
    light: float  # the grey level of the face's highlights
    quality: float | None
    yaw: float  # in degrees, to either side
    pitch: float  # in degrees; positive if the camera looks down on the face
    sharpness: float
    problem: PictureProblem | None


class PlacementCheck:
    """Call `see` with each frame, and then read the results. Only one frame is kept, for `annotated_frame`."""

    def __init__(self, pipeline: Pipeline, min_face: int | None = None, region: Region | None = None) -> None:
        self._state, self._detector = TrackerState(), pipeline.extractor.detector
        self._tracker = Tracker(pipeline, self._state, min_face, region=region)
        self._min_face, self._region = min_face, region
        self._poses: dict[str, list[tuple[float, float, float]]] = defaultdict(list)  # by track: yaw, pitch, sharpness
        self._untracked: dict[IgnoredReason, list[int]] = {}
        self._dark_frames = 0
        self._example: tuple[Frame, list[tuple[Box, Track | IgnoredReason]]] | None = None
        self._example_area = -1
        self.frames, self.size, self.min_width = 0, (0, 0), 0.0

    @property
    def good_width(self) -> float:
        """The smallest face width that passes, in pixels."""
        return _SIZE_MARGIN * self.min_width

    def see(self, frame: Frame) -> None:
        self._tracker.see(frame)
        self.size, self.min_width = size_of(frame.pixels), self._min_face or default_min_face(frame.pixels)
        self._dark_frames += self._state.picture.state == "dark"
        near = [track for track in self._state.tracks if track.in_view and track.pool.frames]
        faces: list[tuple[Box, Track | IgnoredReason]] = [(track.box, track) for track in near]
        widths: dict[IgnoredReason, list[int]] = defaultdict(list)
        for proposal in self._propose(frame):
            face = self._detector.refine(frame.pixels, proposal)
            if track := next((track for track in near if track.box.overlap(proposal.box) > _SAME_FACE_OVERLAP), None):
                landmarks = (face or proposal).landmarks
                self._poses[track.id].append(
                    (*_head_angles(landmarks), sharpness(aligned_crop(frame.pixels, landmarks)))
                )
            elif face and (reason := self._why_untracked(face.box)):
                widths[reason].append(min(face.box.width, face.box.height))
                faces.append((face.box, reason))
        for reason, found in widths.items():
            self._untracked[reason] = max(
                found, self._untracked.get(reason, found), key=lambda seen: (len(seen), max(seen))
            )
        if (area := sum(box.area for box, _ in faces)) >= self._example_area:
            self._example, self._example_area = (frame, faces), area
        self.frames += 1

    def visits(self) -> list[VisitMeasures]:
        """Return the visits that `watch` would try to name, in order of time."""
        tracks = [track for track in self._near_tracks() if not _why_ignored(track)]
        return [self._measure(track) for track in sorted(tracks, key=lambda track: track.first_seen)]

    def ignored(self) -> dict[IgnoredReason, list[int]]:
        """Return the widths of the ignored faces, by reason. Untracked faces come from the frame that had the most."""
        ignored = dict(self._untracked)
        for track in self._near_tracks():
            if reason := _why_ignored(track):
                ignored.setdefault(reason, []).append(track.max_width)
        return ignored

    def advice(self) -> list[str]:
        """Say what to change, most frequent problem first. The list is empty if nobody would be missed."""
        if visits := self.visits():
            widest = max((visit.width for visit in visits if visit.problem == "too_far"), default=0)
            problems = Counter(
                self._distance_advice(widest) if visit.problem == "too_far" else _picture_advice(visit)
                for visit in visits
                if visit.problem
            )
            return [advice for advice, _ in problems.most_common()]
        ignored, advice = self.ignored(), []
        if self._dark_frames > self.frames / 2:
            advice.append(f"The picture is dark. {_LIGHT_ADVICE}")
        if widths := ignored.get("too far"):
            advice.append(self._distance_advice(max(widths)))
        if "outside the region" in ignored:
            advice.append("Faces were seen outside the region. If they were visitors, widen it or turn the camera.")
        if "motionless" in ignored:
            advice.append("A face that never moves is taken for a picture. Have someone walk up to the camera.")
        if not advice and self._poses:
            advice.append("No face stayed for two frames. Aim the camera along people's path, or where they stop.")
        return advice or [_NO_FACE]

    def annotated_frame(self) -> Image.Image:
        """Draw the region and the faces on the frame that showed the most of them."""
        assert self._example
        frame, faces = self._example
        image = Image.fromarray(frame.pixels).convert("RGB")
        draw, line = ImageDraw.Draw(image), max(min(image.size) // 240, 1)
        if region := self._region:
            corners = region.left, region.top, region.left + region.width, region.top + region.height
            draw.rectangle((np.multiply(corners, image.size * 2) / 100).tolist(), outline="deepskyblue", width=line)
        for (x, y, width, height), face in faces:
            if isinstance(face, Track) and not _why_ignored(face):
                problem = self._measure(face).problem
                label, colour = (problem.replace("_", " "), "red") if problem else ("good", "lime")
            else:
                label, colour = str(_why_ignored(face) if isinstance(face, Track) else face), "yellow"
            draw.rectangle((x, y, x + width, y + height), outline=colour, width=line)
            text, size = f"{min(width, height)} px\n{label}", 7 * line + 2
            left = min(x, image.width - draw.textlength(label, font_size=size) - line)
            draw.text((left, max(y - 2.6 * size, 0)), text, colour, font_size=size, stroke_width=2, stroke_fill="black")
        return image

    def _propose(self, frame: Frame) -> list[Detection]:
        """Search at two scales, because the fine search misses very large faces."""
        turns, widths = self._state.turns or 0, (_SMALLEST_FACE_PIXELS, self.min_width)
        return suppress_overlaps(
            [face for width in widths for face in self._detector.propose(frame.pixels, width, turns)]
        )

    def _why_untracked(self, box: Box) -> IgnoredReason | None:
        if self._region and not self._region.contains(box, self.size):
            return "outside the region"
        # The tracker compares a rougher box with the limit, so it may leave out a face that is slightly wider.
        return "too far" if min(box.width, box.height) < self.good_width else None

    def _distance_advice(self, width: int) -> str:
        return (
            f"Faces are {width} px wide, and need {self.good_width:.0f}. Zoom in, use a stream of higher resolution, "
            f"or move the camera to less than {width / self.good_width:.0%} of its distance."
        )

    def _near_tracks(self) -> list[Track]:
        return [track for track in self._state.tracks if track.pool.frames > 1]

    def _measure(self, track: Track) -> VisitMeasures:
        yaw, pitch, sharp = np.median(self._poses.get(track.id) or [(0, 0, 0)], axis=0).tolist()
        x, y, width, height = track.box
        problem = picture_problem(track.max_width, self.good_width, track.light, track.pool.quality)
        return VisitMeasures(
            first_seen=track.first_seen,
            centre=(100 * (x + width / 2) / self.size[0], 100 * (y + height / 2) / self.size[1]),
            width=track.max_width,
            light=track.light,
            quality=track.pool.quality,
            yaw=yaw,
            pitch=pitch,
            sharpness=sharp,
            problem=problem or ("blurred_or_turned" if yaw > MAX_YAW_DEGREES else None),
        )


def _why_ignored(track: Track) -> IgnoredReason | None:
    if track.moved_at is None:
        return "motionless"
    return "behind someone" if track.background_width and not track.in_foreground else None


def _head_angles(landmarks: Floats) -> tuple[float, float]:
    """Estimate the yaw and the pitch from the nose's offset. The shapes of faces differ, so both are rough."""
    left_eye, right_eye, nose, left_mouth, right_mouth = (complex(x, y) for x, y in landmarks.tolist())
    eyes, mouth = (left_eye + right_eye) / 2, (left_mouth + right_mouth) / 2
    # Dividing by the face's axis puts the eyes at 0 and the mouth at 1, with sideways offsets on the imaginary axis.
    tip, eye_distance = (nose - eyes) / (mouth - eyes), abs(((right_eye - left_eye) / (mouth - eyes)).imag)
    yaw, pitch = atan2(abs(tip.imag), _NOSE_DEPTH * eye_distance), atan2(tip.real - _NOSE_POSITION, _NOSE_DEPTH)
    return degrees(yaw), degrees(pitch)


def _picture_advice(visit: VisitMeasures) -> str:
    if visit.problem == "too_dark":
        return f"Faces are too dark. {_LIGHT_ADVICE}"
    if visit.yaw >= _TURNED_DEGREES:
        return "Faces are seen from the side. Move the camera to where people look as they come in."
    if visit.sharpness < _BLURRED_SHARPNESS:
        return "Faces are blurred. Clean and focus the lens, shorten the exposure, or aim at a place where people stop."
    if abs(visit.pitch) >= _TURNED_DEGREES:
        return f"Faces are seen from {'above. Lower' if visit.pitch > 0 else 'below. Raise'} the camera to eye level."
    return "Faces show little detail. Add light, move the camera closer, and use its best stream."
