"""Fit the calibration's constants: `KERNELFACE_TEST_DATA=FOLDER python -m benchmarks.priors`.

It sees only enrolment pictures of the first half of each set's people. Each step uses the values that are in the
source, so copy a step's answer there and run it again for the next. With `--cohorts` it only writes SFace's cohorts.
"""

import os
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from kernelface.evaluation.dataset import read_dataset
from kernelface.evaluation.network_calibration import (
    Population,
    align_faces,
    choose_pictures,
    fit_cohorts,
    fit_lengths,
    fit_prior,
    measure,
    read_groups,
)
from kernelface.recognition.calibration import HeldOut, calibrate
from kernelface.recognition.descriptors import kind_of
from kernelface.recognition.embedding import Embedder
from kernelface.recognition.priors import ENOUGH_PICTURES, SFACE_COHORTS, Prior, effective_size, tail_position

from .described import PIXELS, TEXTURE, Described, described, draw, outcome, pipeline_of
from .groups import age_files
from .page import Run

_MAX_RATE_RATIO, _MIN_RATE_RATIO = 1.2, 0.65  # well inside the documented 1.5 and 0.5, to leave room for other sets
_FEW_PEOPLE = 6  # people


class Gallery(NamedTuple):
    held_out: HeldOut
    size: float
    prior: Prior
    strangers: np.ndarray  # sorted distances
    share: float
    one_pair: float  # the share of strangers, on average, that one pair of look-alikes makes


def main() -> None:
    threadpool_limits(1)
    run = Run(Path(os.environ["KERNELFACE_TEST_DATA"]), False, Path())
    sface = pipeline_of(run).extractor.embedder(pipeline_of(run).network)
    SFACE_COHORTS.write_bytes(fit_cohorts(sface, read_groups(age_files(run, fitting=True), sface)).to_bytes())
    print(f"0. Wrote {SFACE_COHORTS}")
    if "--cohorts" in sys.argv:
        return
    sets = {name: described(run, f"{name}/enrol").half(False) for name in ("yaleb", "london", "lfw", "crowd")}
    sets["orl"] = described(run, "orl").half(False).first(5)
    crops = [sets["orl"], sets["yaleb"]]

    print("1. app/recognition/priors.py")
    print(f"SFACE_RECORD: {_sface(run, sface)}")
    photos = [sets["london"], sets["lfw"]]
    for name, channel, sources in (
        ("TEXTURE", TEXTURE, crops),
        ("TEXTURE_OF_PHOTOS", TEXTURE, photos),
        ("PIXELS", PIXELS, crops + photos),
    ):
        vectors = [(source.vectors(channel), source.names) for source in sources]
        populations = [Population(rows, names, channel) for rows, names in vectors]
        print(f"{name}: {_prior(populations, decisive=False)}")

    print("2. app/recognition/kfda.py")
    with_texture = [
        _galleries(faces, "kfda", people, each)
        for faces in crops
        for people in (3, 6, 12)
        for each in (1, ENOUGH_PICTURES)
    ]
    print(_axis_prior(with_texture))

    print("3. app/recognition/calibration.py, and `people` in priors.py")
    sizes = {"orl": (2, 5, 12), "yaleb": (2, 5, 12), "london": (5, 25), "lfw": (5, 25), "crowd": (5, 25, 100, 200)}
    with_network = [
        _galleries(sets[name], "hybrid", people, each)
        for name in sizes
        for people in sizes[name]
        for each in ((1,) if name in ("london", "crowd") else (1, ENOUGH_PICTURES))
    ]
    with_texture += [_galleries(sets["london"], "kfda", people, 1) for people in (3, 12, 25)]
    cases = [*product(with_texture, [0.01]), *product(with_network, (0.001, 0.01, 0.1))]
    best = min(
        product((2, 10, 40), (8, 16, 24, 32), (2, 4, 8)),
        key=lambda tried: sum(_penalty(galleries, rate, *tried) for galleries, rate in cases),
    )
    print("_TAIL_PEOPLE {}; people: SFACE {}, the others {}".format(*best))


