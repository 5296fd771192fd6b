"""Keeps the ledger's log and the warehouse's within `log_days`."""

from collections import defaultdict

from vault_engine.catalog.catalog import Catalog
from vault_engine.ledger import log_store
from vault_engine.ledger.database import Ledger
from vault_engine.warehouse.base import Purpose, Warehouse
from vault_engine.warehouse.statement_log import StatementLog


def prune_logs(catalog: Catalog, ledger: Ledger, warehouse: Warehouse, now: float) -> None:
    jobs_by_days: dict[int, list[str]] = defaultdict(list)
    for job in catalog.jobs.values():
        if job.settings.log_days is not None:
            jobs_by_days[job.settings.log_days] += filter(
                None, (job.name, job.settings.renamed_from)
            )
    if not jobs_by_days:
        return
    with ledger.write() as connection:
        keep = log_store.unfinished_executions(connection)
        for days, jobs in jobs_by_days.items():
            log_store.prune(connection, jobs, now - days * 86400, keep)
    with warehouse.session(Purpose("qvault")) as session:
        for days, jobs in jobs_by_days.items():
            StatementLog(session).prune(jobs, now - days * 86400, keep)
