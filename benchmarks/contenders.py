"""Recognisers under comparison. Each enrols a gallery, and then identifies probes."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import NamedTuple

import httpx
import numpy as np

from tests.support.api import enrol_people

from .described import COSINE, describe_people, nearest, picture_of
from .faces import People, labelled
from .page import Run
from .service import answers

Embed = Callable[[bytes], np.ndarray | None]


class Guess(NamedTuple):
    nearest: str | None = None
    distance: float = np.inf
    named: bool = False


class Enrolled(NamedTuple):
    people: set[str]
    pictures: int
    guess: Callable[[list[bytes]], list[Guess]]


Contender = Callable[[People], Enrolled]

_galleries = count()


def served(client: httpx.Client, recipe: str | None = None) -> Contender:
    """kernelface over HTTP, with default settings."""

    def enrol(people: People) -> Enrolled:
        gallery = f"g{next(_galleries)}"
        if recipe:
            client.put("/model", json={"recipe": recipe}, params={"gallery": gallery}).raise_for_status()
        names = set(enrol_people(client, people, gallery=gallery))

        def guess(probes: list[bytes]) -> list[Guess]:
            return [
                Guess(one["candidates"][0]["identity"], one["distance"], bool(one["identity"]))
                if "candidates" in one
                else Guess()
                for one in answers(client, probes, gallery=gallery)
            ]

        return Enrolled(names, client.get("/model", params={"gallery": gallery}).json()["image_count"], guess)

    return enrol


def cosine(run: Run) -> Contender:
    """Match by plain cosine, with kernelface's detection and embeddings but no fitted model."""

    def enrol(people: People) -> Enrolled:
        gallery = describe_people(run, people, enrolled=True)
        matcher = gallery.fit(COSINE)

        def guess(probes: list[bytes]) -> list[Guess]:
            found = zip(*nearest(matcher, gallery, describe_people(run, {"": probes}, enrolled=False)), strict=True)
            guesses = (Guess(name, distance, distance <= matcher.threshold.distance) for name, distance in found)
            return [next(guesses) if picture_of(run, image, False) else Guess() for image in probes]

        return Enrolled(set(gallery.names), len(gallery.names), guess)

    return enrol


def nearest_neighbour(embed: Embed, threshold: float) -> Contender:
    embed = cache(embed)

    def enrol(people: People) -> Enrolled:
        kept = [(name, embed(image)) for name, image in labelled(people) if embed(image) is not None]
        names, vectors = [name for name, _ in kept], np.array([vector for _, vector in kept])

        def guess(image: bytes) -> Guess:
            if embed(image) is None:
                return Guess()
            distances = np.linalg.norm(vectors - embed(image), axis=1)
            return Guess(names[distances.argmin()], distances.min(), distances.min() <= threshold)

        return Enrolled(set(names), len(names), lambda probes: list(map(guess, probes)))

    return enrol


def own_distances(enrolled: Enrolled, members: People) -> tuple[np.ndarray, np.ndarray]:
    """For each genuine probe, return its distance if the nearest person is right, and if it is named."""
    probes = [(name, image) for name, image in labelled(members) if name in enrolled.people]
    guesses = enrolled.guess([image for _, image in probes])
    right = np.array([guess.nearest == name for (name, _), guess in zip(probes, guesses, strict=True)])
    return np.where(right, [guess.distance for guess in guesses], np.inf), right & [guess.named for guess in guesses]
