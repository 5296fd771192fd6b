"""Takes the planner's state out of the ledger as plain data, and puts such data back in."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from sqlalchemy import Executable, Table, bindparam, delete, select, update

from vault_engine.ledger.database import Transaction, read_fact, write_fact
from vault_engine.ledger.tables import core as t
from vault_engine.ledger.tables.history import checkpoints, journal
from vault_engine.ledger.writes import upsert
from vault_engine.planner.state import BatchStatus, Control, Status

COPIED = "copied"

Dump = dict[str, list[list[Any]]]
"""By table: its column names, and then its rows."""

_ROWS_AT_ONCE = 500
_TABLES = (t.runs, t.cells, t.heads, t.watches, t.signals, t.attempts, t.controls, checkpoints)
_POINT = select(t.revision.c.number, t.revision.c.counters)
_OPERATORS = (Control.JOB_SWITCH, Control.STATEMENT_SWITCH, Control.PAUSED, Control.PRIORITISED)


class Point(NamedTuple):
    """How far a ledger has got."""

    revision: int = 0
    counters: Mapping[str, int] = {}


class CopyRecord(NamedTuple):
    """What a ledger knows of its copy."""

    number: int = 0
    revision: int = -1
    counters: Any = None
    """None if the next copy must be whole."""
    going: bool = False
    tokens: Any = ()
    """Of the last copy that is known to be there, and of any that were begun since."""
    whole_size: int = 0
    changes_size: int = 0


def require_whole_copy(transaction: Transaction) -> None:
    """After rows have been renamed or deleted, which a dump of changes would not show."""
    if copied := read_fact(transaction, COPIED):
        write_fact(transaction, COPIED, CopyRecord(*copied)._replace(revision=-1, counters=None))


def read_copied(transaction: Transaction) -> CopyRecord:
    return CopyRecord(*read_fact(transaction, COPIED) or ())


def point(transaction: Transaction) -> Point:
    return Point(*transaction.execute(_POINT).one())


def dump_text(transaction: Transaction, since: Point | None) -> Iterator[str]:
    """A Dump as JSON, in pieces, so that a long history is never all in memory as rows.

    It has the rows that have changed, or with None all. Controls are few, and always come whole.
    """
    marks = {"attempt": 0, "ended": 0}
    if since:
        marks |= {**since.counters, "revision": since.revision}
    for opening, table in zip(chain("{", repeat(",")), _TABLES, strict=False):
        yield f'{opening}"{table.name}":[{json.dumps([column.name for column in table.c])}'
        rows = transaction.execute(_changed(table) if since else select(table), marks)
        for some in rows.partitions(_ROWS_AT_ONCE):
            yield "," + json.dumps([*map(tuple, some)])[1:-1]
        yield "]"
    yield "}"


@cache
def _changed(table: Table) -> Executable:
    if table is t.controls:
        return select(table)
    if table is t.attempts:
        began = select(table.c.id).where(table.c.id > bindparam("attempt"))
        ended = select(table.c.id).where(table.c.ended_order > bindparam("ended"))
        return select(table).where(table.c.id.in_(began.union(ended)))
    return select(table).where(table.c.revision > bindparam("revision"))


def rows_of(dumps: Iterable[Dump], name: str) -> list[dict[str, Any]]:
    """The latest form of each row of one table."""
    table = next(table for table in _TABLES if table.name == name)
    latest: dict[tuple[Any, ...], dict[str, Any]] = {}
    for each in dumps:
        columns, *rows = each[name]
        if table is t.controls:
            latest.clear()
        for row in (dict(zip(columns, values, strict=True)) for values in rows):
            latest[tuple(row[column.name] for column in table.primary_key)] = row
    return list(latest.values())


def replace_state(
    transaction: Transaction, dumps: list[Dump], theirs: Point, *, same_line: bool
) -> list[tuple[str, Any]]:
    """Makes the planner's state the dumps', but for what people and other systems have told it.

    `same_line` means that the dumps show this very ledger at an earlier time. Its later batch runs
    are then opened again. Otherwise it returns its events that have not begun, to be sent again.
    """
    mine = [json.loads("".join(dump_text(transaction, None)))]
    new = {table.name: rows_of(dumps, table.name) for table in _TABLES}
    is_backup = dumps and not same_line and any(run["started_at"] for run in rows_of(mine, "runs"))
    told = [r for r in rows_of(mine, "controls") if r["kind"] in _OPERATORS and not is_backup]
    dropped = (*_OPERATORS, Control.LAST_REPLAY) if same_line else (Control.LAST_REPLAY,)
    new["controls"] = [*(row for row in new["controls"] if row["kind"] not in dropped), *told]
    signals = rows_of(mine, "signals")
    new["signals"] = new["signals"] + signals if same_line else signals + new["signals"]
    events = []
    if same_line:
        _keep_later_runs(mine, new)
    else:
        known = {(run["id"], run["opened_at"]) for run in new["runs"]}
        events = [
            (run["batch"], run["payload"])
            for run in rows_of(mine, "runs")
            if _is_event(run)
            and not run["started_at"]
            and (run["id"], run["opened_at"]) not in known
        ]
    ours = point(transaction)
    number = max(ours.revision, theirs.revision) + 1
    names = {*ours.counters, *theirs.counters}
    counters = {n: max(ours.counters.get(n, 0), theirs.counters.get(n, 0)) for n in names}
    transaction.execute(update(t.revision).values(number=number, counters=counters))
    transaction.execute(delete(journal))
    for table in _TABLES:
        if table is not t.attempts:
            transaction.execute(delete(table))
        stamp = {"revision": number} if "revision" in table.c else {}
        keys = [column.name for column in table.primary_key]
        rows = {tuple(row[key] for key in keys): row | stamp for row in new[table.name]}
        upsert(transaction, table, list(rows.values()))
    return events


def _keep_later_runs(mine: list[Dump], new: dict[str, list[dict[str, Any]]]) -> None:
    """Their work is owed again, except what an operator skipped or aborted."""
    known = {run["id"] for run in new["runs"]}
    fresh = {"closed_once": False, "active": True, "stale": 0, "stages": {}, "gates": {}}
    fresh |= {"status": BatchStatus.OPEN, "started_at": None, "ended_at": None}
    later = [run for run in rows_of(mine, "runs") if run["id"] not in known]
    aborted = {run["id"] for run in later if BatchStatus.ABORTED in run["stopped"].values()}
    new["runs"] += [run | fresh for run in later]
    begun = {(c["run_id"], c["job"]) for c in new["cells"] if c["version"] or c["started_at"]}
    for cell in rows_of(mine, "cells"):
        skipped = cell["status"] == Status.MISSED and cell["details"].get("waived")
        if (skipped or cell["run_id"] in aborted) and (cell["run_id"], cell["job"]) not in begun:
            missed = {"status": Status.MISSED, "version": 0, "details": {"waived": True}}
            new["cells"].append(cell | missed)


def _is_event(run: Mapping[str, Any]) -> bool:
    return run["business_date"] is None and run["at"] > 0
