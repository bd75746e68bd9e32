"""Throwaway PostgreSQL databases."""

from contextlib import contextmanager
from uuid import uuid4

from sqlalchemy import make_url


@contextmanager
def new_postgres_database(server_url, options=""):
    import psycopg

    name = f"kernelface_test_{uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} {options}")
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as server:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
