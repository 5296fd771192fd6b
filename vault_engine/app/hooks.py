"""The parts of the engine that take part in runs."""

from typing import TYPE_CHECKING

from vault_engine.deadlines.hooks import ArrivalRecorder, DeadlineWatcher
from vault_engine.hub.hooks import MessagesHook, OutboxHook
from vault_engine.lineage.memory import ColumnMemory
from vault_engine.lineage.row_counts import RowCounter
from vault_engine.lineage.sending import transport_for
from vault_engine.runner.hooks import Hook
from vault_engine.runner.listing_upkeep import ListingUpkeep
from vault_engine.signals.hooks import EventStepsHook

if TYPE_CHECKING:
    from vault_engine.app.vault import Vault


def hooks_for(vault: "Vault") -> list[Hook]:
    """Checks come first: one may fail a job, which the job table and the hub must then hear."""
    return [
        *_check_hooks(vault),
        *_deadline_hooks(vault),
        *_job_table_hooks(vault),
        *_hub_hooks(vault),
        *_lineage_hooks(vault),
        ListingUpkeep(vault.listings),
    ]


def _lineage_hooks(vault: "Vault") -> list[Hook]:
    hooks: list[Hook] = [ColumnMemory(vault.catalog), RowCounter(vault.ledger)]
    if transport := transport_for(vault.project):
        from vault_engine.lineage.hooks import OpenLineageHook

        hooks.append(OpenLineageHook(lambda: vault.catalog, vault.ledger, transport))
    return hooks


def _check_hooks(vault: "Vault") -> list[Hook]:
    if not any(job.settings.checks for job in vault.catalog.jobs.values()):
        return []
    from vault_engine.checks.hooks import DataChecks

    return [DataChecks(vault.ledger)]


def _deadline_hooks(vault: "Vault") -> list[Hook]:
    """The notifier comes after the watcher, whose verdicts it tells."""
    project, hooks = vault.project, list[Hook]([ArrivalRecorder()])
    if project.settings.notify:
        from vault_engine.notifications.hooks import Notifier

        notifier = Notifier(vault.planning)
        if not vault.served:
            hooks.append(DeadlineWatcher(project, vault.planning, notifier.notify))
        hooks.append(notifier)
    elif (project.settings.kpis or project.settings.business_areas) and not vault.served:
        hooks.append(DeadlineWatcher(project, vault.planning))
    return hooks


def _job_table_hooks(vault: "Vault") -> list[Hook]:
    if not (vault.project.settings.vault and vault.project.settings.vault.table):
        return []
    from vault_engine.job_tables.job_status import JobStatusHook

    return [JobStatusHook(vault.project, vault.planning)]


def _hub_hooks(vault: "Vault") -> list[Hook]:
    from vault_engine.app.access import clients
    from vault_engine.app.hub import open_exchange

    messages = MessagesHook(vault.project.settings, lambda: open_exchange(vault))
    return [
        OutboxHook() if vault.served else messages,
        EventStepsHook(vault.project, lambda: clients(vault)),
    ]
