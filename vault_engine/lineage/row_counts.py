"""Counts the rows of the tables that a run has changed, for Dagster to show."""

from contextlib import suppress

from vault_engine.common.errors import VaultError
from vault_engine.ledger import row_count_store
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import Changes, Control
from vault_engine.planner.view import View
from vault_engine.runner.events import Listener
from vault_engine.runner.hooks import Hook
from vault_engine.runner.report import RunReport
from vault_engine.warehouse.base import Purpose, Warehouse


class RowCounter(Hook):
    """Once for each run, so that a catch-up does not count a table for every date."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._changed: set[str] = set()

    def saved(self, transaction: Transaction, view: View, changes: Changes) -> None:
        ran = (view.jobs.get(each.job) for each in changes.attempts.values() if each.execution)
        tables = {table for job in ran if job for table in job.targets}
        tables |= {name for kind, name in changes.controls if kind == Control.AWAY}
        # Counting a view would run its query.
        self._changed |= {t for t in tables - self._changed if not view.shapes.may_be_view(t)}

    def after_jobs(
        self, warehouse: Warehouse, selection: Selection, report: RunReport, listener: Listener
    ) -> None:
        tables, self._changed = sorted(self._changed), set()
        if not tables:
            return
        with suppress(VaultError):
            with warehouse.session(Purpose("qvault")) as session:
                counts = {} if report.cancelled else session.count_rows(tables)
            with self._ledger.write() as transaction:
                row_count_store.save(transaction, {table: counts.get(table) for table in tables})
