"""Tells an OpenLineage collector of each attempt at a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.project import Project
from vault_engine.common.errors import VaultError
from vault_engine.ledger import check_store, log_store
from vault_engine.ledger.database import Ledger, Transaction, read_fact, write_fact
from vault_engine.ledger.log_row import LogRow
from vault_engine.lineage.sending import EventSender
from vault_engine.planner.state import Attempt, Changes, Status
from vault_engine.planner.view import View
from vault_engine.planner.work import Result, Work
from vault_engine.runner.events import Listener, Notice
from vault_engine.runner.hooks import Hook
from vault_engine.runner.task import Task
from vault_engine.warehouse.base import Purpose, WarehouseError
from vault_engine.warehouse.describing import column_types
from vault_engine.warehouse.statement_log import StatementLog

if TYPE_CHECKING:
    from openlineage.client.event_v2 import RunEvent

_LOOKED_AT = "openlineage_position"
"""In the ledger: the `ended_order` up to which lost attempts have had their last event."""


@dataclass
class AttemptStory:
    """What is known of one attempt, for its events."""

    catalog: Catalog
    work: Work
    started_at: float
    interrupted: bool = False
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """By table: the type of each stored column name, as the job left them."""
    log: list[LogRow] = field(default_factory=list)
    """Only for a job that writes several tables."""


class OpenLineageHook(Hook):
    def __init__(
        self, catalog: Callable[[], Catalog], ledger: Ledger, transport: dict[str, Any]
    ) -> None:
        self._catalog, self._ledger, self._transport = catalog, ledger, transport
        self._senders: list[EventSender] = []
        self._open: dict[int, tuple[AttemptStory, EventSender]] = {}

    @contextmanager
    def around_run(self, listener: Listener) -> Iterator[None]:
        self._senders.append(sender := EventSender(self._transport))
        try:
            yield
        finally:
            self._senders.remove(sender)
            if notice := sender.close():
                listener(Notice(notice))

    def before_run(self, workers: int) -> None:
        with suppress(VaultError), self._ledger.write() as transaction:
            self._end_lost_attempts(transaction)

    def before_job(self, task: Task) -> None:
        for sender in self._senders[:1]:
            story = AttemptStory(self._catalog(), task.work, task.clock())
            self._open[task.work.attempt] = story, sender
            sender.send(partial(_event, story, None, []))

    def after_job(self, task: Task, result: Result) -> Result:
        work, (story, _) = task.work, self._open.get(task.work.attempt, (None, None))
        if story is None:
            return result
        story.interrupted = bool(task.cancellation.reason) and not task.cancellation.timed_out
        if result.status is Status.SUCCESS or result.rejected:
            with suppress(WarehouseError), task.warehouse.session(Purpose("qvault")) as session:
                story.columns = column_types(session, task.project.sql_context, work.job.tables)
                if len({*work.job.targets, *work.job.scratch}) > 1 or _has_temporaries(work):
                    story.log = StatementLog(session).rows([work.execution])
        return result

    def saved(self, transaction: Transaction, view: View, changes: Changes) -> None:
        if any(attempt.lost for attempt in changes.attempts.values()):
            self._end_lost_attempts(transaction)
        for number, attempt in changes.attempts.items() if self._open else ():
            if attempt.ended_at is not None and number in self._open:
                story, sender = self._open.pop(number)
                checked = [number] if story.work.job.settings.checks else []
                findings = check_store.of_attempts(transaction, checked) if checked else []
                sender = sender if sender in self._senders else next(iter(self._senders), sender)
                sender.send(partial(_event, story, attempt, findings))

    def _end_lost_attempts(self, transaction: Transaction) -> None:
        """A process that was killed has sent START and no more, so the next run does the rest."""
        for sender in self._senders[:1]:
            seen = read_fact(transaction, _LOOKED_AT)
            position, lost = log_store.lost_attempts(transaction, seen)
            for attempt in lost:
                if attempt.id not in self._open:
                    sender.send(partial(_lost_event, self._catalog().project, attempt))
            if position != seen:
                write_fact(transaction, _LOOKED_AT, position)


def _lost_event(project: Project, attempt: Attempt) -> "RunEvent":
    from vault_engine.lineage.events import lost_event

    return lost_event(project, attempt)


def _has_temporaries(work: Work) -> bool:
    return any(statement.builds_session for statement in work.job.statements)


def _event(
    story: AttemptStory, ended: Attempt | None, findings: list[check_store.CheckRow]
) -> "RunEvent":
    from vault_engine.lineage.events import run_event

    return run_event(story, ended, findings)
