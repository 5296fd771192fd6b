"""What the planner makes of the ledger at one moment, as plain data that can be kept or sent."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from vault_engine.ledger.database import Ledger
from vault_engine.ledger.lookups.batch_runs import BatchRunKey
from vault_engine.ledger.lookups.cells import JobState
from vault_engine.ledger.lookups.project import current_revision
from vault_engine.ledger.planning import Planning
from vault_engine.planner.explanations import Explanation, shown_status, unfinished_work
from vault_engine.planner.state import BatchRun, Status
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause


class Owed(NamedTuple):
    """The planner's explanation of the oldest date that a job owes."""

    job: str
    run: BatchRunKey
    label: str
    reason: str
    brief: str
    fix: str
    cause: Cause | None
    subject: str
    root_job: str
    root_run: BatchRunKey

    @property
    def is_root(self) -> bool:
        return (self.job, self.run) == (self.root_job, self.root_run)


@dataclass(frozen=True)
class Situation:
    made_at: float
    revision: int
    runs: dict[BatchRunKey, BatchRun] = field(default_factory=dict)
    """The open ones, among them dates that have fallen due and that nobody has saved yet."""
    unsaved: dict[BatchRunKey, dict[str, JobState]] = field(default_factory=dict)
    """Where the planner knows better than the ledger, as of a job whose worker has died."""
    owed: dict[tuple[str, str], Owed] = field(default_factory=dict)
    """By job and context."""
    owed_count: int = 0
    notes: tuple[str, ...] = ()
    has_work_to_move: bool = False
    """Jobs have changed their batch, context or name, and no run has taken that in yet."""


def key_of(run: BatchRun) -> BatchRunKey:
    return run.batch, run.end, run.context


def ledger_revision(ledger: Ledger) -> int:
    """A situation is up to date while its `revision` is this."""
    with ledger.read() as transaction:
        return current_revision(transaction)


def survey(planning: Planning) -> Situation:
    session = planning.session()
    with session.reading(with_attempts=False) as (transaction, view):
        session.planner.advance()
        owed = map(_owed, unfinished_work(session.planner))
        return Situation(
            view.now,
            current_revision(transaction),
            {key_of(run): run for run in view.board.runs()},
            _unsaved(view),
            {(each.job, each.run[2]): each for each in owed},
            view.board.owed_count,
            tuple(session.unopened.values()),
            session.has_work_to_move,
        )


def _owed(each: Explanation) -> Owed:
    return Owed(
        each.job,
        key_of(each.run),
        each.run.label,
        each.reason,
        each.brief,
        each.fix,
        each.cause,
        each.subject,
        each.root_job or each.job,
        key_of(each.root_run or each.run),
    )


def _unsaved(view: View) -> dict[BatchRunKey, dict[str, JobState]]:
    found: dict[BatchRunKey, dict[str, JobState]] = defaultdict(dict)
    for (run_id, name), cell in view.state.changes.cells.items():
        state = JobState(cell.status, cell.started_at, cell.ended_at, cell.note)
        found[key_of(view.state.run(run_id))][name] = state
    for (name, _), runs in view.board.owed.items():
        for run in runs:
            if shown_status(view, view.jobs[name], run) is Status.SKIPPED:
                why = view.board.why_inactive(view.jobs[name], run) or ""
                found[key_of(run)][name] = JobState(Status.SKIPPED, note=why)
    return dict(found)
