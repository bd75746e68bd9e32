"""A real server on a throwaway store, and the calls that sections make to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from tests.support.server import Server


@contextmanager
def serving(**variables: str) -> Iterator[tuple[Server, httpx.Client]]:
    with (
        TemporaryDirectory() as store,
        Server({"KERNELFACE_STORE": store} | variables) as server,
        server.client(timeout=900) as client,
    ):
        yield server, client


def answers(client: httpx.Client, images: list[bytes], **params: Any) -> list[dict[str, Any]]:
    """Identify each image. A refused image, such as one without a face, names nobody."""
    results = []
    for start in range(0, len(images), 500):
        files = [("images", ("probe", image)) for image in images[start : start + 500]]
        items = client.post("/identify/batch", files=files, params=params).raise_for_status().json()["items"]
        results += [item["result"] or {"identity": None} for item in items]
    return results


def nearest_is_right(client: httpx.Client, probes: list[tuple[str, bytes]], **params: Any) -> list[bool]:
    found = answers(client, [image for _, image in probes], reject_unknown=False, **params)
    return [answer["identity"] == name for (name, _), answer in zip(probes, found, strict=True)]


def named_rightly(client: httpx.Client, probes: list[tuple[str, bytes]], **params: Any) -> list[bool]:
    found = answers(client, [image for _, image in probes], **params)
    return [answer["identity"] == name for (name, _), answer in zip(probes, found, strict=True)]


def named_at_all(client: httpx.Client, images: list[bytes], **params: Any) -> list[bool]:
    return [answer["identity"] is not None for answer in answers(client, images, **params)]
