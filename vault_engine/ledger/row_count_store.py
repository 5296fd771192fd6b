"""How many rows each table had at the end of the last run that changed it."""

from collections.abc import Mapping

from sqlalchemy import select

from vault_engine.ledger.database import Transaction
from vault_engine.ledger.tables.core import facts
from vault_engine.ledger.writes import upsert

_PREFIX = "rows of "


def save(transaction: Transaction, counts: Mapping[str, int | None]) -> None:
    """None stands for a table that could not be counted."""
    rows = [{"name": _PREFIX + table, "value": [count]} for table, count in counts.items()]
    upsert(transaction, facts, rows)


def read(transaction: Transaction) -> dict[str, int | None]:
    rows = transaction.execute(select(facts).where(facts.c.name.startswith(_PREFIX)))
    return {name.removeprefix(_PREFIX): count for name, (count,) in rows}