def _sface(run: Run, sface: Embedder) -> str:
    """Calibrate SFace as `kernelface weights calibrate` does, on all the sets together."""
    populations, lengths = [], []
    for path in ("orl", "yaleb/enrol", "london/enrol", "lfw/enrol", "crowd/enrol"):
        dataset = read_dataset(run.data / "faces" / path)
        people = list(dataset.people.values())
        enrolled = 5 if path == "orl" else None
        images = [image for own in people[: len(people) // 2] for image in own[:enrolled]]
        faces = align_faces(choose_pictures(images), sface)
        populations.append(measure(sface, faces))
        lengths.append(fit_lengths(sface, faces, populations[-1]))
    return f"{_prior(populations, decisive=True)}; lengths {np.median(lengths, axis=0).round(1)}"


def _prior(populations: list[Population], *, decisive: bool) -> str:
    radius, tail, apart, *_ = fit_prior(populations, decisive=decisive)
    exponents = []
    for faces in populations:
        people = [np.flatnonzero(faces.people == name) for name in set(faces.people)]
        several = [
            np.delete(faces.distances[:, rows[:ENOUGH_PICTURES]], rows, 0).min(axis=1)
            for rows in people
            if len(rows) >= ENOUGH_PICTURES
        ]
        if several:
            fall = np.log(np.quantile(faces.impostor, 0.1) / np.quantile(np.concatenate(several), 0.1))
            exponents.append(fall / fit_prior([faces], decisive=decisive).tail / np.log(ENOUGH_PICTURES))
    return f"radius {radius:.3f}, tail {tail:.3f}, apart {apart:.3f}; chances exponent {np.median(exponents):.2f}"


def _axis_prior(cases: list[list[Gallery]]) -> str:
    """Fit the Fisher outputs' prior from impostor distances, after removing the descriptor's share."""
    radii, tails, texture = [], [], kind_of(TEXTURE).prior
    for galleries in cases:
        radius, common = np.quantile(np.concatenate([gallery.strangers for gallery in galleries]), [0.01, 0.2])
        tail, share = np.log(common / radius) / (tail_position(0.2) - tail_position(0.01)), galleries[0].share
        radii.append(((radius**2 - (1 - share) * texture.at(0.01, galleries[0].size) ** 2) / share) ** 0.5)
        tails.append((tail - (1 - share) * texture.tail) / share)
    return f"AXIS_RADIUS {min(radii):.2f}, AXIS_TAIL {np.median(tails):.3f}"


def _galleries(faces: Described, recipe: str, people: int, each: int) -> list[Gallery]:
    chance, galleries = np.random.default_rng(0), []
    for _ in range(100):
        gallery, others = draw(faces, people, each, chance)
        matcher = gallery.fit(recipe)
        size, space = effective_size(matcher.labels), matcher.space
        prior, share = (
            (space.prior(size), space.share) if recipe == "kfda" else (space.terms[0].kind.prior.scaled_to(size), 0)
        )
        strangers = np.sort(outcome(matcher, gallery, others).strangers)
        galleries.append(Gallery(matcher.held_out, size, prior, strangers, share, people / len(faces.by_person()) ** 2))
    return galleries


def _penalty(galleries: list[Gallery], rate: float, tail_people: int, sface_people: int, other_people: int) -> float:
    """Penalise a false match rate that is above the target, at any gallery size, or far below it in a large gallery.

    In a small gallery a low rate only costs members, which matters most for the texture descriptor.
    """
    shares = []
    for held_out, size, prior, strangers, *_ in galleries:
        prior = prior._replace(people=sface_people if prior.decisive else other_people)
        threshold = calibrate(held_out, rate, size, prior, tail_people)
        shares.append(strangers.searchsorted(threshold.distance) / len(strangers))
    seen, people = np.mean(shares), len(np.unique(galleries[0].held_out.strangers.labels))
    # A gallery's own evidence can show no rate below what one pair of look-alikes makes. A prior has to hold anyway.
    one_pair = galleries[0].one_pair if people > _FEW_PEOPLE else 1e-5
    strictness = 20 if people >= 100 else 0.05 if galleries[0].prior.decisive else 1
    too_many, too_few = (seen + 1e-9) / (_MAX_RATE_RATIO * rate + one_pair), _MIN_RATE_RATIO * rate / (seen + 5e-4)
    return 4 * max(np.log(too_many), 0) + strictness * max(np.log(too_few), 0)


if __name__ == "__main__":
    main()
