"""Plays the planner forward with every job succeeding, on a state that is never saved."""

from dataclasses import dataclass

from vault_engine.catalog.model import Job
from vault_engine.planner.planner import Planner
from vault_engine.planner.state import REPLAYED, BatchRun, Redo, Status
from vault_engine.planner.view import View
from vault_engine.planner.work import Result


@dataclass(frozen=True)
class PlannedStep:
    job: Job
    run: BatchRun
    action: str
    """run, resume, rerun or rebuild."""
    reason: str


def rehearse(planner: Planner) -> list[PlannedStep]:
    """The work of a run, in an order in which one worker would do it. Gates are taken to open."""
    steps: list[PlannedStep] = []
    planner.view.is_rehearsal = True
    while True:
        for gate in planner.gates():
            planner.answer(gate, True)
        work = planner.take("rehearsal")
        if work is None:
            if not planner.gates():
                return steps
            continue
        action = _action(work.redo, resumes=work.resumes and not work.since)
        steps.append(PlannedStep(work.job, work.batch_run, action, work.reason))
        planner.finish(work, Result(Status.SUCCESS))


def owed_steps(view: View) -> list[PlannedStep]:
    """The selected work that is owed. Only `rehearse` tells what must wait, and what else joins."""
    return [
        PlannedStep(
            job,
            run,
            _action(cell.redo, resumes=bool(cell.execution and not cell.since)),
            cell.note if cell.redo is Redo.REBUILD and not cell.failed else "",
        )
        for (name, _), runs in view.board.owed.items()
        for job in [view.jobs[name]]
        for run in runs
        if view.scope.has(job, run, cell := view.board.cell(name, run))
        and not (cell.held or view.board.why_inactive(job, run))
    ]


def _action(redo: Redo, *, resumes: bool) -> str:
    return "resume" if resumes else redo.value if redo in REPLAYED else "run"
