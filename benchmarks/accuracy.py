"""Accuracy through HTTP with default settings: face + ear, and the bounded model."""

import random

import httpx

from tests.support.api import enrol, enrol_people, identify

from . import faces
from .faces import People, labelled
from .page import Run, percent, table
from .service import named_at_all, named_rightly, nearest_is_right, serving


def measure(run: Run) -> str:
    with serving() as (_, client):
        return f"""## Ears, and the bounded model

Through HTTP and without the networks, in per cent.

### Face + ear

Rank-1 on 40 virtual subjects, each an ORL face paired with an unrelated AMI ear: two pairs enrolled, four as probes.

{_fusion(run, client)}

### The bounded model

Yale B, with a random half of each person's images enrolled. The bounded model is forced on by setting `exact_limit` to
a quarter of the gallery. For the last two columns, eight of the people are left out as strangers.

{_bounded(run, client)}
"""


def _fusion(run: Run, client: httpx.Client) -> str:
    orl, ears, rows = faces.orl(run), faces.folder(run, "ears"), []
    client.put("/model", json={"modalities": ["face", "ear"]}, params={"gallery": "ears"}).raise_for_status()
    for name in orl:
        enrol(client, name, orl[name][:2], ears[name][:2], gallery="ears").raise_for_status()
    probes = [(name, face, ear) for name in orl for face, ear in zip(orl[name][2:], ears[name][2:], strict=False)]
    for recipe, descriptor in (("kfda", "texture"), ("full-space-kfda", "texture"), ("full-space-kfda", "pixels")):
        body = {"recipe": recipe, "descriptor": descriptor}
        client.put("/model", json=body, params={"gallery": "ears"}).raise_for_status()
        row = [f"`{recipe}` on {descriptor}"]
        for with_face, with_ear in ((True, False), (False, True), (True, True)):
            found = (
                identify(
                    client, face if with_face else None, ear if with_ear else None, gallery="ears", reject_unknown=False
                )
                for _, face, ear in probes
            )
            row.append(
                percent(answer.json()["identity"] == probe[0] for answer, probe in zip(found, probes, strict=True))
            )
        rows.append(row)
    return table(["recipe", "face", "ear", "both"], rows)


def _bounded(run: Run, client: httpx.Client) -> str:
    frontal, others = faces.folder(run, "yaleb/enrol"), faces.folder(run, "yaleb/probe")
    chance = random.Random(0)
    gallery: People = {}
    probes: People = {}
    for name in frontal:
        images = frontal[name] + others[name]
        chance.shuffle(images)
        half = run.size(len(images) // 2, 8)
        gallery[name], probes[name] = images[:half], images[half:]
    absent = chance.sample(list(gallery), run.size(8, 1))
    enrol_people(client, gallery, gallery="closed")
    enrol_people(client, {name: gallery[name] for name in gallery if name not in absent}, gallery="open")
    members = [probe for probe in labelled(probes) if probe[0] not in absent]
    strangers = [image for name in absent for image in gallery[name] + probes[name]]
    rows = []
    for limit in (3_000, max(50, len(labelled(gallery)) // 4)):
        for name in ("open", "closed"):
            model = client.put("/model", json={"recipe": "kfda", "exact_limit": limit}, params={"gallery": name}).json()
        rows.append(
            [
                model["mode"],
                percent(nearest_is_right(client, labelled(probes), gallery="closed")),
                percent(named_rightly(client, members, gallery="open")),
                percent(named_at_all(client, strangers, gallery="open")),
            ]
        )
    return table(["mode", "rank-1", "members named", "strangers named"], rows)
