"""Whether the verdict of `watch --check` agrees with who is really named, on webcam clips that are made worse.

Run `python -m benchmarks.placement FOLDER`, where the folder holds the `webcam` and `crowd` sets. The crowd makes the
gallery as strict as a large club's.
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from kernelface import Recogniser
from kernelface.arrays import Pixels
from kernelface.cli.placement import PlacementCheck
from kernelface.imaging.codec import decode
from kernelface.recognition.pipeline import Extractor, Pipeline
from kernelface.settings import Settings
from kernelface.tracking.frames import FRAMES_A_SECOND, Frame

_RANDOM = np.random.default_rng(0)
_SENSOR_NOISE = 2  # grey levels


def _shrunk(scale: float, pixels: Pixels) -> Pixels:
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    down, across = np.subtract(pixels.shape, small.shape)[:2] // 2
    return np.pad(small, [(down, down), (across, across), (0, 0)], constant_values=100)


def _darkened(gain: float, pixels: Pixels) -> Pixels:
    return (pixels * gain + _RANDOM.normal(0, _SENSOR_NOISE, pixels.shape)).clip(0, 255).astype(np.uint8)


def _defocused(sigma: float, pixels: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma))


def _streaked(length: int, pixels: Pixels) -> Pixels:
    return np.asarray(cv2.blur(pixels, (length, 1)))


CHANGES = {
    "unchanged": lambda pixels: pixels,
    **{f"shrunk to {scale}": partial(_shrunk, scale) for scale in (0.7, 0.5, 0.35, 0.2)},
    **{f"darkened to {gain}": partial(_darkened, gain) for gain in (0.5, 0.25, 0.12, 0.06, 0.03)},
    **{f"defocused by {sigma} px": partial(_defocused, sigma) for sigma in (2, 4, 6, 9)},
    **{f"streaked by {length} px": partial(_streaked, length) for length in (10, 20, 30, 45)},
}


def main(folder: Path) -> None:
    recogniser, pipeline = Recogniser(), Pipeline.of(Extractor(Settings()))
    for faces in ("webcam", "crowd"):
        recogniser.enrol_folder(folder / faces / "enrol")
    clips = [
        (clip.parent.name, [decode(path.read_bytes()).pixels for path in sorted(clip.iterdir())])
        for session in ("same-day", "later")
        for clip in sorted((folder / "webcam" / session).glob("*/*"))[3::4]
    ]
    outcomes = [(passed, named) for passed in (True, False) for named in (True, False)]
    print("| clips | passed, named | passed, missed | failed, named | failed, missed |\n|" + " --- |" * 5)
    total: Counter[tuple[bool, bool]] = Counter()
    for label, change in CHANGES.items():
        counts: Counter[tuple[bool, bool]] = Counter()
        for name, originals in clips:
            frames, check = [change(pixels) for pixels in originals], PlacementCheck(pipeline)
            for number, pixels in enumerate(frames):
                check.see(Frame(pixels, number / FRAMES_A_SECOND))
            counts[not check.advice(), any(visit.identity == name for visit in recogniser.watch(frames))] += 1
        total += counts
        print(f"| {label} |", *(f"{counts[outcome]} |" for outcome in outcomes), flush=True)
    print("| all |", *(f"{total[outcome]} |" for outcome in outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
