"""Clients that enrol, delete and identify through any replica, and keep a history of it."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from queue import SimpleQueue

import httpx

from tests.proof.history import Life, Reading
from tests.support.api import enrol, identify
from tests.support.patterns import pattern

SHOTS = 2
_WRITERS, _READERS = 3, 2
_PEOPLE_PER_WRITER = 6  # so that 100 candidates are always everyone
_FACES = 40  # as many as there are real ones
_ATTEMPTS = 1_200


class Traffic:
    def __init__(self, replicas, seed):
        self.lives, self.readings, self.events = [], [], []
        self._replicas, self._seed = replicas, seed
        self._numbers = count(1)
        self._free_faces = SimpleQueue()
        for face in range(1, _FACES + 1):
            self._free_faces.put(face)
        self._stopping = threading.Event()

    @contextmanager
    def flowing(self):
        """On leaving, each writer finishes the write that it is on."""
        with self._caller("first") as (call, _):
            self._enrol(call)  # never deleted, so the gallery is never empty
        with ThreadPoolExecutor(_WRITERS + _READERS) as threads:
            roles = [self._write] * _WRITERS + [self._read] * _READERS
            clients = [threads.submit(role, number) for number, role in enumerate(roles)]
            try:
                yield
            finally:
                self._stopping.set()
            for client in clients:
                client.result()

    def probe(self, client, subject):
        sent = time.monotonic()
        response = identify(client, pattern(subject.face), top_k=100)
        assert response.status_code == 200, response.text
        self.readings.append(Reading(sent, time.monotonic(), subject, response.json()))

    def counts(self):
        return dict(Counter(self.events)) | {"identifications": len(self.readings)}

    def _write(self, number):
        with self._caller(number) as (call, chance):
            mine = []
            while not self._stopping.is_set():
                if chance.randrange(_PEOPLE_PER_WRITER) < len(mine):
                    self._delete(call, mine.pop(chance.randrange(len(mine))))
                else:
                    mine.append(self._enrol(call))

    def _read(self, number):
        with self._caller(number) as (call, chance):
            while not self._stopping.wait(chance.uniform(0, 0.02)):
                call(self.probe, chance.choice(self.lives[-20:]))

    def _enrol(self, call):
        life = Life(next(self._numbers), self._free_faces.get(), time.monotonic())
        self.lives.append(life)
        shots = [pattern(life.face, shot) for shot in range(SHOTS)]
        response, was_cut = call(partial(enrol, force=True), life.name, shots)
        life.enrol_answered = time.monotonic()
        assert response.status_code == 201, response.text
        answer = response.json()
        life.revision, life.identity_id = answer["model_revision"], answer["identity"]["id"]
        life.image_ids = [image["image_id"] for image in answer["enrolled"]]
        repeats = [image["already_enrolled"] for image in answer["enrolled"]]
        assert repeats in ([False] * SHOTS, [was_cut] * SHOTS), "a write that was cut off must be whole or absent"
        self._count("enrolments", was_cut, repeats[0])
        return life

    def _delete(self, call, life):
        life.delete_sent = time.monotonic()
        response, was_cut = call(httpx.Client.delete, f"/identities/{life.identity_id}")
        life.delete_answered = time.monotonic()
        assert response.status_code == 204 or (was_cut and response.status_code == 404), response.text
        self._free_faces.put(life.face)
        self._count("deletions", was_cut, response.status_code == 404)

    def _count(self, kind, was_cut, had_committed):
        self.events.append(kind)
        if was_cut:
            self.events.append("writes cut off after their commit" if had_committed else "writes cut off before it")

    @contextmanager
    def _caller(self, name):
        chance = random.Random(f"{self._seed}/{name}")

        def call(request, *arguments):
            """Repeat until a replica answers. Also says whether an attempt was cut off on its way."""
            was_cut = False
            for _ in range(_ATTEMPTS):
                try:
                    return request(chance.choice(clients), *arguments), was_cut
                except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
                    was_cut |= not isinstance(error, httpx.ConnectError)
                    time.sleep(0.1)
            raise AssertionError("no replica answers")

        with ExitStack() as stack:
            clients = [stack.enter_context(replica.client()) for replica in self._replicas]
            yield call, chance
