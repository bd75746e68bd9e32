"""Member lists, and what became of them."""


def listing(*rows, header="external_id,name,photo,valid_until"):
    return "\n".join([header, *rows, ""]).encode()


def people(api, field="image_count"):
    return {person["external_id"]: person[field] for person in api.get("/identities").json()["items"]}


def changes(report):
    return {each["external_id"]: [change["field"] for change in each["changes"]] for each in report["changed"]}
