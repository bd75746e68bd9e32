from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelface.errors import KernelfaceError
from kernelface.evaluation.dataset import Dataset, Image
from kernelface.evaluation.protocols import Options, Split, plan_splits

image_counts = st.lists(st.integers(1, 6), max_size=6).map(lambda counts: [4, 5, *counts])


def plan(data, protocol=None, enrol=None, **options):
    return plan_splits(data, Options(protocol=protocol, enrol=[enrol] if enrol else [], **options))[0]


def dataset(counts, strangers=0):
    images = [Image(Path(), "", f"p{person}", "either") for person, count in enumerate(counts) for _ in range(count)]
    return Dataset("", images + [Image(Path(), "", "", "stranger")] * strangers, [])


@given(image_counts, st.sampled_from(["first", "random", "open-set"]))
def test_each_image_has_one_role_and_strangers_are_not_enrolled(counts, protocol):
    data = dataset(counts, strangers=2)
    for split in plan(data, protocol, enrol=2).splits:
        assert sorted(split.gallery + split.members + split.strangers) == list(range(len(data.images)))
        gallery, members, strangers = ([data.images[row].person for row in rows] for rows in vars(split).values())
        assert set(members) <= set(gallery)
        assert not set(strangers) & set(gallery)
        assert {gallery.count(person) for person in members} <= {2}


def test_first_enrols_the_first_images():
    assert plan(dataset([3, 1, 4]), "first", enrol=2).splits == [Split([0, 1, 3, 4, 5], [2, 6, 7], [])]


@given(image_counts)
def test_leave_one_out_probes_each_image_once_against_the_rest_of_its_person(counts):
    data = dataset(counts)
    splits = plan(data, "leave-one-out").splits
    probed = sorted(row for split in splits for row in split.members)
    assert probed == [row for rows in data.rows_by_person().values() if len(rows) > 1 for row in rows]
    for split in splits:
        assert len({data.images[row].person for row in split.members}) == len(split.members)
        assert sorted(split.gallery + split.members) == list(range(sum(counts)))


@pytest.mark.parametrize("protocol", ["random", "open-set"])
def test_the_seed_decides_the_splits(protocol):
    first, again, other = (plan(dataset([6] * 8), protocol, seed=seed).splits for seed in (1, 1, 2))
    assert first == again != other
    assert first[0] != first[1]


def test_the_default_tries_strangers_where_it_can():
    protocols = [plan(data).protocol for data in (dataset([4] * 8), dataset([4] * 8, 3), dataset([4, 4]))]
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
