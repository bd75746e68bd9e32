"""The face sets, as the files that a user would upload."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kernelface.evaluation.dataset import packaged_orl
from kernelface.gallery.folders import read_folder
from tests.support.api import pgm

from .page import Run

People = dict[str, list[bytes]]


def orl(run: Run) -> People:
    if run.tiny:
        return {name: [pgm(face) for face in faces] for name, faces in list(packaged_orl().items())[:10]}
    return folder(run, "orl")


def folder(run: Run, path: str) -> People:
    """Load a face set. A tiny run substitutes ORL pictures in the same layout."""
    if run.tiny or run.data is None:
        people = orl(run)
        return split(people, 5)["probe" in path]
    found = read_folder(run.data / "faces" / path)
    return {name: list(map(Path.read_bytes, files)) for name, files in found.people.items()}


def split(people: People, enrolled: int) -> tuple[People, People]:
    return (
        {name: images[:enrolled] for name, images in people.items()},
        {name: images[enrolled:] for name, images in people.items()},
    )


def few(run: Run, people: People) -> People:
    return {name: images[:2] for name, images in list(people.items())[:4]} if run.tiny else people


def labelled(people: People) -> list[tuple[str, bytes]]:
    return [(name, image) for name, images in people.items() for image in images]


def synthetic(people: int, images_each: int) -> Iterator[tuple[str, list[bytes]]]:
    """For timing only. A person is a blend of three ORL faces, and each image shifts it and adds noise."""
    faces = np.array([face for person in packaged_orl().values() for face in person], np.float32)
    noise = np.random.default_rng(0).normal(0, 3, (2_000, 92)).astype(np.float32)
    for person in range(people):
        random = np.random.default_rng(person)
        blend = np.tensordot(random.dirichlet([4] * 3), faces[random.choice(len(faces), 3, replace=False)], 1)
        images = []
        for start in random.choice(len(noise) - 112, images_each, replace=False):
            moved = np.roll(blend, random.integers(-3, 4, 2), (0, 1)) + noise[start : start + 112]
            images.append(pgm(moved.clip(0, 255).astype(np.uint8)))
        yield f"p{person}", images
