"""The cost of a fit, against scikit-learn's, and of adding one image, against a full fit."""

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from kernelface.recognition.descriptors import FACE, Channel, Samples, kind_of
from kernelface.recognition.model import parse_recipe, train
from kernelface.recognition.texture import extract_texture
from tests.support.api import enrol, enrol_people

from . import faces
from .page import Run, duration, median_time, table
from .recognisers import decoded
from .service import serving

KFDA, TEXTURE = parse_recipe({"recipe": "kfda"}), Channel("face", "texture")


def measure(run: Run) -> str:
    sizes = run.size(((200, 10), (400, 5)), ((10, 5),))
    columns = [_compare(run, people, each) for people, each in sizes]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    return f"""## Fitting

`kfda` on 2,000 synthetic images. The first three rows are in process, on the same descriptors. The next two are whole
requests, with the commit. The last compares the grown model with a full fit, over one unseen image of each person.

{table(["people x images", *(f"{people} x {each}" for people, each in sizes)], rows)}
"""


def _compare(run: Run, people: int, each: int) -> dict[str, str]:
    gallery, spare = faces.split(dict(faces.synthetic(people, each + 1)), each)
    names, images = zip(*faces.labelled(gallery), *faces.labelled(spare), strict=True)
    vectors, count = extract_texture(np.array([decoded(image) for image in images])), people * each
    samples, grown = (
        Samples.of(names[:size], {TEXTURE: kind_of(TEXTURE)}, {TEXTURE: vectors[:size]}) for size in (count, count + 1)
    )
    repeats = range(run.size(7, 1))

    peer = make_pipeline(KernelPCA(kernel="rbf", gamma=0.5), LinearDiscriminantAnalysis())
    peer_seconds = median_time(lambda _: peer.fit(vectors[:count], names[:count]), repeats[:3])
    fit_seconds = median_time(lambda _: train(KFDA, samples), repeats)
    earlier = train(KFDA, samples)
    grow_seconds = median_time(lambda _: train(KFDA, grown, earlier), repeats)
    matches = (
        train(KFDA, grown, start).matchers[FACE].match({TEXTURE: vectors[count + 1 :]}) for start in (earlier, None)
    )
    change = max(abs(a.candidates[0].distance - b.candidates[0].distance) for a, b in zip(*matches, strict=True))

    with serving() as (_, client):
        enrol_people(client, gallery)
        put_seconds = median_time(lambda _: client.put("/model", json={"recipe": "kfda"}).raise_for_status(), repeats)
        post_seconds = median_time(lambda person: enrol(client, *person).raise_for_status(), list(spare.items())[:15])
    return {
        "scikit-learn KernelPCA + LDA": duration(peer_seconds),
        "our fit with calibration": duration(fit_seconds),
        "adding one image": duration(grow_seconds),
        "`PUT /model`": duration(put_seconds),
        "`POST /enrol` of one image": duration(post_seconds),
        "largest change in a distance": f"{change:.0e}",
    }
