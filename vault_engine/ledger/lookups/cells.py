"""Reads how jobs stand in batch runs, as that was last saved."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.tables.core import cells
from vault_engine.planner.state import Status

_IDS_AT_ONCE = 500
_STATUSES = {status.value: status for status in Status}
_c = cells.c


class JobState(NamedTuple):
    """What people are shown of one cell."""

    status: Status
    started_at: float | None = None
    ended_at: float | None = None
    note: str = ""

    @property
    def seconds(self) -> float | None:
        if self.started_at is None or self.ended_at is None:
            return None
        return self.ended_at - self.started_at


class SavedState(NamedTuple):
    run_id: int
    job: str
    revision: int
    """The ledger's, when the cell was last saved."""
    state: JobState


def states(
    transaction: Transaction,
    run_ids: Collection[int],
    job: str | None = None,
    statuses: Collection[Status] | None = None,
) -> list[SavedState]:
    query = select(_c.run_id, _c.job, _c.revision, _c.status, _c.started_at, _c.ended_at, _c.note)
    query = query.where(_c.run_id.in_(run_ids))
    if job:
        query = query.where(_c.job == job)
    if statuses is not None:
        query = query.where(_c.status.in_([status.value for status in statuses]))
    return [
        SavedState(run_id, name, revision, JobState(_STATUSES[status], *rest))
        for run_id, name, revision, status, *rest in transaction.execute(query).all()
    ]


def statuses_by_job(transaction: Transaction, run_ids: Sequence[int]) -> dict[int, dict[str, str]]:
    """For each batch run: its jobs' statuses."""
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for start in range(0, len(run_ids), _IDS_AT_ONCE):
        some = _c.run_id.in_(run_ids[start : start + _IDS_AT_ONCE])
        for run_id, job, status in transaction.execute(
            select(_c.run_id, _c.job, _c.status).where(some)
        ):
            found[run_id][job] = status
    return found


def status_counts(transaction: Transaction, run_ids: Collection[int]) -> dict[int, Counter[Status]]:
    """For each batch run: how many of its cells have each status."""
    found: dict[int, Counter[Status]] = {run_id: Counter() for run_id in run_ids}
    query = select(_c.run_id, _c.status, func.count()).group_by(_c.run_id, _c.status)
    for run_id, status, count in transaction.execute(query.where(_c.run_id.in_(run_ids))):
        found[run_id][_STATUSES[status]] = count
    return found


def unfinished_execution(transaction: Transaction, run_id: int, job: str) -> str | None:
    """What names the cell's log rows, from its first attempt until it succeeds."""
    details = transaction.scalar(select(_c.details).filter_by(run_id=run_id, job=job))
    return (details or {}).get("execution")


def last_attempts(transaction: Transaction, job: str, run_ids: Collection[int]) -> dict[int, int]:
    """By batch run: the attempt that the job's cell goes by, where it has one."""
    query = select(_c.run_id, _c.details).where(_c.job == job, _c.run_id.in_(run_ids))
    rows = transaction.execute(query)
    return {run_id: details["attempt"] for run_id, details in rows if details.get("attempt")}
