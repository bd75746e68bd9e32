from uuid import uuid4

import pytest

from tests.black_box.test_compreface import ROOT, subjects
from tests.support.api import enrol_people, first
from tests.support.exports import exported, imported


@pytest.fixture
def ids(api, orl):
    api.headers["x-api-key"] = str(uuid4())
    return enrol_people(api, first(orl, 6, 3))


def test_a_name_without_a_face_is_exported(api, ids):
    api.post(f"{ROOT}/subjects", json={"subject": "s9"})
    data = exported(api)
    api.delete("/galleries/default")
    assert subjects(api) == []
    imported(api, data)
    assert subjects(api) == [*ids, "s9"]
