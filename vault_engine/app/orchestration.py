"""The ledger as an orchestrator uses it: what was delivered, who is at work, and its own leases."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from vault_engine.app.vault import Vault
from vault_engine.catalog.project import Project
from vault_engine.ledger import delivery_store, leases, log_store, mirror_store, row_count_store
from vault_engine.ledger.database import Transaction, read_fact, write_fact
from vault_engine.ledger.delivery_store import OpenedDate, StoredCell, StoredDate
from vault_engine.planner.state import Attempt
from vault_engine.warehouse.opening import Opener

__all__ = [
    "LedgerRecords",
    "OpenedDate",
    "Opener",
    "StoredCell",
    "StoredDate",
    "hold_lease",
    "note_key_prefix",
    "read_records",
    "record_lost_work",
    "release_lease",
    "schema_beside_ledger",
]


@dataclass(frozen=True)
class LedgerRecords:
    """Answers from one consistent reading of the ledger."""

    _vault: Vault
    _transaction: Transaction

    def ledger_id(self) -> str:
        """Changes with `qvault reset`, after which versions and attempts are numbered afresh."""
        return str(read_fact(self._transaction, "ledger_id"))

    def ended_attempts(self, after: int, limit: int) -> list[Attempt]:
        return log_store.ended_attempts(self._transaction, after, limit)

    def last_attempt(self, cell: StoredCell) -> Attempt | None:
        return delivery_store.last_attempt(self._transaction, cell.job, cell.run_id)

    def cells_in_run(self, run_id: int, jobs: Iterable[str]) -> list[StoredCell]:
        return delivery_store.cells_in_run(self._transaction, run_id, jobs)

    def cells_on_date(
        self, batch: str, date: str | None, context: str, jobs: Iterable[str]
    ) -> list[StoredCell]:
        return delivery_store.cells_on_date(self._transaction, batch, date, context, jobs)

    def revision(self) -> int:
        return mirror_store.revision(self._transaction)

    def jobs_changed(self, since: int) -> set[str]:
        return delivery_store.jobs_changed(self._transaction, since)

    def dates_of(self, batch: str, jobs: Collection[str], *, only_latest: bool) -> list[StoredDate]:
        return delivery_store.dates_of(self._transaction, batch, jobs, only_latest=only_latest)

    def has_closed(self, run_id: int) -> bool:
        return delivery_store.has_closed(self._transaction, run_id)

    def dates_opened(self, batches: Collection[str], after_run: int) -> list[OpenedDate]:
        return delivery_store.dates_opened(self._transaction, batches, after_run)

    def row_counts(self) -> dict[str, int | None]:
        return row_count_store.read(self._transaction)

    def key_prefix(self) -> list[str]:
        """What goes before the project's asset keys in the Dagster that follows this ledger."""
        return list(read_fact(self._transaction, "key_prefix") or ())

    def lease_owners(self) -> set[str]:
        return leases.all_owners(self._transaction)

    def living_lease_owners(self) -> set[str]:
        timeout = self._vault.project.settings.heartbeat_timeout
        return leases.living_owners(self._transaction, self._vault.clock(), timeout)

    def has_resident_worker(self) -> bool:
        timeout = self._vault.project.settings.heartbeat_timeout
        return leases.has_resident(self._transaction, self._vault.clock(), timeout)


@contextmanager
def read_records(vault: Vault) -> Iterator[LedgerRecords]:
    with vault.ledger.read() as transaction:
        yield LedgerRecords(vault, transaction)


def record_lost_work(vault: Vault) -> None:
    """Reports show a killed process's jobs as FAILED at once, but nobody has stored that yet."""
    timeout = vault.project.settings.heartbeat_timeout
    with vault.ledger.read() as transaction:
        living = leases.living_owners(transaction, vault.clock(), timeout)
        if leases.job_owners(transaction) <= living:
            return
    session = vault.planning.session(attended=False)
    with session.writing() as (transaction, _):
        session.fail_lost_work(transaction)


def note_key_prefix(vault: Vault, prefix: Sequence[str]) -> None:
    with vault.ledger.write() as transaction:
        write_fact(transaction, "key_prefix", list(prefix))


def hold_lease(vault: Vault, owner: str) -> None:
    with vault.ledger.write() as transaction:
        leases.beat(transaction, owner, vault.clock())


def release_lease(vault: Vault, owner: str) -> None:
    with vault.ledger.write() as transaction:
        leases.release(transaction, owner)


def schema_beside_ledger(project: Project, user: str) -> dict[str, str]:
    """Connection arguments for a schema of `user`'s own, on the ledger's PostgreSQL server."""
    from vault_engine.ledger.on_postgres import neighbouring_schema

    return neighbouring_schema(project, user)
