"""`kernelface watch --check`: test a camera's placement without a gallery.

The frames go through the tracker that `watch` uses, and each visit is judged by the limits that explain a miss. A
second, finer search of each frame finds the faces that the tracker leaves out, so that a camera that is too far away
does not look like an empty room.
"""

from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import closing, suppress
from math import atan2, degrees
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw

from ..arrays import Floats
from ..gallery.zips import atomic_private_file
from ..imaging.alignment import aligned_crop
from ..imaging.face import suppress_overlaps
from ..imaging.geometry import Box, size_of
from ..imaging.quality import sharpness
from ..networks.weights import required_weights
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..settings import Settings
from ..tracking.frames import DARK_LEVEL, Frame, Region
from ..tracking.track import POOR_QUALITY, PictureProblem, Track, picture_problem
from ..tracking.tracker import Tracker, TrackerState, default_min_face
from .model import download
from .terminal import CommandError, counted, note, print_table, say

IgnoredReason = Literal["too far", "outside the region", "motionless", "behind someone"]

_SMALLEST_FACE_PIXELS = 20  # the detector finds few faces that are narrower
_SAME_FACE_OVERLAP = 0.5
# The tester's face must be this much wider than the tracker's limit, since others are smaller or stop further off.
_SIZE_MARGIN = 1.25
# Seen from the front, the eyes are as far from each other as from the mouth. In that unit, these say how far the tip of
# the nose is below the eyes, and how far it stands out.
_NOSE_POSITION, _NOSE_DEPTH = 0.57, 0.5
# A face in profile can have a good quality and still be missed. In the UMIST profiles, such misses begin at 60 degrees.
_MAX_YAW_DEGREES = 50
# These two only choose the advice for a visit that has a problem.
_TURNED_DEGREES, _BLURRED_SHARPNESS = 30, 0.5

_LIGHT_ADVICE = "Light the faces from the camera's side, and keep windows and lamps out of the picture."
_NO_FACE = (
    "No face was seen. If someone walked past, move the camera closer and to eye level, aim it along their path, and "
    "check its focus."
)
_IMAGE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


def check_placement(
    frames: Generator[Frame, None, None],
    seconds: float | None,
    min_face: int | None,
    region: Region | None,
    save: Path | None,
) -> bool:
    """Examine the frames for `seconds`, or to their end or Ctrl-C. Print a report, and return whether it passed."""
    if save and (save.suffix.lower() not in _IMAGE_FORMATS or not save.parent.is_dir()):
        raise CommandError("--save needs a .jpg or .png file in a folder that exists.")
    settings = Settings()
    if not (extractor := Extractor(settings)).has_networks:
        download(required_weights(settings), settings)
    check = PlacementCheck(Pipeline.of(extractor, default_recipe(has_networks=True)), min_face, region)
    with suppress(KeyboardInterrupt), closing(frames):
        for frame in frames:
            if seconds and not check.frames:
                note(f"Checking for {seconds:g} s, or until Ctrl-C. Have someone come in as a member would.")
            check.see(frame)
            if seconds and frame.seconds - check.start >= seconds:
                break
    if not check.frames:
        raise CommandError("No frame was read, so nothing was checked.")
    check.print_report()
    if save:
        with atomic_private_file(save) as file:
            check.annotated_frame().save(file, _IMAGE_FORMATS[save.suffix.lower()])
        note(f"Saved an annotated frame as {save}. Delete it when you are done, since it may show faces.")
    return not check.advice()


