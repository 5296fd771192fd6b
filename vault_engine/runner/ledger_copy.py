"""Keeps the warehouse's copy of the planner's state, from which a lost ledger is made again."""

import socket
import threading
from uuid import uuid4

from vault_engine.common.clock import Clock
from vault_engine.common.errors import Refusal
from vault_engine.ledger import copy_store, leases
from vault_engine.ledger.copy_store import COPIED, CopyRecord, Point, read_copied
from vault_engine.ledger.database import Ledger, read_fact, write_fact
from vault_engine.warehouse.base import Purpose, Warehouse
from vault_engine.warehouse.ledger_copies import CopyHeader, LedgerCopies, packed

COPY_LOCK = "copy"
TOKENS_KEPT = 32
SMALL_COPY = 2_000_000
"""Until the changes add up to this many characters, they are not folded into a whole dump."""


def place_of(ledger: Ledger) -> str:
    """Ledgers in two places cannot see each other's leases."""
    return ledger.location if ledger.is_shared else f"{socket.gethostname()}:{ledger.location}"


class LedgerCopy:
    """For one run, whose threads may share it."""

    def __init__(self, ledger: Ledger, warehouse: Warehouse, clock: Clock, timeout: float) -> None:
        """`timeout` is the project's `heartbeat_timeout`."""
        self._ledger = ledger
        self._warehouse = warehouse
        self._clock = clock
        self._timeout = timeout
        self._lock = threading.Lock()
        self._needed, self._made = 1, 0

    def require(self) -> None:
        """The state has changed in a way that the warehouse's log would not show."""
        self._needed += 1

    def before_work(self) -> None:
        """The copy must say that a run is going on, and which tables it is taking back."""
        if self._made < self._needed:
            self.update(unless_made=True)

    def update(self, *, going: bool = True, unless_made: bool = False) -> None:
        """Raises Refusal if another ledger has run since this one last did."""
        with self._lock:
            needed = self._needed
            if unless_made and self._made >= needed:
                return
            with self._ledger.read() as transaction:
                copied, now = read_copied(transaction), copy_store.point(transaction)
            if now.revision != copied.revision or going != copied.going:
                with self._warehouse.exclusively(COPY_LOCK):
                    self._write(going=going)
            self._made = needed

    def _write(self, *, going: bool) -> None:
        token = uuid4().hex
        with self._ledger.write() as transaction:
            ledger_id, old = read_fact(transaction, "ledger_id"), read_copied(transaction)
            now = copy_store.point(transaction)
            going = going or leases.running_jobs(transaction, self._clock(), self._timeout)
            tokens = [*old.tokens[:1], *old.tokens[1:][-TOKENS_KEPT:], token]
            write_fact(transaction, COPIED, old._replace(tokens=tokens))
            whole = old.counters is None or old.changes_size > max(old.whole_size, SMALL_COPY)
            since = None if whole else Point(old.revision, old.counters)
            text = packed(copy_store.dump_text(transaction, since))
        with self._warehouse.session(Purpose("qvault")) as session:
            copies = LedgerCopies(session)
            if (latest := copies.latest(ledger_id)) and latest.token not in tokens:
                raise Refusal(
                    f"The ledger at {latest.place} has just run in this warehouse too.",
                    "Set `ledger` in vault.yaml to one that both use, and run again.",
                )
            number = max(old.number, latest.number if latest else 0) + 1
            header = CopyHeader(number, *now, token, self._clock(), place_of(self._ledger), going)
            copies.write(ledger_id, header, text, whole=whole)
        sizes = (len(text), 0) if whole else (old.whole_size, old.changes_size + len(text))
        with self._ledger.write() as transaction:
            write_fact(transaction, COPIED, CopyRecord(number, *now, going, [token], *sizes))
