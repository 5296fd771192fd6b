"""Going back with nothing to follow: `qvault undo`, and the rows of a job that is given up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.planner.dependents import dependents
from vault_engine.planner.history.going_back import apply_replay
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import ReplayStep
from vault_engine.planner.scope import Scope
from vault_engine.planner.selection import Selection, scope_of
from vault_engine.planner.staleness import mark_stale
from vault_engine.planner.state import BatchRun, Redo, Status
from vault_engine.planner.view import View


@contextmanager
def only_going_back(view: View, *, rebuild: bool, discard_changes: bool) -> Iterator[None]:
    """Around the planning of a command that starts no job of its own."""
    view.scope = Scope(frozenset(), rebuild=rebuild, discard_changes=discard_changes, asking=True)
    yield
    view.scope.asking = False


def undo(view: View, jobs: Sequence[str], date: str, context: Mapping[str, str]) -> None:
    """Takes out the jobs' work from the date on, and all that was built on it."""
    chosen = scope_of(view.catalog, Selection(tuple(jobs), first=date, context=context))
    assert chosen.dates is not None
    scope_of(view.catalog, Selection(tuple(jobs), date=date))
    seeds = [
        ReplayStep(job, run, Redo.RERUN, runs=False)
        for batch, (first, _) in chosen.dates.items()
        for run in filter(chosen.has_run, view.board.runs_after(batch, first))
        for job in filter(chosen.has_job, view.catalog.jobs_by_batch[batch])
        if (cell := view.board.cell(job.name, run)).ran or cell.in_tables
    ]
    if not seeds:
        raise Refusal(f"Nothing has run for {date} or later, so there is nothing to undo.")
    since = min(step.run.start for step in seeds)
    replay = plan_replay(view, seeds, undo_from=since)
    for step in replay.steps.values():
        if view.board.cell(step.job.name, step.run).status is Status.RUNNING:
            who = step.run.describe(step.job.name)
            raise Refusal(f"{who} is running.", "Let it end, or use `qvault batch stop`.")
    apply_replay(view, replay, in_scope=False)
    until = max(since, replay.refills_until)
    view.scope.extra.update(s.key for s in replay.steps.values() if s.runs and s.run.end <= until)


def take_out(view: View, job: Job, run: BatchRun) -> None:
    """Undoes what a job wrote before it failed, once its date goes on without it.

    A SQL job that is missed in a replay also loses the rows of its earlier success, as those were
    built on what has been replaced.
    """
    cell = view.board.cell(job.name, run)
    had_succeeded = cell.status is Status.MISSED and cell.version
    outlived = had_succeeded and job.statements and run.business_date
    leaves_rows = (cell.execution or outlived) and cell.in_tables
    if not (leaves_rows or outlived) or not view.shapes.written(job):
        return
    if leaves_rows:
        step = ReplayStep(job, run, Redo.NO, runs=False)
        apply_replay(view, plan_replay(view, [step]), in_scope=True)
    saw_it = [
        (child, theirs)
        for child, theirs in dependents(view, job, run)
        if (seen := view.board.cell(child.name, theirs)).ran
        and (outlived or seen.attempt > cell.attempt)
    ]
    mark_stale(view, saw_it, f"it read rows of {job.name} that have been taken out")


def take_out_if_possible(view: View, job: Job, run: BatchRun) -> None:
    """For when no person is there to choose. If the rows must stay, the date is WARNING."""
    with suppress(Refusal):
        take_out(view, job, run)
