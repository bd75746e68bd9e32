"""python client.py FACES: enrol two people from FACES/s1 and FACES/s2, identify one, and delete them both."""

import os
import sys
from pathlib import Path

from kernelface_client import AuthenticatedClient
from kernelface_client.api.enrolment import enrol
from kernelface_client.api.identification import identify
from kernelface_client.api.people import delete_identity
from kernelface_client.models import EnrolForm, Enrolment, Identification, IdentifyForm, Problem
from kernelface_client.types import File

faces, url, key = Path(sys.argv[1]), os.environ["KERNELFACE_URL"], os.environ["KERNELFACE_API_KEY"]
client = AuthenticatedClient(url, token=key, auth_header_name="X-API-Key", prefix="")


def upload(path: str) -> File:
    return File((faces / path).open("rb"), file_name=path)


def who(path: str) -> str:
    answer = identify.sync(client=client, gallery="example", body=IdentifyForm(image=upload(path)))
    if isinstance(answer, Problem):
        return f"error: {answer.code}"
    assert isinstance(answer, Identification)
    return answer.identity or "a stranger"


people = []
for name in ("s1", "s2"):
    form = EnrolForm(identity=name, images=[upload(f"{name}/{number}.pgm") for number in range(1, 6)])
    enrolment = enrol.sync(client=client, gallery="example", body=form)
    assert isinstance(enrolment, Enrolment), enrolment
    people.append(enrolment.identity)

print(who("s2/6.pgm"))  # s2
print(who("s3/1.pgm"))  # a stranger

for person in people:
    delete_identity.sync(person.id, client=client, gallery="example")
print(who("s2/6.pgm"))  # error: empty_gallery
