"""The warehouses that stories are told on, each with a bare twin for the plain loop."""

from contextlib import closing, contextmanager
from functools import cache

import duckdb

from tests.duckdb_files import reading


class OnDuckDB:
    postgres, settings = False, {"warehouse": {"type": "duckdb", "config": {"threads": 1}}}

    def __init__(self, root):
        self.file = root / "warehouse.duckdb"

    def real(self):
        return closing(duckdb.connect(self.file, config={"threads": 1}))

    def looking(self):
        return reading(self.file)

    @contextmanager
    def bare(self):
        with _bare_instance().cursor() as cursor:
            cursor.execute("DETACH DATABASE IF EXISTS plain; ATTACH ':memory:' AS plain; USE plain")
            yield cursor


@cache
def _bare_instance():
    return duckdb.connect(config={"threads": 1})


class OnPostgres:
    postgres = True

    def __init__(self, server):
        self.url, self.other = server.new_database(), server.url()
        self.settings = {"warehouse": {"type": "postgres", "url": self.url}}

    def real(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True)

    looking = real

    @contextmanager
    def bare(self):
        import psycopg

        with psycopg.connect(self.other, autocommit=True) as connection:
            connection.execute("DROP SCHEMA IF EXISTS raw, w CASCADE")
            yield connection


def read(connection, probes):
    """Each table's rows, less the column that is changed by hand. A missing table has none."""
    listed = "SELECT table_schema || '.' || table_name FROM information_schema.tables"
    there = {name for (name,) in connection.execute(listed).fetchall()}
    found = {}
    for table in sorted(there & probes.keys()):
        cursor = connection.execute(probes[table])
        names = [column[0] for column in cursor.description]
        if rows := [dict(zip(names, map(str, row), strict=True)) for row in cursor.fetchall()]:
            found[table] = sorted(sorted((row | {"note": ""}).items()) for row in rows)
    return found
