"""Every recipe gives the answers that were recorded for it, so a change that should alter none can be checked.

After a change that is meant to alter answers, record them again with `KERNELFACE_TEST_RECORD=1` and review the diff.
"""

import json
import os
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from kernelface import Recogniser
from tests.support.api import enrol_people, first, identify, running_app

RECORDINGS = Path(__file__).parent / "answers"
WITH_NETWORKS = ("hybrid", "neural")
RECIPES = (*WITH_NETWORKS, "kfda", "kpca", "pca", "lda", "klda", "individual-klda", "full-space-kfda")


def served_answers(recipe, gallery, probes, store):
    with running_app(store=store) as client:
        client.put("/model", json={"recipe": recipe}).raise_for_status()
        enrol_people(client, gallery)
        answers = [identify(client, probe).raise_for_status().json() for probe in probes]
    return {
        "names": [answer["identity"] for answer in answers],
        "distances": [answer["distance"] for answer in answers],
        "thresholds": [answer["threshold"] for answer in answers],
    }


def library_answers(recipe, gallery, probes, saved):
    recogniser = Recogniser(recipe)
    for name, images in gallery.items():
        recogniser.enrol(name, images)
    recogniser.save(saved)
    with ZipFile(saved) as archive:
        digests = re.findall(r'"digest": ?"(\w+)"', archive.read("manifest.json").decode())
    answers = [recogniser.identify(probe) for probe in probes]
    descriptor = recogniser.describe(probes[0])[0]
    return {
        "names": [answer.identity for answer in answers],
        "distances": [answer.distance for answer in answers],
        "thresholds": [answer.threshold for answer in answers],
        "digests": [digest[:12] for digest in digests],
        "descriptor": [float(part.sum()) for part in np.array_split(descriptor, 8)],
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_server_and_the_library_give_the_recorded_answers(recipe, request, orl, tmp_path):
    if recipe in WITH_NETWORKS:
        request.getfixturevalue("networks")
    gallery = first(orl, people=6, images=3)
    probes = [orl[f"s{number}"][6] for number in range(1, 10)]
    library = library_answers(recipe, gallery, probes, tmp_path / "saved.zip")
    served = served_answers(recipe, gallery, probes, tmp_path / "store")

    path = RECORDINGS / f"{recipe}.json"
    if os.environ.get("KERNELFACE_TEST_RECORD"):
        path.write_text(json.dumps(library, indent=1) + "\n")
    recorded = json.loads(path.read_text())

    # Processors round differently, and the networks amplify the difference through the alignment.
    tolerance = 1e-2 if recipe in WITH_NETWORKS else 1e-3
    for answers in (library, served):
        for field, values in answers.items():
            if field in ("names", "digests"):
                assert values == recorded[field], field
            else:
                assert values == pytest.approx(recorded[field], rel=tolerance, abs=tolerance / 10), field
