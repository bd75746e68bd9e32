"""python client.py FACES: enrol two members from FACES/s1 and FACES/s2, identify one, and erase them both."""

import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zipfile import ZipFile

from kernelface_client import AuthenticatedClient
from kernelface_client.api.enrolment import enrol
from kernelface_client.api.identification import identify
from kernelface_client.api.people import delete_identities, export_identity, list_identities, update_identity
from kernelface_client.models import Deletion, EnrolForm, Enrolment, IdentifyForm, IdentityUpdate, Problem
from kernelface_client.types import File

faces, url, key = Path(sys.argv[1]), os.environ["KERNELFACE_URL"], os.environ["KERNELFACE_API_KEY"]
client = AuthenticatedClient(url, token=key, auth_header_name="X-API-Key", prefix="")
example = {"client": client, "gallery": "example"}
today = datetime.now(UTC)


def upload(path: str) -> File:
    return File((faces / path).open("rb"), file_name=path)


def who(path: str) -> str:
    answer = identify.sync(**example, body=IdentifyForm(image=upload(path)))
    if isinstance(answer, Problem):
        return f"error: {answer.code}"
    return f"{answer.identity}, member {answer.external_id}" if answer.identity else "a stranger"


for name, number in (("s1", "1011"), ("s2", "1012")):
    form = EnrolForm(
        identity=name,
        external_id=number,
        consented_at=today.isoformat(),
        valid_until=(today + timedelta(days=30)).isoformat(),
        images=[upload(f"{name}/{shot}.pgm") for shot in range(1, 6)],
    )
    enrolment = enrol.sync(**example, body=form)
    assert isinstance(enrolment, Enrolment), enrolment

print(who("s2/6.pgm"))  # s2, member 1012
print(who("s3/1.pgm"))  # a stranger

[member] = list_identities.sync(**example, external_id="1012").items
renewed = update_identity.sync(member.id, **example, body=IdentityUpdate(valid_until=today + timedelta(days=365)))
print((renewed.valid_until - today).days)  # 365
print("manifest.json" in ZipFile(export_identity.sync(member.id, **example).payload).namelist())  # True

delete_identities.sync(**example, body=Deletion(external_ids=["1011", "1012"]))
print(who("s2/6.pgm"))  # error: empty_gallery
