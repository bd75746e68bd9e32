import json
from io import BytesIO
from zipfile import ZipFile

import pytest

from kernelface.errors import KernelfaceError
from tests.black_box.test_time_zones import LOS_ANGELES, dates_of, set_zone
from tests.support.api import problem, zipped
from tests.support.exports import exported, imported


def edited_export(api, edit):
    with ZipFile(BytesIO(exported(api))) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    edit(manifest := json.loads(files["manifest.json"]))
    return zipped(files | {"manifest.json": json.dumps(manifest).encode()})


def test_an_export_of_format_3_has_its_utc_days_and_early_erase_dates_mended(api):
    api.post("/identities", json={"name": "Ada", "valid_until": "2099-01-31"})

    def as_released(manifest):
        manifest["version"], manifest["settings"]["time_zone"] = 3, LOS_ANGELES
        manifest["identities"][0]["expires_at"] = "2098-01-01T00:00:00+00:00"

    imported(api, edited_export(api, as_released), "copy")
    assert dates_of(api, "Ada", gallery="copy") == [None, "2099-02-01T07:59:59Z", "2099-02-01T07:59:59Z"]


@pytest.mark.parametrize(
    "setting",
    [
        {"photo_check_threshold": 0},
        {"photo_check_threshold": 1},
        {"checkin_interval_seconds": 9},
        {"checkin_interval_seconds": 86_401},
        {"compreface_checkins": "yes"},
        {"time_zone": "Mars/Olympus"},
    ],
)
def test_import_refuses_the_settings_that_patch_refuses(api, setting):
    assert problem(api.patch("/galleries/default", json=setting)) == (422, "invalid_request")
    set_zone(api, "UTC")
    with pytest.raises(KernelfaceError, match=next(iter(setting))):
        imported(api, edited_export(api, lambda manifest: manifest["settings"].update(setting)), "copy")
    assert api.get("/galleries/copy").status_code == 404
