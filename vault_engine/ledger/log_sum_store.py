"""Keeps the daily sums of the statement log up to date, and reads them back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Insert, bindparam, cast, func, select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.tables.core import heads, statement_log
from vault_engine.ledger.tables.log_sums import log_sums
from vault_engine.ledger.writes import insert_into, insert_rows

DAY = 86400
ALL_JOBS = ""
"""Stands for a job in the row that sums a whole day."""

_ATTEMPTS_AT_ONCE = 64
_s = log_sums.c
_SUMS = [column.name for column in log_sums.c if not column.primary_key]
_COUNTS = ("rows_inserted", "rows_updated", "rows_deleted")
_SUMMED = ("attempt", "statement", "job", "status", "started_at", "ended_at", *_COUNTS)
_HELD = select(*(statement_log.c[name] for name in _SUMMED)).where(
    statement_log.c.attempt.between(bindparam("low"), bindparam("high"))
)


class DaySums(NamedTuple):
    """What all jobs did on one day, in UTC."""

    date: date
    attempts: int = 0
    statements: int = 0
    failures: int = 0
    seconds: float = 0.0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0

    @property
    def rows(self) -> int:
        return self.rows_inserted + self.rows_updated + self.rows_deleted


class JobSums(NamedTuple):
    """What one job did over several days."""

    job: str
    attempts: int
    failures: int
    seconds: float

    @property
    def mean_seconds(self) -> float:
        return self.seconds / max(self.attempts, 1)


def by_day(transaction: Transaction, days: range) -> list[DaySums]:
    """One for each of the days, which are counted from the epoch."""
    query = select(_s.day, *(_s[name] for name in DaySums._fields[1:]))
    rows = transaction.execute(query.where(_s.job == ALL_JOBS, _s.day >= days[0]))
    sums = {day: rest for day, *rest in rows}
    return [DaySums(date(1970, 1, 1) + timedelta(days=day), *sums.get(day, ())) for day in days]


def by_job(transaction: Transaction, first_day: int) -> list[JobSums]:
    counts = (cast(func.sum(column), BigInteger) for column in (_s.attempts, _s.failures))
    query = select(_s.job, *counts, func.sum(_s.seconds)).group_by(_s.job)
    # Naming the jobs lets the database seek to each one's recent days.
    query = query.where(_s.job.in_(select(heads.c.job)), _s.day >= first_day)
    return [*map(JobSums._make, transaction.execute(query).all())]


def add_to_sums(transaction: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
    """Call it just before `rows` are stored. A row that replaces another counts in its place."""
    attempts = sorted({row["attempt"] for row in rows})
    spans = ([*span] for _, span in groupby(attempts, lambda n: n // _ATTEMPTS_AT_ONCE))
    held = {
        (row[0], row[1]): row._mapping
        for span in spans
        for row in transaction.execute(_HELD, {"low": span[0], "high": span[-1]})
    }
    seen = {attempt for attempt, _ in held}
    steps: dict[tuple[str, int], dict[str, Any]] = defaultdict(lambda: dict.fromkeys(_SUMS, 0))
    for row in rows:
        old = held.get((row["attempt"], row["statement"]))
        if old:
            _count(steps, old["job"], old, -1, first=False)
        _count(steps, old["job"] if old else row["job"], row, 1, first=row["attempt"] not in seen)
        seen.add(row["attempt"])
    values = [{"job": job, "day": day, **step} for (job, day), step in steps.items()]
    insert_rows(transaction, _adding(transaction.dialect.name), values)


def _count(
    steps: Mapping[tuple[str, int], dict[str, Any]],
    job: str,
    row: Mapping[Any, Any],
    sign: int,
    *,
    first: bool,
) -> None:
    day, failed = int(row["started_at"] // DAY), row["status"] == "FAILED"
    for step in (steps[job, day], steps[ALL_JOBS, day]):
        step["attempts"] += first
        step["statements"] += sign
        step["failures"] += sign * failed
        step["seconds"] += sign * (row["ended_at"] - row["started_at"])
        for name in () if failed else _COUNTS:
            step[name] += sign * (row[name] or 0)


@cache
def _adding(dialect: str) -> Insert:
    insert = insert_into(dialect, log_sums)
    statement: Insert = insert.on_conflict_do_update(
        index_elements=list(log_sums.primary_key),
        set_={name: log_sums.c[name] + insert.excluded[name] for name in _SUMS},
    )
    return statement
