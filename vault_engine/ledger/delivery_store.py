"""Queries for telling an orchestrator what each job has delivered."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Row, select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.state_store import attempt_of
from vault_engine.ledger.tables import core as tables
from vault_engine.planner.state import Attempt, Status

_cells, _runs = tables.cells, tables.runs
_CELLS = select(_cells.c.run_id, _cells.c.job, _cells.c.status, _cells.c.details)


class StoredCell(NamedTuple):
    run_id: int
    job: str
    status: Status
    inputs: Mapping[str, int]
    """The version of each table that it read."""


class OpenedDate(NamedTuple):
    run_id: int
    batch: str
    business_date: str | None


class StoredDate(NamedTuple):
    """How some jobs stand in one batch run."""

    run_id: int
    business_date: str | None
    context: str
    closed_once: bool
    cells: dict[str, tuple[Status, str]]
    """By job: its status and its note."""


def dates_of(
    transaction: Transaction, batch: str, jobs: Collection[str], *, only_latest: bool
) -> list[StoredDate]:
    query = select(_runs.c.id, _runs.c.business_date, _runs.c.context, _runs.c.closed_once)
    query = query.filter_by(batch=batch).order_by(_runs.c.id.desc())
    rows = transaction.execute(query.limit(1) if only_latest else query)
    dates = {row.id: StoredDate._make((*row, {})) for row in rows}
    theirs = _cells.c.run_id.in_(
        [*dates] if only_latest else select(_runs.c.id).filter_by(batch=batch)
    )
    cells = select(_cells.c.run_id, _cells.c.job, _cells.c.status, _cells.c.note)
    for row in transaction.execute(cells.where(theirs, _cells.c.job.in_(jobs))):
        dates[row.run_id].cells[row.job] = Status(row.status), row.note
    return list(reversed(dates.values()))


def jobs_changed(transaction: Transaction, since: int) -> set[str]:
    """Those with a cell that has changed since that revision."""
    return set(
        transaction.scalars(select(_cells.c.job).where(_cells.c.revision > since).distinct())
    )


def cells_in_run(transaction: Transaction, run_id: int, jobs: Iterable[str]) -> list[StoredCell]:
    query = _CELLS.where(_cells.c.run_id == run_id, _cells.c.job.in_(jobs))
    return [_stored_cell(row) for row in transaction.execute(query)]


def cells_on_date(
    transaction: Transaction, batch: str, date: str | None, context: str, jobs: Iterable[str]
) -> list[StoredCell]:
    query = (
        _CELLS.join(_runs, _runs.c.id == _cells.c.run_id)
        .where(_runs.c.batch == batch, _runs.c.business_date == date)
        .where(_runs.c.context == context, _cells.c.job.in_(jobs))
    )
    return [_stored_cell(row) for row in transaction.execute(query)]


def last_attempt(transaction: Transaction, job: str, run_id: int) -> Attempt | None:
    table = tables.attempts
    query = select(table).filter_by(job=job, run_id=run_id).order_by(table.c.id.desc()).limit(1)
    row = transaction.execute(query).first()
    return attempt_of(row) if row else None


def has_closed(transaction: Transaction, run_id: int) -> bool:
    """Whether the batch run has ever closed, even if it is open again now."""
    return bool(transaction.scalar(select(_runs.c.closed_once).filter_by(id=run_id)))


def dates_opened(
    transaction: Transaction, batches: Collection[str], after_run: int
) -> list[OpenedDate]:
    """The batch runs with an id above `after_run`, in the order of their dates."""
    query = select(_runs.c.id, _runs.c.batch, _runs.c.business_date).order_by(_runs.c.at)
    wanted = query.where(_runs.c.id > after_run, _runs.c.batch.in_(batches))
    return [OpenedDate(*row) for row in transaction.execute(wanted)]


def _stored_cell(row: Row[Any, Any, Any, Any]) -> StoredCell:
    inputs = row.details.get("inputs", {})
    versions = {name: version for name, version in inputs.items() if isinstance(version, int)}
    return StoredCell(row.run_id, row.job, Status(row.status), versions)
