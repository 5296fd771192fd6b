"""Writes that both ledger databases support, spelled once."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Table

Rows = Sequence[Mapping[str, Any]]


def upsert(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert whole rows, replacing any that have the same primary key."""
    insert_rows(connection, _upsert(connection.dialect.name, table), rows)


def insert_rows(connection: Connection, statement: Insert, rows: Rows) -> None:
    """For a statement that is used again and again.

    A run does little else on SQLite, where SQLAlchemy's way with parameters costs more than the
    writing itself. So the statement is compiled once, and the driver is given tuples.
    """
    if not rows:
        return
    plan = _compiled(connection.dialect, statement, tuple(rows[0]))
    if plan is None:
        connection.execute(statement, rows)
        return
    sql, columns = plan
    values = [tuple([bind(row[n]) if bind else row[n] for n, bind in columns]) for row in rows]
    connection.exec_driver_sql(sql, values)


def insert_into(dialect: str, table: Table) -> Any:
    """An INSERT that can take that database's ON CONFLICT clause."""
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


@lru_cache(200)
def _compiled(
    dialect: Dialect, statement: Insert, names: tuple[str, ...]
) -> tuple[str, list[tuple[str, Callable[[Any], Any] | None]]] | None:
    """None unless the driver takes just these values, by position."""
    compiled: Any = statement.compile(dialect=dialect, column_keys=list(names))
    if not compiled.positiontup or set(compiled.positiontup) != set(names):
        return None
    types = ((name, statement.table.c[name].type) for name in compiled.positiontup)
    return str(compiled), [
        (n, kind.dialect_impl(dialect).bind_processor(dialect)) for n, kind in types
    ]


@cache
def _upsert(dialect: str, table: Table) -> Insert:
    insert = insert_into(dialect, table)
    others = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    statement: Insert = insert.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=others
    )
    return statement
