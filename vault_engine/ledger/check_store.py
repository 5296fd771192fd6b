"""Keeps what data checks found, with the attempt that each finding belongs to."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Select, delete, select

from vault_engine.ledger.database import Transaction, read_fact, write_fact
from vault_engine.ledger.tables.core import attempts, facts
from vault_engine.ledger.tables.deadlines import check_results
from vault_engine.ledger.writes import upsert

CheckRow = Mapping[Any, Any]
"""A finding's columns, with its attempt's job, batch, business date, context and end."""

_a, _c = attempts.c, check_results.c
_ALL = select(
    check_results,
    *(_a.job, _a.batch, _a.business_date, _a.context),
    *(_a.ended_at.label("at"), _a.ended_order.label("position")),
).join_from(check_results, attempts, _c.attempt == _a.id)


def put(transaction: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
    upsert(transaction, check_results, rows)


def of_attempts(transaction: Transaction, attempt_ids: Collection[int]) -> list[CheckRow]:
    return _rows(transaction, _ALL.where(_c.attempt.in_(attempt_ids)))


def not_passed_after(transaction: Transaction, attempt: int) -> list[CheckRow]:
    return _rows(transaction, _ALL.where(_c.attempt > attempt, _c.status != "PASSED"))


def ended_after(transaction: Transaction, position: int, limit: int) -> list[CheckRow]:
    """Those of the first `limit` checked attempts with a higher `ended_order`."""
    checked = select(_a.id).where(_a.ended_order > position, _a.id.in_(select(_c.attempt)))
    page = checked.order_by(_a.ended_order).limit(limit).correlate(None)
    return _rows(transaction, _ALL.where(_c.attempt.in_(page)))


def latest(
    transaction: Transaction, job: str | None, business_date: str | None, limit: int
) -> list[CheckRow]:
    """None stands for any job or date."""
    query = _ALL if job is None else _ALL.where(_a.job == job)
    query = query if business_date is None else query.where(_a.business_date == business_date)
    return _rows(transaction, query.order_by(_c.attempt.desc()).limit(limit))


def reaches(transaction: Transaction, run_id: int, job: str) -> dict[str, int]:
    """By table: how far the job's rows lay from their date, when it last failed a check there."""
    return read_fact(transaction, _reach_fact(run_id, job)) or {}


def put_reaches(transaction: Transaction, run_id: int, job: str, found: Mapping[str, int]) -> None:
    if found:
        write_fact(transaction, _reach_fact(run_id, job), dict(found))
    else:
        transaction.execute(delete(facts).filter_by(name=_reach_fact(run_id, job)))


def _reach_fact(run_id: int, job: str) -> str:
    return f"check_reach {run_id} {job}"


def _rows(transaction: Transaction, query: "Select[Any]") -> list[CheckRow]:
    return list(transaction.execute(query).mappings())
