"""How many prints and screens the photo check stops, how many live people it refuses, and what it costs."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

from kernelface.imaging.face import Face
from kernelface.imaging.photo_check import FRAMES, PhotoChecker, PhotoNetworks
from tests.support.scenes import jpeg, send_frames

from .page import Run, table
from .service import serving

_HEADING = "## The photo check"
_GALLERY = "/galleries/default"

Clip = list[bytes]


def measure(run: Run) -> str:
    if run.data is None:
        return f"{_HEADING}\n\nIt needs the data's clips and networks."
    webcam, recaptures = run.data / "faces/webcam", run.data / "faces/recaptures"
    few = slice(run.size(None, 2))
    prints = _clips(webcam / "prints")[few]
    live = _clips(webcam / "same-day")[few] + _clips(webcam / "later")[few]
    with serving(KERNELFACE_WEIGHTS=str(run.weights)) as (server, client):
        for picture in sorted(webcam.glob("enrol/*/*")):
            form = {"data": {"identity": picture.parent.name}, "files": {"images": picture.read_bytes()}}
            client.post("/enrol", **form).raise_for_status()
        added = _added_cpu(psutil.Process(server.process.pid), client, live[::4])
        _set(client, "off")
        unchecked = _share(visit.get("identity") is not None for visit in _visits(client, prints))
        _set(client, "refuse")
        lights = [("As taken", live, prints)] + [
            (f"Darkened to 1/{by}", _darkened(live[::2], by), _darkened(prints, by)) for by in (4, 8)
        ]
        by_light = [
            _row(light, _visits(client, people), _visits(client, pictures)) for light, people, pictures in lights
        ]
        singles = [[_single(client, frame) for frame in clip] for clip in prints]
        live_singles = [_single(client, clip[0]) for clip in live]
        filling = {
            kind: [_single(client, path.read_bytes()) for path in sorted((recaptures / kind).iterdir())[few]]
            for kind in ("print", "ipad", "iphone", "live")
        }
    others = [
        ("Held-up prints, each frame alone", _share(_passed(check) for clip in singles for check in clip)),
        ("Held-up prints, retried with every choice of a clip's frames", _share(map(_passes_at_best, singles))),
        ("Live people, one frame of each clip", _share(map(_passed, live_singles))),
        ("`recaptures`: prints that fill the frame", _share(map(_passed, filling["print"]))),
        ("`recaptures`: an iPad that fills the frame", _share(map(_passed, filling["ipad"]))),
        ("`recaptures`: an iPhone that fills the frame", _share(map(_passed, filling["iphone"]))),
        ("`recaptures`: live people", _share(map(_passed, filling["live"]))),
    ]
    return f"""
{_HEADING}

Each visit is the first five frames of a `webcam` clip, sent to `/identify/frames` with
`checkin=true` under `refuse`, at the threshold of 0.5. Live clips are `same-day` and `later`.
Darkened frames have their levels divided, with no noise added. With the check off, {unchecked} prints are named.

{table(["frames", "prints named", "live visits refused", "of those, as too dark to judge"], by_light)}

The aim is to name at most 3% of prints, and to refuse at most 2% of live visits. The check adds {1000 * added:.0f} ms
of the server's CPU time to a visit, where the aim is 40 ms. Single frames, sent to `/identify` with `checkin=true`:

{table(["what the camera sees", "passed the check"], others)}

The webcam clips show 8 people, and `recaptures` 35. These sets are too small to show that the check is fair.
"""


def _clips(folder: Path) -> list[Clip]:
    return [[path.read_bytes() for path in sorted(clip.iterdir())[:FRAMES]] for clip in sorted(folder.glob("*/*"))]


def _darkened(clips: list[Clip], by: int) -> list[Clip]:
    return [[jpeg(np.asarray(Image.open(BytesIO(frame))) // by) for frame in clip] for clip in clips]


def _set(client: httpx.Client, mode: str) -> None:
    client.patch(_GALLERY, json={"photo_check": mode, "keep_checkins_days": 1}).raise_for_status()


def _visits(client: httpx.Client, clips: list[Clip]) -> list[dict]:
    """Return the visit of each clip's subject, if the clip has a usable face."""
    answers = (send_frames(client, clip, checkin=True).raise_for_status().json()["visits"] for clip in clips)
    return [visits[0] if visits else {} for visits in answers]


def _single(client: httpx.Client, frame: bytes) -> dict:
    return client.post("/identify?checkin=true", files={"image": frame}).raise_for_status().json()["photo_check"]


def _row(light: str, live: list[dict], prints: list[dict]) -> list[object]:
    reasons = [visit["photo_check"]["reason"] for visit in live if visit.get("status") == "refused"]
    named = _share(visit.get("identity") is not None for visit in prints)
    return [light, named, f"{len(reasons)} of {len(live)}", reasons.count("too_dark")]


def _passed(check: dict) -> bool:
    return check["result"] == "passed"


def _passes_at_best(checks: list[dict]) -> bool:
    """Test the strongest attack, which is to send the clip's best frame five times."""
    best = max(check["score"] or 0.0 for check in checks)
    return PhotoChecker(PhotoNetworks([]), True, 0.5).verdict(Face(None, photo_scores=(best,) * FRAMES)).reason is None


def _share(outcomes: Iterable[bool]) -> str:
    outcomes = list(outcomes)
    return f"{sum(outcomes)} of {len(outcomes)}"


def _added_cpu(server: psutil.Process, client: httpx.Client, clips: list[Clip]) -> float:
    """Return the added CPU seconds per visit. The modes alternate, after a round that loads the networks."""
    spent = {"off": 0.0, "refuse": 0.0}
    for turn, batch in enumerate((clips[:1], clips[::2], clips[1::2])):
        for mode in spent:
            _set(client, mode)
            before = sum(server.cpu_times()[:2])
            _visits(client, batch)
            spent[mode] += (sum(server.cpu_times()[:2]) - before) * bool(turn)
    return (spent["refuse"] - spent["off"]) / len(clips)
