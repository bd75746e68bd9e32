from collections import Counter
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelface.errors import KernelfaceError
from kernelface.evaluation.dataset import Dataset, Image
from kernelface.evaluation.protocols import SplitProtocol

image_counts = st.lists(st.integers(1, 6), max_size=6).map(lambda counts: [4, 5, *counts])


def plan(data, protocol=None, enrol=None, **options):
    return SplitProtocol(protocol, [enrol] if enrol else [], **options).adapted_to(data).split(data)


def dataset(counts, strangers=0):
    images = [Image(Path(), "", f"p{person}", "either") for person, count in enumerate(counts) for _ in range(count)]
    return Dataset("", images + [Image(Path(), "", "", "stranger") for _ in range(strangers)], [])


@given(image_counts, st.sampled_from(["first", "random", "open-set"]))
def test_each_image_has_one_role_and_strangers_are_not_enrolled(counts, protocol):
    data = dataset(counts, strangers=2)
    for split in plan(data, protocol, enrol=2):
        sides = split.gallery, split.members, split.strangers
        assert Counter(chain(*sides)) == Counter(data.images)
        gallery, members, strangers = ([image.person for image in images] for images in sides)
        assert set(members) <= set(gallery)
        assert not set(strangers) & set(gallery)
        assert {gallery.count(person) for person in members} <= {2}


def test_first_enrols_the_first_images():
    data = dataset([3, 1, 4])
    (split,) = plan(data, "first", enrol=2)
    assert [data.images.index(image) for image in split.gallery] == [0, 1, 3, 4, 5]
    assert [data.images.index(image) for image in split.members] == [2, 6, 7]


@given(image_counts)
def test_leave_one_out_probes_each_image_once_against_the_rest_of_its_person(counts):
    data = dataset(counts)
    splits = plan(data, "leave-one-out")
    probed = Counter(image for split in splits for image in split.members)
    assert probed == Counter(image for images in data.people.values() if len(images) > 1 for image in images)
    for split in splits:
        assert len({image.person for image in split.members}) == len(split.members)
        assert Counter(split.gallery + split.members) == Counter(data.images)


@pytest.mark.parametrize("protocol", ["random", "open-set"])
def test_the_seed_decides_the_splits(protocol):
    data = dataset([6] * 8)
    first, again, other = (plan(data, protocol, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert first[0] != first[1]


def test_the_default_tries_strangers_where_it_can():
    protocols = [
        SplitProtocol().adapted_to(data).name for data in (dataset([4] * 8), dataset([4] * 8, 3), dataset([4, 4]))
    ]
    assert protocols == ["open-set", "random", "random"]


@pytest.mark.parametrize(
    ("counts", "protocol", "enrol", "advice"),
    [
        ([1, 1], None, None, "Add more images"),
        ([3, 3], "first", 3, "lower --enrol"),
        ([5], "open-set", None, "two people"),
        ([3, 3], "given", None, "enrol/ and probe/"),
        ([3, 3], "leave-one-out", 1, "Drop --enrol"),
    ],
)
def test_an_impossible_plan_says_what_to_do(counts, protocol, enrol, advice):
    with pytest.raises(KernelfaceError, match=advice):
        plan(dataset(counts), protocol, enrol=enrol)
