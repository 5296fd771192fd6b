"""One job: how its statements went on a date, where it will resume, and its history."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vault_engine.catalog.model import Job, JobKind
from vault_engine.ledger.log_row import LogRow
from vault_engine.ledger.lookups import attempts, cells
from vault_engine.ledger.planning import Planning
from vault_engine.planner import starting
from vault_engine.planner.history.checkpoints import can_go_back
from vault_engine.planner.state import Attempt, Control, Status
from vault_engine.reports.console.batch_runs import BatchRunRow, BatchRuns
from vault_engine.runner.resume import Start, choose_start
from vault_engine.runner.task import input_key


class Resumption(NamedTuple):
    statement: int | None
    """The first that will run; None if none is left, or if a person must decide."""
    says: str


def telling_run(runs: BatchRuns, job: Job) -> BatchRunRow | None:
    """The batch run to show for a job: the oldest that it owes, or else the latest."""
    batch = runs.catalog.batches[job.batch]
    mine = [run for run in runs.unsettled if run.batch == job.batch]
    if pressing := runs.having((Status.FAILED, Status.IN_DOUBT, Status.RUNNING), mine, job.name):
        return pressing[0].run
    owed = (runs.situation.owed.get((job.name, context)) for context in batch.contexts)
    keys = {each.run for each in owed if each}
    return next(iter([run for run in mine if run.key in keys] or runs.latest(batch, 1)), None)


def logged_statements(runs: BatchRuns, job: str, run: BatchRunRow) -> dict[int, LogRow]:
    """By number: the rows since the job last started from its top for this date."""
    if run.id is None:
        return {}
    execution = cells.unfinished_execution(runs.transaction, run.id, job)
    for each in () if execution else attempts.standing(runs.transaction, job, [run.id]):
        execution = each.execution
    execution = execution or attempts.latest_execution(runs.transaction, run.id, job)
    return since_the_top(attempts.log_rows(runs.transaction, job, execution) if execution else [])


def since_the_top(rows: Sequence[LogRow]) -> dict[int, LogRow]:
    """Of one execution's rows, by statement: those that no restart has made void."""
    return {row.statement: row for row in rows if row.first_attempt == rows[-1].first_attempt}


def resumption(planning: Planning, name: str, run: BatchRunRow) -> Resumption | None:
    """What the runner would decide now. None unless the job was cut short, and is to go on."""
    if run.id is None:
        return None
    with planning.session().reading() as (transaction, view):
        job, batch_run = view.jobs[name], view.state.run(run.id)
        cell = view.board.cell(name, batch_run)
        idle = cell.owed and cell.status is not Status.RUNNING
        if job.kind is not JobKind.SQL or not idle or not cell.execution:
            return None
        uncopied = cell.execution in view.state.controls(Control.UNCOPIED_LOG)
        work = replace(
            starting.claim(view, job, batch_run, "preview"),
            can_go_back=can_go_back(view, job, batch_run),
        )
        log = attempts.log_rows(transaction, name, cell.execution)
    start = choose_start(work, log, partial(input_key, work))
    if start.start_over and work.can_go_back:
        start = Start(says=f"goes back to its checkpoint and starts again, because {start.says}")
    if start.in_doubt or (cell.status is Status.IN_DOUBT and not start.says):
        return Resumption(None, "It cannot resume by itself: " + (start.says or cell.note) + ".")
    following = next((s.number for s in job.statements[start.after :] if s.enabled), None)
    says = f"When it next runs, it {start.says or 'starts from the top'}."
    if following is None and start.after:
        says = "It has no statement left to run, so its next run only records it as done."
    if uncopied:
        says += " Its worker was lost, so the warehouse's own log may show that it got further."
    return Resumption(following, says)


def recent_attempts(runs: BatchRuns, job: str, count: int) -> list[Attempt]:
    """Oldest first."""
    return attempts.latest_ended(runs.transaction, job, count)


def reversed_among(runs: BatchRuns, job: str, made: Sequence[Attempt]) -> set[int]:
    """The ids of those whose cells have been put back to an earlier attempt."""
    last = cells.last_attempts(runs.transaction, job, {each.run_id for each in made})
    return {each.id for each in made if each.execution and each.id > last.get(each.run_id, each.id)}
