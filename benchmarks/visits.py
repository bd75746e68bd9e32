"""What several frames gain over one: members named, the time to a greeting, and strangers who wait."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import cycle, islice
from math import inf

import httpx
import numpy as np

from kernelface.gallery.enrolment import MemoryGallery, PreparedImage
from kernelface.imaging.codec import decode
from kernelface.imaging.sample import take_sample
from kernelface.recognition.descriptors import Template
from kernelface.recognition.model import Model, train
from kernelface.recognition.pipeline import Extractor, Pipeline, decide
from kernelface.settings import Settings
from kernelface.tracking.frames import FRAMES_A_SECOND, Frame
from kernelface.tracking.track import Track
from kernelface.tracking.tracker import Tracker, TrackerState
from tests.support.api import enrol_people
from tests.support.scenes import send_frames

from . import faces, footage
from .faces import People
from .footage import Clip
from .page import Run, table, timed
from .service import named_rightly, serving

_RATES = (0.01, 0.1)
_WAYS = ("one frame", "a clip of ten frames", "followed for a minute", "any one frame of that minute")


def measure(run: Run) -> str:
    members, later = footage.enrolled(run), footage.clips(run, "later")
    others = {f"other {name}": own[:1] for name, own in islice(faces.folder(run, "crowd/enrol").items(), 100)}
    galleries = {"alone": members, "among others": members | ({} if run.tiny else others)}
    with serving(**({"KERNELFACE_WEIGHTS": str(run.weights)} if run.weights else {})) as (_, client):
        columns = []
        for number, enrolled in enumerate(galleries.values()):
            client.params = {"gallery": f"club{number}"}
            columns.append((len(enrol_people(client, enrolled)), _members_named(client, later)))
    headings = ["members named", *(f"{count} enrolled" for count, _ in columns)]
    rows = [[title, *(column[title] for _, column in columns)] for title in columns[0][1]]
    people = len(dict(later))
    return f"""## Visits

The {len(later)} clips of `webcam/later` show {people} people on later days than the one frame that each is enrolled
from. The larger gallery adds news photos from `crowd`. All goes through HTTP. A followed clip is sent frame by frame,
as the Desk and `watch` do. Its time runs from the face's first frame, at {FRAMES_A_SECOND} frames a second, to the end
of the request that names it.

{table(headings, rows)}

{_strangers(run, members, later + footage.clips(run, "same-day"))}
"""


def _members_named(client: httpx.Client, clips: list[Clip]) -> dict[str, str]:
    def named(name: str, frames: list[bytes]) -> bool:
        return [visit["identity"] for visit in send_frames(client, frames).json()["visits"][:1]] == [name]

    def seconds_to_greeting(name: str, frames: list[bytes]) -> float:
        state = ""
        for index, frame in enumerate(frames):
            seconds, response = timed(send_frames, client, [frame], {"state": state}, follow=True)
            state = response.json()["state"]
            if name in (visit["identity"] for visit in response.json()["visits"]):
                return index / FRAMES_A_SECOND + seconds
        return inf

    waits = np.array([seconds_to_greeting(*clip) for clip in clips])
    outcomes = {
        "single frames": named_rightly(client, [(name, frame) for name, frames in clips for frame in frames[::2]]),
        "a clip's first five frames": [named(name, frames[:5]) for name, frames in clips],
        "a clip of ten": [named(*clip) for clip in clips],
        "a clip of ten, followed": waits < inf,
    }
    shares = {title: _share(sum(outcome), len(outcome)) for title, outcome in outcomes.items()}
    return shares | {"median time to the greeting": f"{np.median(waits):.2f} s"}


def _strangers(run: Run, members: People, clips: list[Clip]) -> str:
    """Track each stranger once, and match every state of their tracks against many galleries."""
    pipeline = Pipeline.of(Extractor(Settings(weights=run.weights)))
    studio = {f"other {name}": own for name, own in islice(faces.folder(run, "london/enrol").items(), run.size(60, 0))}
    images = {}
    for name, own in (members | studio).items():
        sample = take_sample(own[0], pipeline.extractor.detector, cropped=False)
        images[name] = PreparedImage("", name, sample, pipeline.extract_stored(sample, pipeline.kinds))
    seen = {name: _follow(run, pipeline, [frames for own, frames in clips if own == name]) for name in members}

    named, tried, chance = Counter(), Counter(), np.random.default_rng(0)
    galleries, half = run.size(50, 1), len(members) // 2
    for _ in range(galleries):
        order = chance.permutation(list(members)).tolist()
        album = MemoryGallery(
            pipeline, (images[name] for name in [*order[:half], *chance.permutation(list(studio))[:16]])
        )
        for rate in _RATES:
            model = train(pipeline.recipe.model_copy(update={"false_accept_rate": rate}), album.training_samples())
            for singles, whole_clips, states in (seen[name] for name in order[half:]):
                by_frame = [decision.accepted for decision in decide(model, singles)]
                by_clip = _named(pipeline, model, whole_clips, final=True)
                waiting = _named(pipeline, model, states, final=False)
                for way, outcomes in zip(_WAYS, (by_frame, by_clip, [any(waiting)], [any(by_frame)]), strict=True):
                    named[way, rate] += sum(outcomes)
                    tried[way, rate] += len(outcomes)
    rows = [[way, *(_share(named[way, rate], tried[way, rate]) for rate in _RATES)] for way in _WAYS]
    return f"""Strangers are the webcam's {len(members)} people, before {galleries} random galleries that hold {half} of
the others, from the same camera, and 16 people of `london`. One who waits is shown their clips in turn for a minute,
from every day that there is. The last row is what a loop over `/identify` would do. The counts reuse the same few
faces, so they are far from independent.

{table(["strangers named", *(f"`false_accept_rate` {rate}" for rate in _RATES)], rows)}"""


def _named(pipeline: Pipeline, model: Model, tracks: list[Track], *, final: bool) -> list[bool]:
    tracker = Tracker(pipeline, state := TrackerState())
    state.tracks = tracks
    return [visit.status == "named" for visit in tracker.visits(model, final=final)]


def _follow(run: Run, pipeline: Pipeline, clips: list[list[bytes]]) -> tuple[list[Template], list[Track], list[Track]]:
    """Return a person's single frames, their clips' tracks, and each state of their tracks over a minute."""
    # Evenly through the days, and no more than a minute needs.
    pictures = [[decode(frame).pixels for frame in frames] for frames in clips[:: max(len(clips) // 8, 1)]]
    whole_clips = []
    for frames in pictures:
        tracker = Tracker(pipeline, memory := TrackerState())
        for index, pixels in enumerate(frames):
            tracker.see(Frame(pixels, index / FRAMES_A_SECOND))
        whole_clips += sorted(memory.tracks, key=lambda track: -track.presence)[:1]
    every = [pixels for frames in pictures for pixels in frames]
    tracker, states = Tracker(pipeline, memory := TrackerState()), []
    for index, pixels in enumerate(islice(cycle(every), run.size(60 * FRAMES_A_SECOND, 4))):
        if tracker.see(Frame(pixels, index / FRAMES_A_SECOND)):
            # The subject alone: in some clips, a member sits behind them and is rightly named.
            own = max((track for track in memory.tracks if track.in_view), key=lambda track: track.prominence)
            states.append(replace(own, id=f"{own.id} {index}", pool=deepcopy(own.pool)))
    return [pipeline.probe(pixels) for pixels in every], whole_clips, states


def _share(count: int, among: int) -> str:
    return f"{100 * count / among:.1f}% ({count:,} of {among:,})"
