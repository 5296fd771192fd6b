"""Finished tables that are to be announced, and receipts for announcements that came in."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Insert, bindparam, delete, exists, func, select, update

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.tables.hub import outbox, receipts
from vault_engine.ledger.writes import insert_into, insert_rows

_UNSENT = select(outbox).filter_by(sent=False).order_by(outbox.c.version).limit(bindparam("most"))
_MARK_SENT = (
    update(outbox)
    .where(*(column == bindparam(f"its_{column.name}") for column in outbox.primary_key))
    .values(sent=True)
)


class FinishedTable(NamedTuple):
    table_name: str
    business_date: str
    """Empty, like the period, for work that has no calendar."""
    version: int
    area: str
    load_type: str
    loaded_at: float
    period_start: float | None
    period_end: float | None
    sent: bool = False


def add(transaction: Transaction, tables: Sequence[FinishedTable]) -> None:
    """A version that is there already, sent or not, is left as it is."""
    rows = [table._asdict() for table in tables]
    insert_rows(transaction, _insert_if_new(transaction.dialect.name), rows)


@cache
def _insert_if_new(dialect: str) -> Insert:
    statement: Insert = insert_into(dialect, outbox).on_conflict_do_nothing()
    return statement


def unsent(transaction: Transaction, most: int) -> list[FinishedTable]:
    return [FinishedTable(*row) for row in transaction.execute(_UNSENT, {"most": most})]


def count_unsent(transaction: Transaction) -> int:
    return transaction.scalar(select(func.count()).select_from(outbox).filter_by(sent=False)) or 0


def mark_sent(transaction: Transaction, tables: Sequence[FinishedTable]) -> None:
    names = [column.name for column in outbox.primary_key]
    keys = [{f"its_{name}": getattr(table, name) for name in names} for table in tables]
    transaction.execute(_MARK_SENT, keys)


def purge_superseded(transaction: Transaction) -> None:
    mine, newer = outbox.c, outbox.alias().c
    superseded = exists().where(
        newer.table_name == mine.table_name,
        newer.business_date == mine.business_date,
        newer.version > mine.version,
    )
    transaction.execute(delete(outbox).where(mine.sent, superseded))


def received(transaction: Transaction, digests: Collection[str]) -> set[str]:
    """Those of the digests that have a receipt."""
    return set(transaction.scalars(select(receipts.c.digest).where(receipts.c.digest.in_(digests))))


def add_receipt(transaction: Transaction, digest: str, now: float) -> None:
    transaction.execute(receipts.insert(), {"digest": digest, "at": now})


def purge_receipts(transaction: Transaction, before: float) -> None:
    transaction.execute(delete(receipts).where(receipts.c.at < before))
