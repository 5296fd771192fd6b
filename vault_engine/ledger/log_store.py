"""The ledger's copy of the statement log, and its record of attempts."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, select

from vault_engine.ledger.log_row import UNSETTLED, LogRow
from vault_engine.ledger.log_sum_store import add_to_sums
from vault_engine.ledger.state_store import attempt_of
from vault_engine.ledger.tables import core as tables
from vault_engine.ledger.writes import upsert
from vault_engine.planner.state import Attempt

_log = tables.statement_log
_COLUMNS = _log.c.keys()


@dataclass(frozen=True)
class LogFilter:
    jobs: Collection[str] | None = None
    date: str | None = None
    """A business date, or the day of several."""
    failed_only: bool = False
    last: int | None = None


def copy_rows(connection: Connection, rows: Iterable[LogRow]) -> None:
    copies = [{name: getattr(row, name) for name in _COLUMNS} for row in rows]
    for copy in copies:
        if copy["status"] == UNSETTLED:
            copy |= {"status": "FAILED", "error": "Its worker was lost; it may have taken effect."}
            copy["uncertain"] = True
    latest = list({(c["attempt"], c["statement"]): c for c in copies}.values())
    add_to_sums(connection, latest)
    upsert(connection, _log, latest)


def read_rows(connection: Connection, wanted: LogFilter) -> list[Mapping[Any, Any]]:
    """Oldest first."""
    query = select(_log).order_by(
        _log.c.started_at.desc(), _log.c.attempt.desc(), _log.c.statement.desc()
    )
    if wanted.jobs is not None:
        query = query.where(_log.c.job.in_(wanted.jobs))
    if wanted.date:
        query = query.where(_log.c.business_date.startswith(wanted.date, autoescape=True))
    if wanted.failed_only:
        query = query.filter_by(status="FAILED")
    return list(reversed(connection.execute(query.limit(wanted.last)).mappings().all()))


def rows_gained(connection: Connection, job: str) -> dict[int, dict[int, tuple[str, int | None]]]:
    """By each execution's last attempt, and by statement: its verb, and rows in less rows out."""
    c = _log.c
    query = select(c.execution, c.attempt, c.statement, c.mode, c.rows_inserted - c.rows_deleted)
    last: dict[str, int] = {}
    found: dict[str, dict[int, tuple[str, int | None]]] = {}
    committed = query.where(c.job == job, c.status == "SUCCESS").order_by(c.attempt)
    for execution, attempt, statement, verb, rows in connection.execute(committed):
        last[execution] = attempt
        found.setdefault(execution, {})[statement] = (verb, rows)
    return {last[execution]: statements for execution, statements in found.items()}


def prune(
    connection: Connection, jobs: Collection[str], before: float, keep: Collection[str]
) -> None:
    old = (_log.c.job.in_(jobs), _log.c.started_at < before, _log.c.execution.not_in(keep))
    connection.execute(delete(_log).where(*old))


def unfinished_executions(connection: Connection) -> set[str]:
    """Their log rows say where a job resumes, or what it left behind on a date that closed."""
    runs, cells = tables.runs, tables.cells
    flawed = select(runs.c.id).where(runs.c.status != "SUCCESS")
    query = select(cells.c.details).where(cells.c.run_id.in_(flawed), cells.c.status != "SUCCESS")
    return {details["execution"] for details in connection.scalars(query) if "execution" in details}


def lost_attempts(connection: Connection, after: int | None) -> tuple[int, list[Attempt]]:
    """The latest `ended_order`, and the attempts given up for lost since `after`, if it is set."""
    order = tables.attempts.c.ended_order
    latest = connection.scalar(select(func.max(order))) or 0
    query = select(tables.attempts).where(order > (latest if after is None else after))
    return latest, list(map(attempt_of, connection.execute(query.filter_by(lost=True))))


def ended_attempts(connection: Connection, after: int, limit: int) -> list[Attempt]:
    """In the order in which they ended; `after` is the `ended_order` of the last one seen."""
    order = tables.attempts.c.ended_order
    query = select(tables.attempts).where(order > after).order_by(order).limit(limit)
    return [attempt_of(row) for row in connection.execute(query)]
