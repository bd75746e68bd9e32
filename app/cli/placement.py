"""`kernelface watch --check`: report whether a camera is placed well."""

from collections.abc import Generator
from contextlib import closing, suppress
from math import inf
from pathlib import Path

from ..errors import Code, KernelfaceError
from ..gallery.zips import atomic_private_file
from ..networks.weights import may_download, required_weights
from ..recognition.model import default_recipe
from ..recognition.pipeline import Extractor, Pipeline
from ..settings import Settings
from ..tracking.frames import DARK_LEVEL, Frame, Region
from ..tracking.placement import MAX_YAW_DEGREES, PlacementCheck, VisitMeasures
from ..tracking.track import POOR_QUALITY
from .model import download
from .terminal import counted, note, print_table, say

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
        raise KernelfaceError(Code.INVALID_REQUEST, "--save needs a .jpg or .png file in a folder that exists.")
    settings = Settings()
    if may_download():
        download(required_weights(settings), settings)
    check = PlacementCheck(Pipeline.of(Extractor(settings), default_recipe(has_networks=True)), min_face, region)
    start = None
    with suppress(KeyboardInterrupt), closing(frames):
        for frame in frames:
            if start is None:
                start = frame.seconds
                if seconds:
                    note(f"Checking for {seconds:g} s, or until Ctrl-C. Have someone come in as a member would.")
            if frame.seconds - start > (seconds or inf):
                break
            check.see(frame)
    if start is None or not check.frames:
        raise KernelfaceError(Code.INVALID_REQUEST, "No frame was read, so nothing was checked.")
    _print_report(check, start)
    if save:
        with atomic_private_file(save) as file:
            check.annotated_frame().save(file, _IMAGE_FORMATS[save.suffix.lower()])
        note(f"Saved an annotated frame as {save}. Delete it when you are done, since it may show faces.")
    return not check.advice()


def _print_report(check: PlacementCheck, start: float) -> None:
    say(
        f"{counted(check.frames, 'frame')} of {check.size[0]}x{check.size[1]}. Faces under "
        f"{check.min_width:.0f} px are ignored.\nTo pass, a visit needs a width of {check.good_width:.0f} px, "
        f"a light of {DARK_LEVEL} out of 255, a turn under {MAX_YAW_DEGREES}° and a quality of {POOR_QUALITY}.\n"
    )
    if visits := check.visits():
        headings = ["time", "position", "width", "light", "turn", "tilt", "sharpness", "quality", "problem"]
        print_table(headings, [_row(visit, start) for visit in visits])
        say("If one of these visits was a screen or a mirror, leave it out with --region.\n")
    for reason, widths in check.ignored().items():
        low, high = min(widths), max(widths)
        say(f"Ignored, {reason}: {counted(len(widths), 'face')} of {low}{f' to {high}' if high > low else ''} px.")
    if advice := check.advice():
        say("\n- ".join(["People may be missed.", *advice]))
    else:
        say("The placement is good.")


def _row(visit: VisitMeasures, start: float) -> list[object]:
    return [
        f"{visit.first_seen - start:.1f} s",
        "{:.0f}%,{:.0f}%".format(*visit.centre),
        f"{visit.width} px",
        f"{visit.light:.0f}",
        f"{visit.yaw:.0f}°",
        f"{round(visit.pitch)}°",
        f"{visit.sharpness:.2f}",
        "" if visit.quality is None else f"{visit.quality:.2f}",
        (visit.problem or "none").replace("_", " "),
    ]
