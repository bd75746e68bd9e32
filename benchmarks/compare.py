"""POST /compare on pairs of photos, and where CompreFace's `similarity` puts members and strangers."""

from contextlib import suppress

import httpx
import numpy as np

from kernelface.errors import KernelfaceError
from kernelface.recognition.descriptors import Template
from kernelface.recognition.pipeline import Extractor, compare
from kernelface.server.identify.pictures import comparison_pipeline
from kernelface.settings import Settings
from tests.support.api import enrol_people
from tests.support.server import NO_WEIGHTS

from . import faces
from .faces import People, labelled
from .page import Run, percent, table
from .service import serving

_RATES = (0.01, 0.001, 0.0001)


def measure(run: Run) -> str:
    weights = str(run.weights or NO_WEIGHTS)
    enrolled, probes = faces.folder(run, "crowd/enrol"), faces.folder(run, "crowd/probe")
    strangers = {"stranger": enrolled.popitem()[1]} if run.tiny else faces.folder(run, "crowd/strangers")
    unseen = dict(list(enrolled.items())[-350:])
    return f"""## Two pictures, and similarity

Each enrolment photo of the last 350 people of `crowd`, whom no constant was fitted on, against each of their probes.
This runs the code of `POST /compare` in process, and leaves out photos with no face.
The rate is a bound, chosen for the public set whose faces are most alike.

{_pairs(Extractor(Settings(weights=weights)), unseen, {name: probes[name] for name in unseen})}

CompreFace's `/recognize`, through HTTP, in per cent, with one photo enrolled for each person. A member counts only
under the right name. Double Take matches from 0.6 and says unknown below 0.4, and Viseron decides at 0.5.

{_similarities(run, weights, enrolled, probes, strangers)}
"""


def _pairs(extractor: Extractor, first: People, second: People) -> str:
    def described(people: People) -> list[tuple[str, Template]]:
        pipeline, found = comparison_pipeline(extractor), []
        for name, image in labelled(people):
            with suppress(KernelfaceError):
                found.append((name, pipeline.probe(image)))
        return found

    references, others, rows = described(first), described(second), []
    same = np.array([[name == other for other, _ in others] for name, _ in references])
    probes = [probe for _, probe in others]
    for rate in _RATES:
        pipeline = comparison_pipeline(extractor, rate)
        matched = np.array([[each.accepted for each in compare(pipeline, one, probes)] for _, one in references])
        rows.append([rate, f"{percent(matched[same])}%", matched[~same].sum()])
    headings = [f"of {same.sum():,} pairs of one person, matched", f"of {(~same).sum():,} pairs of two, matched"]
    return table(["`false_match_rate`", *headings], rows)


def _similarities(run: Run, weights: str, enrolled: People, probes: People, strangers: People) -> str:
    rows = []
    with serving(KERNELFACE_WEIGHTS=weights) as (_, client):
        for size in run.size((50, 750), (5,)):
            names = enrol_people(client, dict(list(enrolled.items())[-size:]))
            visits = [(name, _best(client, image)) for name, image in labelled(probes) if name in names]
            members = np.array([similarity * (subject == name) for name, (subject, similarity) in visits])
            others = np.array([_best(client, image)[1] for _, image in labelled(strangers)])
            shares = members >= 0.6, members >= 0.5, others >= 0.6, others >= 0.5, others < 0.4
            rows.append([len(names), *map(percent, shares)])
            client.delete("/galleries/default").raise_for_status()
    return table(["people", "members from 0.6", "from 0.5", "strangers from 0.6", "from 0.5", "below 0.4"], rows)


def _best(client: httpx.Client, image: bytes) -> tuple[str | None, float]:
    """Return the best match of the first face. A photo with no face matches nobody."""
    answer = client.post("/api/v1/recognition/recognize?limit=1&det_prob_threshold=0.8", files={"file": image}).json()
    if answer.get("code") == 28:
        return None, 0.0
    best = answer["result"][0]["subjects"][0]
    return best["subject"], best["similarity"]
