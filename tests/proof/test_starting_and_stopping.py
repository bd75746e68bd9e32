from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from kernelface.store.tables import models
from tests.support.api import enrol, enrol_people, identify
from tests.support.patterns import pattern, patterned_people
from tests.support.server import Server
from tests.support.stores import locked


def answers(client):
    return [identify(client, pattern(person, 9)).json() for person in (1, 2, 3, 99)]


def test_replicas_start_together_on_an_empty_database(store_env):
    replicas = {number: Server(store_env) for number in (1, 2, 3)}

    def enrol_through(number):
        with replicas[number].client() as client:
            return enrol(client, f"s{number}", [pattern(number)]).json()["model_revision"]

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        for replica in replicas.values():
            stack.callback(replica.start().kill)
        for replica in replicas.values():
            replica.wait_until_ready()
        assert sorted(threads.map(enrol_through, replicas)) == [1, 2, 3]  # they also race to create the gallery
        for replica in replicas.values():
            with replica.client() as client:
                assert [identify(client, pattern(n)).json()["identity"] for n in replicas] == ["s1", "s2", "s3"]


def test_a_restart_changes_no_answer_even_with_a_damaged_model(store_env):
    with Server(store_env) as server, server.client() as client:
        enrol_people(client, patterned_people(8))
        before, model = answers(client), client.get("/model").json()
        server.process.terminate()
        assert server.process.wait(60) == 0

        server.start().wait_until_ready()
        assert answers(client) == before
        assert client.get("/model").json() == model, "with the same fit time, so it was loaded and not fitted"
        server.kill()

        with locked(store_env) as connection:
            connection.execute(models.update().values(data=b"damaged"))
        server.start().wait_until_ready()
        assert answers(client) == before
        assert "the stored model cannot be used" in server.log()
