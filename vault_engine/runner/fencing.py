"""Tells a shared warehouse which attempts the ledger has given up for lost."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from vault_engine.common.repeating import repeating
from vault_engine.ledger import leases, log_store
from vault_engine.ledger.database import Ledger, LedgerError, read_fact, write_fact
from vault_engine.warehouse.shared import SharedWarehouse

FENCED = "fenced_through"
RETRY_SECONDS = 0.5


class LedgerLeases:
    def __init__(self, ledger: Ledger, warehouse: SharedWarehouse, timeout: float) -> None:
        self._ledger = ledger
        self._warehouse = warehouse
        self._timeout = timeout
        self._lock = threading.Lock()
        self._through: int | None = None
        self._lost: set[int] = set()
        self._read_at = 0.0

    def end_lost_work(self) -> None:
        with self._lock:
            began = time.time()
            with self._ledger.read() as connection:
                first = self._through is None
                since = (read_fact(connection, FENCED) if first else self._through) or 0
                latest, lost = log_store.lost_attempts(connection, since)
            self._lost.update(attempt.id for attempt in lost)
            for attempt in lost:
                self._warehouse.shut_out(attempt.execution, attempt.id)
            if lost or (first and latest > since):
                with self._ledger.write() as connection:
                    write_fact(connection, FENCED, latest)
            self._through, self._read_at = latest, began

    def is_lost(self, attempt: int) -> bool:
        # The wall clock, because the monotonic one stands still while a machine sleeps.
        if abs(time.time() - self._read_at) > self._timeout / 8:
            self.end_lost_work()
        return attempt in self._lost

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """A lock that lapses with its holder's lease."""
        owner = uuid4().hex

        def keep() -> None:
            with suppress(LedgerError):
                self._hold(name, owner)

        while not self._hold(name, owner):
            time.sleep(RETRY_SECONDS)
        try:
            with repeating(keep, self._timeout / 4):
                yield
        finally:
            with self._ledger.write() as connection:
                leases.release(connection, owner)

    def _hold(self, name: str, owner: str) -> bool:
        with self._ledger.write() as connection:
            others = leases.living_owners(connection, time.time(), self._timeout) - {owner}
            if read_fact(connection, f"holder_of_{name}") in others:
                return False
            leases.beat(connection, owner, time.time())
            write_fact(connection, f"holder_of_{name}", owner)
            return True