class PlacementCheck:
    """Call `see` with each frame, and then read the results. Only one frame is kept, for `annotated_frame`."""

    def __init__(self, pipeline: Pipeline, min_face: int | None = None, region: Region | None = None) -> None:
        self._state, self._detector = TrackerState(), pipeline.extractor.detector
        self._tracker = Tracker(pipeline, self._state, min_face, region=region)
        self._min_face, self._region = min_face, region
        self._poses: dict[str, list[list[float]]] = defaultdict(list)  # by track: each frame's yaw, pitch and sharpness
        self._untracked: dict[IgnoredReason, list[int]] = {}  # the faces' widths in the frame that had the most
        self._example: tuple[Frame, dict[Box, Track | IgnoredReason]] | None = None
        self._example_area = 0  # of its faces
        self.frames, self._dark_frames, self.start = 0, 0, 0.0
        self._size, self._min_width, self._good_width = (0, 0), 0.0, 0.0  # in pixels, for the latest frame

    def see(self, frame: Frame) -> None:
        if not self.frames:
            self.start = frame.seconds
        self._size, self._min_width = size_of(frame.pixels), self._min_face or default_min_face(frame.pixels)
        self._good_width = _SIZE_MARGIN * self._min_width
        self._tracker.see(frame)
        self._dark_frames += self._state.picture.state == "dark"
        tracks = [track for track in self._state.tracks if track.in_view and track.has_template]
        untracked = self._search(frame, tracks)
        for reason in dict.fromkeys(untracked.values()):
            widths = [box.short_side for box in untracked if untracked[box] == reason]
            earlier = self._untracked.get(reason, widths)
            self._untracked[reason] = max(widths, earlier, key=lambda seen: (len(seen), max(seen)))
        faces: dict[Box, Track | IgnoredReason] = {track.box: track for track in tracks} | untracked
        if (area := sum(box.area for box in faces)) >= self._example_area:
            self._example, self._example_area = (frame, faces), area
        self.frames += 1

    def _search(self, frame: Frame, tracks: list[Track]) -> dict[Box, IgnoredReason]:
        """Find every face in the frame. Record the poses of the `tracks`, and return why the others have no track."""
        turns, untracked = self._state.turns or 0, dict[Box, IgnoredReason]()
        fine = self._detector.propose(frame.pixels, _SMALLEST_FACE_PIXELS, turns)
        coarse = self._detector.propose(frame.pixels, self._min_width, turns)  # the fine search misses very large faces
        for proposal in suppress_overlaps(fine + coarse):
            face = self._detector.refine(frame.pixels, proposal)
            if track := next((each for each in tracks if each.box.overlap(proposal.box) > _SAME_FACE_OVERLAP), None):
                landmarks = (face or proposal).landmarks
                sharp = sharpness(aligned_crop(frame.pixels, landmarks))
                self._poses[track.id].append([*_head_angles(landmarks), sharp])
            elif face and self._region and not self._region.contains(face.box, self._size):
                untracked[face.box] = "outside the region"
            elif face and face.box.short_side < self._good_width:
                # The tracker compares a rougher box with its limit, so it may leave out a face that is slightly wider.
                untracked[face.box] = "too far"
        return untracked

    def advice(self) -> list[str]:
        """Say what to change, most frequent problem first. The list is empty if nobody would be missed."""
        if visits := self._visits():
            counts = Counter(self._advice_on(visit) for visit in visits if self._problem(visit))
            return [advice for advice, _ in counts.most_common()]
        ignored, advice = self._ignored(), []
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

    def print_report(self) -> None:
        say(
            f"{counted(self.frames, 'frame')} of {self._size[0]}x{self._size[1]}. Faces under "
            f"{self._min_width:.0f} px are ignored.\nTo pass, a visit needs a width of {self._good_width:.0f} px, "
            f"a light of {DARK_LEVEL} out of 255, a turn under {_MAX_YAW_DEGREES}° and a quality of {POOR_QUALITY}.\n"
        )
        if rows := [self._measurements(visit) for visit in self._visits()]:
            print_table(list(rows[0]), [list(row.values()) for row in rows])
            say("If one of these visits was a screen or a mirror, leave it out with --region.\n")
        for reason, widths in self._ignored().items():
            low, high = min(widths), max(widths)
            say(f"Ignored, {reason}: {counted(len(widths), 'face')} of {low}{f' to {high}' if high > low else ''} px.")
        advice = self.advice()
        say("\n- ".join(["People may be missed.", *advice]) if advice else "The placement is good.")

    def annotated_frame(self) -> Image.Image:
        """Draw the region and the faces on the frame that showed the most of them."""
        assert self._example
        frame, faces = self._example
        image = Image.fromarray(frame.pixels).convert("RGB")
        draw, line = ImageDraw.Draw(image), max(min(image.size) // 240, 1)
        if region := self._region:
            corners = region.left, region.top, region.left + region.width, region.top + region.height
            draw.rectangle((np.multiply(corners, image.size * 2) / 100).tolist(), outline="deepskyblue", width=line)
        for (x, y, width, height), face in faces.items():
            label, colour = self._label(face) if isinstance(face, Track) else (face, "yellow")
            draw.rectangle((x, y, x + width, y + height), outline=colour, width=line)
            text, size = f"{min(width, height)} px\n{label}", 7 * line + 2
            left = min(x, image.width - draw.textlength(label, font_size=size) - line)
            draw.text((left, max(y - 2.6 * size, 0)), text, colour, font_size=size, stroke_width=2, stroke_fill="black")
        return image

    def _label(self, track: Track) -> tuple[str, str]:
        """Return the text and the colour of a track's box."""
        if reason := _why_ignored(track):
            return reason, "yellow"
        problem = self._problem(track)
        return (problem.replace("_", " "), "red") if problem else ("good", "lime")

    def _visits(self) -> list[Track]:
        """Return the tracks that `watch` would try to name, in order of time."""
        tracks = [track for track in self._state.tracks if track.pool.frames > 1 and not _why_ignored(track)]
        return sorted(tracks, key=lambda track: track.first_seen)

    def _ignored(self) -> dict[IgnoredReason, list[int]]:
        """Return the widths of the faces that `watch` would ignore, by reason."""
        ignored = dict(self._untracked)
        for track in self._state.tracks:
            if track.pool.frames > 1 and (reason := _why_ignored(track)):
                ignored.setdefault(reason, []).append(track.max_width)
        return ignored

    def _pose(self, visit: Track) -> list[float]:
        """Return the median yaw, pitch and sharpness of a visit's frames."""
        return np.median(self._poses.get(visit.id) or [[0, 0, 0]], axis=0).tolist()

    def _problem(self, visit: Track) -> PictureProblem | None:
        yaw, _, _ = self._pose(visit)
        problem = picture_problem(visit.max_width, self._good_width, visit.light, visit.pool.quality)
        return problem or ("blurred_or_turned" if yaw > _MAX_YAW_DEGREES else None)

    def _measurements(self, visit: Track) -> dict[str, str]:
        """Return a visit's row of the report, by heading."""
        (yaw, pitch, sharp), (x, y, width, height) = self._pose(visit), visit.box
        return {
            "time": f"{visit.first_seen - self.start:.1f} s",
            "position": f"{(x + width / 2) / self._size[0]:.0%},{(y + height / 2) / self._size[1]:.0%}",
            "width": f"{visit.max_width} px",
            "light": f"{visit.light:.0f}",
            "turn": f"{yaw:.0f}°",
            "tilt": f"{round(pitch)}°",
            "sharpness": f"{sharp:.2f}",
            "quality": "" if visit.pool.quality is None else f"{visit.pool.quality:.2f}",
            "problem": (self._problem(visit) or "none").replace("_", " "),
        }

    def _advice_on(self, visit: Track) -> str:
        problem, (yaw, pitch, sharp) = self._problem(visit), self._pose(visit)
        if problem == "too_far":  # all distant visits get the same advice, based on the widest
            widths = [other.max_width for other in self._visits() if other.max_width < self._good_width]
            return self._distance_advice(max(widths))
        if problem == "too_dark":
            return f"Faces are too dark. {_LIGHT_ADVICE}"
        if yaw >= _TURNED_DEGREES:
            return "Faces are seen from the side. Move the camera to where people look as they come in."
        if sharp < _BLURRED_SHARPNESS:
            return "Faces are blurred. Clean and focus the lens, shorten the exposure, or aim where people stop."
        if abs(pitch) >= _TURNED_DEGREES:
            return f"Faces are seen from {'above. Lower' if pitch > 0 else 'below. Raise'} the camera to eye level."
        return "Faces show little detail. Add light, move the camera closer, and use its best stream."

    def _distance_advice(self, width: int) -> str:
        return (
            f"Faces are {width} px wide, and need {self._good_width:.0f}. Zoom in, use a stream of higher resolution, "
            f"or move the camera to less than {width / self._good_width:.0%} of its distance."
        )


def _why_ignored(track: Track) -> IgnoredReason | None:
    if track.moved_at is None:
        return "motionless"
    return "behind someone" if track.background_width and not track.in_foreground else None


def _head_angles(landmarks: Floats) -> tuple[float, float]:
    """Estimate the yaw and the pitch in degrees from the nose's offset. The shapes of faces differ, so both are rough.

    The yaw is positive to either side, and the pitch is positive if the camera looks down on the face.
    """
    left_eye, right_eye, nose, left_mouth, right_mouth = (complex(x, y) for x, y in landmarks.tolist())
    eyes, mouth = (left_eye + right_eye) / 2, (left_mouth + right_mouth) / 2
    # Dividing by the face's axis puts the eyes at 0 and the mouth at 1, with sideways offsets on the imaginary axis.
    tip, eye_distance = (nose - eyes) / (mouth - eyes), abs(((right_eye - left_eye) / (mouth - eyes)).imag)
    yaw, pitch = atan2(abs(tip.imag), _NOSE_DEPTH * eye_distance), atan2(tip.real - _NOSE_POSITION, _NOSE_DEPTH)
    return degrees(yaw), degrees(pitch)
