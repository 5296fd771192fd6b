"""The texts that have run. Each is kept once, however often it ran."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Text, bindparam, cast, select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.tables.core import attempts
from vault_engine.ledger.tables.history import texts
from vault_engine.ledger.writes import insert_rows

_AT_ONCE = 5000
_ADD = texts.insert()
_KNOWN = select(texts.c.key).where(texts.c.key.in_(bindparam("keys", expanding=True)))


class JobText(NamedTuple):
    key: str
    statements: list[str]
    """A load has its settings here, and a command its words."""
    switched_off: list[int]
    commit: str | None
    """The project's git commit when it first ran."""
    first_ran_at: float


def missing(transaction: Transaction, keys: Collection[str]) -> set[str]:
    return set(keys).difference(transaction.scalars(_KNOWN, {"keys": [*keys]}) if keys else ())


def add(transaction: Transaction, new: Sequence[JobText]) -> None:
    insert_rows(transaction, _ADD, [text._asdict() for text in new])


def ran_with_statements_off(
    transaction: Transaction, run_ids: Collection[int]
) -> list[tuple[int, str, list[int]]]:
    """The batch run's id, the job and the statements that were off, for each such try."""
    some_off = select(texts.c.key, texts.c.switched_off).where(
        cast(texts.c.switched_off, Text) != "[]"
    )
    off = {row.key: row.switched_off for row in transaction.execute(some_off)}
    query = select(attempts.c.run_id, attempts.c.job, attempts.c.text).distinct()
    query = query.where(attempts.c.run_id.in_(run_ids), attempts.c.text.in_(off))
    return [(run, job, off[key]) for run, job, key in transaction.execute(query)] if off else []


def of_attempts(
    transaction: Transaction, numbers: Collection[int]
) -> dict[int, tuple[str, JobText | None]]:
    """Each attempt's fingerprint, and its text unless it ran before texts were kept."""
    query = select(attempts.c.id, attempts.c.fingerprint, texts).outerjoin(
        texts, texts.c.key == attempts.c.text
    )
    ids = sorted(numbers)
    return {
        row[0]: (row[1], JobText._make(row[2:]) if row[2] else None)
        for start in range(0, len(ids), _AT_ONCE)
        for row in transaction.execute(
            query.where(attempts.c.id.in_(ids[start : start + _AT_ONCE]))
        )
    }
