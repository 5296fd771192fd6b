"""The copies of ledgers' state in the control table `ledger_copy`.

Being beside the data, a copy is restored and moved together with it. It is a full dump followed by
changes, each a header in part 0 and compressed JSON in the parts after that.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vault_engine.ledger.copy_store import Dump
from vault_engine.warehouse.base import Session
from vault_engine.warehouse.control_tables import insert_sql, list_sql

PART_CHARACTERS = 500_000
"""Snowflake takes a statement of up to a megabyte."""


class CopyHeader(NamedTuple):
    number: int
    """Rises with each, and is kept in the column `revision`."""
    revision: int
    counters: Mapping[str, int]
    token: str
    """The ledger that wrote it noted this first, and so can tell its own copies from others."""
    at: float
    place: str
    """Where that ledger is."""
    going: bool
    """A run was going on, so the log may show more than the copy."""


def packed(dump: Iterable[str]) -> str:
    packer = zlib.compressobj(1)
    pieces = [packer.compress(piece.encode()) for piece in dump]
    return base64.b64encode(b"".join([*pieces, packer.flush()])).decode()


@dataclass(frozen=True)
class LedgerCopies:
    session: Session

    def latest(self, ledger_id: str) -> CopyHeader | None:
        rows = self.session.query(
            f"SELECT changes FROM {self._table} WHERE {self._of(ledger_id)} AND part = 0 "
            "ORDER BY revision DESC LIMIT 1"
        )
        return CopyHeader(**json.loads(rows[0][0])) if rows else None

    def ledgers(self) -> list[str]:
        return [
            each for (each,) in self.session.query(f"SELECT DISTINCT ledger_id FROM {self._table}")
        ]

    def read(self, ledger_id: str) -> list[Dump]:
        """Oldest first."""
        parts = defaultdict(list)
        for revision, text in self.session.query(
            f"SELECT revision, changes FROM {self._table} "
            f"WHERE {self._of(ledger_id)} AND part > 0 ORDER BY revision, part"
        ):
            parts[revision].append(text)
        return [json.loads(zlib.decompress(base64.b64decode("".join(p)))) for p in parts.values()]

    def write(self, ledger_id: str, header: CopyHeader, text: str, *, whole: bool) -> None:
        """`text` is `packed`. A whole dump takes the place of all that came before."""
        parts = [text[at : at + PART_CHARACTERS] for at in range(0, len(text), PART_CHARACTERS)]
        rows = [
            (ledger_id, header.number, number, part)
            for number, part in enumerate([json.dumps(header._asdict()), *parts])
        ]
        statements = [insert_sql(self.session, "ledger_copy", rows[:2])]
        statements += [insert_sql(self.session, "ledger_copy", [row]) for row in rows[2:]]
        if whole:
            earlier = f"{self._of(ledger_id)} AND revision < {header.number}"
            statements.append(f"DELETE FROM {self._table} WHERE {earlier}")
        self.session.record(*statements)

    def drop(self, ledger_id: str) -> None:
        self.session.record(f"DELETE FROM {self._table} WHERE {self._of(ledger_id)}")

    @property
    def _table(self) -> str:
        return self.session.control_table("ledger_copy")

    def _of(self, ledger_id: str) -> str:
        return f"ledger_id = {list_sql(self.session, [ledger_id])}"
