"""Reads the record of attempts, and the log rows that they left."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import fields
from typing import NamedTuple

from sqlalchemy import case, func, select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.log_row import LogRow
from vault_engine.ledger.state_store import attempt_of
from vault_engine.ledger.tables.core import attempts, cells, statement_log
from vault_engine.planner.state import Attempt

_a, _log = attempts.c, statement_log.c
_FAILED = _a.status.in_(("FAILED", "IN_DOUBT"))


class FirstTimes(NamedTuple):
    """When a job first started, succeeded and failed in one batch run."""

    started_at: float | None = None
    succeeded_at: float | None = None
    failed_at: float | None = None


def first_times(transaction: Transaction, run_id: int, since: float) -> dict[str, FirstTimes]:
    """By job, over the attempts that started from `since` on."""
    query = select(
        _a.job,
        func.min(_a.started_at),
        func.min(case((_a.status == "SUCCESS", _a.ended_at))),
        func.min(case((_FAILED, _a.ended_at))),
    ).where(_a.run_id == run_id, _a.status.not_in(("SKIPPED", "MISSED")), _a.started_at >= since)
    return {job: FirstTimes(*times) for job, *times in transaction.execute(query.group_by(_a.job))}


def last_position(transaction: Transaction) -> int:
    """The `ended_order` of the attempt that ended last."""
    return transaction.scalar(select(func.max(_a.ended_order))) or 0


def failed_after(transaction: Transaction, position: int) -> set[tuple[int, str]]:
    """The batch run's id and the job, for each attempt that failed after that `ended_order`."""
    query = select(_a.run_id, _a.job).where(_a.ended_order > position, _FAILED)
    return {(run_id, job) for run_id, job in transaction.execute(query)}


def latest_ended(transaction: Transaction, job: str, count: int) -> list[Attempt]:
    """Oldest first."""
    query = select(attempts).where(_a.job == job, _a.ended_at.is_not(None))
    return [*map(attempt_of, transaction.execute(query.order_by(_a.id.desc()).limit(count)))][::-1]


def made_by(transaction: Transaction, owner: str, after: int) -> list[Attempt]:
    """Oldest first. `after`, an attempt from before that run began, spares reading them all."""
    query = select(attempts).where(_a.id > after, _a.owner == owner).order_by(_a.id)
    return [*map(attempt_of, transaction.execute(query))]


def standing(transaction: Transaction, job: str, run_ids: Collection[int]) -> list[Attempt]:
    """Those that gave the job its present state. After a reversal they are not its latest."""
    ids = _standing_ids(transaction, [job], run_ids)
    return [*map(attempt_of, transaction.execute(select(attempts).where(_a.id.in_(ids))))]


def _standing_ids(
    transaction: Transaction, jobs: Collection[str], run_ids: Collection[int]
) -> list[int]:
    c = cells.c
    held = select(c.details).where(c.run_id.in_(run_ids), c.job.in_(jobs), c.status != "WAITING")
    return [details.get("attempt", 0) for details in transaction.scalars(held)]


def latest_execution(transaction: Transaction, run_id: int, job: str) -> str | None:
    query = select(_a.execution).where(_a.job == job, _a.run_id == run_id, _a.execution != "")
    execution: str | None = transaction.scalar(query.order_by(_a.id.desc()).limit(1))
    return execution


def committed_statements(
    transaction: Transaction, run_id: int, jobs: Collection[str]
) -> dict[str, set[tuple[int, str]]]:
    """By job: the number and key of each statement that its standing execution committed."""
    mine = (_a.run_id == run_id) & _a.job.in_(jobs) & (_a.execution != "")
    ids = _standing_ids(transaction, jobs, [run_id])
    executions = select(_a.execution).where(_a.id.in_(ids)).correlate(None)
    query = (
        select(_a.job, _log.statement, _log.statement_key)
        .join_from(attempts, statement_log, _log.attempt == _a.id)
        .where(mine, _a.execution.in_(executions), _log.status == "SUCCESS")
    )
    found: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for job, number, key in transaction.execute(query):
        found[job].add((number, key))
    return dict(found)


def log_rows(transaction: Transaction, job: str, *executions: str) -> list[LogRow]:
    """In order, over all the attempts of the executions. The ledger's copy has no batch id."""
    tries = select(_a.id).where(_a.job == job, _a.execution.in_(executions))
    query = select(*(_log[each.name] for each in fields(LogRow) if each.name != "batch_id"))
    query = query.where(_log.attempt.in_(tries)).order_by(_log.attempt, _log.statement)
    return [LogRow(batch_id=0, **row) for row in transaction.execute(query).mappings()]
