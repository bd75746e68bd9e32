"""Member lists, and what became of them."""

from tests.support.api import zipped


def listing(*rows, header="external_id,name,photo,valid_until"):
    return "\n".join([header, *rows, ""]).encode()


def people(api, field="image_count"):
    return {person["external_id"]: person[field] for person in api.get("/identities").json()["items"]}


def changes(report):
    return {each["external_id"]: [change["field"] for change in each["changes"]] for each in report["changed"]}


def sync(api, sheet, photos=None, **params):
    files = {"photos": zipped(photos)} if photos else {}
    return api.post("/identities/sync", files=files | {"sheet": sheet}, params=params)


def risks(report):
    return {each["external_id"]: each["risks"] for each in report["held"]}


def numbered(count):
    return listing(*(f"{number},s{number}" for number in range(count)), header="external_id,name")
