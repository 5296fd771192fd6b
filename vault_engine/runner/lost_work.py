"""Takes from the warehouse's log what killed jobs had committed.

A job that ends notes the digests of its carried tables, from which a later change by hand is
known. A killed job notes none, so the log must say what the tables should hold.
"""

from collections.abc import Sequence
from contextlib import suppress

from vault_engine.catalog.model import Job, JobKind
from vault_engine.ledger import log_store
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.log_row import LogRow
from vault_engine.planner.history import checkpoints
from vault_engine.planner.history.model import Checkpoint
from vault_engine.planner.state import Control
from vault_engine.planner.view import View
from vault_engine.sql.model import Kind
from vault_engine.sql.names import quote_table
from vault_engine.warehouse.base import Purpose, Session, Warehouse, WarehouseError
from vault_engine.warehouse.statement_log import StatementLog

_COUNTED_VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE")


def account_for_lost_work(transaction: Transaction, view: View, warehouse: Warehouse) -> None:
    lost = dict(view.state.controls(Control.UNCOPIED_LOG))
    if not lost:
        return
    with warehouse.session(Purpose("qvault")) as session:
        rows = StatementLog(session).rows(lost)
        log_store.copy_rows(transaction, rows)
        for execution, name in lost.items():
            view.state.set_control(Control.UNCOPIED_LOG, execution, None)
            job = view.jobs.get(name)
            if job and job.kind is not JobKind.COMMAND:
                own = [row for row in rows if row.execution == execution]
                for checkpoint in checkpoints.left_unmeasured(view, job, execution):
                    with suppress(WarehouseError):
                        _measure(view, job, checkpoint, own, session)


def _measure(
    view: View, job: Job, checkpoint: Checkpoint, log: Sequence[LogRow], session: Session
) -> None:
    table = checkpoint.table
    writes = [row for row in log if _may_have_written(job, row, table)]
    if not writes:
        view.state.put_checkpoint(checkpoint._replace(after=checkpoint.before))
        return
    disturbed = checkpoint.disturbed
    if all(_is_counted(job, row, table) for row in writes):
        gained = sum((row.rows_inserted or 0) - (row.rows_deleted or 0) for row in writes)
        [(found,)] = session.query(f"SELECT count(*) FROM {quote_table(table, session.dialect)}")
        disturbed |= found != checkpoint.rows + gained
    after = session.checkpoints.digest(table)
    view.state.put_checkpoint(checkpoint._replace(after=after, disturbed=disturbed))


def _may_have_written(job: Job, row: LogRow, table: str) -> bool:
    if row.status == "FAILED" and not row.uncertain:
        return False
    if not job.statements or row.job_key != job.fingerprint:
        return True
    statement = job.statements[row.statement - 1]
    if statement.unresolved or (statement.writes and row.status != "SUCCESS"):
        return True
    if statement.verb in _COUNTED_VERBS:
        # A foreign key can pass these on to a table that the statement does not name.
        changed = bool(statement.writes) and (row.rows_updated, row.rows_deleted) != (0, 0)
        return changed or (table in statement.writes and row.rows_inserted != 0)
    return bool(statement.writes)


def _is_counted(job: Job, row: LogRow, table: str) -> bool:
    if row.status != "SUCCESS" or row.rows_inserted is None or row.rows_deleted is None:
        return False
    if not job.statements or row.job_key != job.fingerprint:
        return False
    statement = job.statements[row.statement - 1]
    is_plain = statement.kind is Kind.DML and statement.verb in _COUNTED_VERBS
    return is_plain and not statement.unresolved and statement.writes == {table}
