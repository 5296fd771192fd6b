"""Batch runs and their jobs as the ledger has them, completed by the planner's latest survey."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Batch, Switches
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.lookups import batch_runs, cells
from vault_engine.ledger.lookups.batch_runs import BatchRunKey
from vault_engine.ledger.lookups.batch_runs import BatchRunRow as BatchRunRow
from vault_engine.ledger.lookups.cells import JobState
from vault_engine.ledger.lookups.project import controls_by_kind
from vault_engine.ledger.renames import as_if_renamed
from vault_engine.planner.board import ABSENT, UNTOUCHED
from vault_engine.planner.state import FOREVER, BatchRun, Control, Status
from vault_engine.reports.console.situation import Owed, Situation

FEW_JOBS = 300


class Placed(NamedTuple):
    """A job's state in one batch run."""

    job: str
    run: BatchRunRow
    state: JobState


@contextmanager
def reading(ledger: Ledger, catalog: Catalog, situation: Situation) -> Iterator["BatchRuns"]:
    look: AbstractContextManager[Transaction] = ledger.read()
    if situation.has_work_to_move:
        # A large project's attempts take seconds to move, so its logs follow with the next run.
        look = as_if_renamed(ledger, catalog, with_attempts=len(catalog.jobs) <= FEW_JOBS)
    with look as transaction:
        yield BatchRuns(transaction, catalog, situation)


class BatchRuns:
    """Answers from one snapshot of the ledger, and from `situation` where that knows more.

    What was saved after the situation was surveyed overrules it.
    """

    def __init__(self, transaction: Transaction, catalog: Catalog, situation: Situation) -> None:
        self.transaction = transaction
        self.situation = situation
        self.defined = catalog

    @cached_property
    def controls(self) -> dict[str, dict[str, Any]]:
        return controls_by_kind(self.transaction)

    @cached_property
    def catalog(self) -> Catalog:
        """With the operators' switches."""
        switches = (self.controls[Control.JOB_SWITCH], self.controls[Control.STATEMENT_SWITCH])
        return self.defined.switched(Switches(*switches))

    def latest(self, batch: Batch, count: int, before: float = FOREVER) -> list[BatchRunRow]:
        """Newest first: `count` dates in every context."""
        limit = count * len(batch.contexts)
        found = self._merged(batch_runs.latest(self.transaction, batch.name, limit, before))
        return [run for run in found if run.batch == batch.name and run.end < before][:limit]

    def following(self, run: BatchRunRow) -> BatchRunRow | None:
        found = self._merged(batch_runs.following(self.transaction, run.key))
        later = (r for r in found if r.key[::2] == run.key[::2] and r.end > run.end)
        return min(later, key=lambda each: each.end, default=None)

    def on_date(self, batch: Batch, date: str | None) -> list[BatchRunRow]:
        found = self._merged(batch_runs.on_date(self.transaction, batch.name, date))
        return [run for run in found if (run.batch, run.business_date) == (batch.name, date)]

    def numbered(self, run_id: int) -> BatchRunRow | None:
        found = self._merged(batch_runs.numbered(self.transaction, run_id))
        return next((run for run in found if run.id == run_id), None)

    @cached_property
    def unsettled(self) -> list[BatchRunRow]:
        """Oldest first: those that are open or stale, and those of batches with no calendar."""
        saved = list(batch_runs.open_or_stale(self.transaction))
        known = {run.key for run in saved}
        for key, run in self.situation.runs.items():
            # The ledger has it as done until a run notices, say, that its file was corrected.
            if key not in known and (run.active or run.stale):
                saved += batch_runs.on_date(self.transaction, run.batch, run.business_date)
        found = self._merged(saved)
        stale = (run for run in found if run.stale and run.status != "ABORTED")
        return sorted(
            {r.key: r for r in (*stale, *(r for r in found if r.active))}.values(), key=_age
        )

    def states(self, run: BatchRunRow, job: str | None = None) -> dict[str, JobState]:
        """Of every job of its batch, or of one."""
        names = [job] if job else [each.name for each in self.defined.jobs_by_batch[run.batch]]
        default = ABSENT if run.closed_once else UNTOUCHED
        found = dict.fromkeys(names, JobState(default.status, note=default.note))
        unsaved = self.situation.unsaved.get(run.key, {})
        found |= {name: state for name, state in unsaved.items() if name in found}
        for saved in cells.states(self.transaction, [run.id], job) if run.id else ():
            newer = saved.job not in unsaved or saved.revision > self.situation.revision
            if saved.job in found and newer:
                found[saved.job] = saved.state
        return found

    def counts(self, some: Sequence[BatchRunRow]) -> dict[BatchRunKey, Counter[Status]]:
        counted = cells.status_counts(self.transaction, self._saved_by_id(some))
        found = {run.key: counted.get(run.id or 0, Counter()) for run in some}
        for run in some:
            if run.key in self.situation.unsaved:
                found[run.key].update(state.status for state in self.states(run).values())
            elif (rest := len(self.defined.jobs_by_batch[run.batch]) - found[run.key].total()) > 0:
                found[run.key][(ABSENT if run.closed_once else UNTOUCHED).status] += rest
        return found

    def having(
        self, statuses: Collection[Status], some: Sequence[BatchRunRow], job: str | None = None
    ) -> list[Placed]:
        """The jobs of those runs that have one of the statuses, oldest date first."""
        by_id = self._saved_by_id(some)
        found = [
            Placed(saved.job, by_id[saved.run_id], saved.state)
            for saved in cells.states(self.transaction, by_id, job, statuses)
            if saved.job in self.defined.jobs
        ]
        for run in (run for run in some if run.key in self.situation.unsaved):
            states = self.states(run, job).items()
            found += (
                Placed(name, run, state) for name, state in states if state.status in statuses
            )
        return sorted(found, key=lambda each: (_age(each.run), each.state.started_at or 0))

    def owed(self, job: str, run: BatchRunRow) -> Owed | None:
        """Why the job has not yet done this date. It may be about an earlier one."""
        found = self.situation.owed.get((job, run.context))
        return found if found and found.run[1] <= run.end else None

    def _saved_by_id(self, some: Sequence[BatchRunRow]) -> dict[int, BatchRunRow]:
        """Those whose jobs stand just as the ledger has them."""
        return {run.id: run for run in some if run.id and run.key not in self.situation.unsaved}

    def _merged(self, saved: Sequence[BatchRunRow]) -> list[BatchRunRow]:
        """Newest first: `saved`, and any of the situation's batch runs that the ledger lacks."""
        seen, found = self.situation, {}
        for run in saved:
            surveyed = run.key in seen.runs and run.revision <= seen.revision
            found[run.key] = _as_row(seen.runs[run.key], run.id) if surveyed else run
        missing = seen.runs.keys() - found.keys()
        for key in missing - batch_runs.saved_keys(self.transaction, missing):
            found[key] = _as_row(seen.runs[key], None)
        return sorted(filter(self._is_defined, found.values()), key=lambda r: (-r.end, r.context))

    def _is_defined(self, run: BatchRunRow) -> bool:
        batch = self.defined.batches.get(run.batch)
        if batch is None or run.context not in batch.contexts:
            return False
        dated_alike = (run.business_date is None) == (batch.calendar is None)
        return dated_alike and bool(self.defined.jobs_by_batch[run.batch])


def _as_row(run: BatchRun, run_id: int | None) -> BatchRunRow:
    return BatchRunRow(run_id, *(getattr(run, name) for name in BatchRunRow._fields[1:-1]))


def _age(run: BatchRunRow) -> tuple[float, str, str]:
    return run.due, run.batch, run.context
