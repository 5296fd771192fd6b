"""Runs the tests' own SQL on a DuckDB file."""

import fcntl
import re
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import duckdb

_CONFIG = {"autoinstall_known_extensions": False}
_ONE_QUERY = re.compile(r"\s*(SELECT|FROM|DESCRIBE)\b[^;]*", re.IGNORECASE)
_turn = threading.Lock()


def rows_of(file, sql):
    opened = reading(file) if _ONE_QUERY.fullmatch(sql) else duckdb.connect(file, config=_CONFIG)
    with opened as connection:
        return connection.execute(sql).fetchall()


@contextmanager
def reading(file):
    """Starting DuckDB costs ten times what attaching a file does, and most tests look often."""
    with ExitStack() as stack:
        if not _keeps_runs_out(file, stack):
            yield stack.enter_context(duckdb.connect(file, config=_CONFIG))
            return
        with _turn, _instance().cursor() as cursor:
            name = file.name.partition(".")[0]
            path = str(file).replace("'", "''")
            cursor.execute(f"ATTACH '{path}' AS {name} (READ_ONLY); USE {name}")
            try:
                yield cursor
            finally:
                cursor.execute(f"USE memory; DETACH {name}")


def _keeps_runs_out(file, stack):
    with suppress(OSError):
        lock = stack.enter_context(file.with_name(f"{file.name}.lock").open())
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return file.exists()
    return False


@cache
def _instance():
    return duckdb.connect(config=_CONFIG | {"threads": 1})
