"""Says in a sentence how a job stands for a date, and what would move it on."""

from dataclasses import dataclass
from typing import Any

from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.planner import reasons
from vault_engine.planner.board import Lane
from vault_engine.planner.planner import Planner
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import ReplayStep
from vault_engine.planner.state import BatchRun, Redo, Status, context_columns
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Standing, Wait
from vault_engine.planner.wording.commands import date_options, job_command
from vault_engine.planner.wording.waits import what_ends_it, why_it_waits


@dataclass(frozen=True)
class Explanation:
    job: str
    run: BatchRun
    status: Status
    reason: str
    """A whole sentence."""
    fix: str = ""
    cause: Cause | None = None
    """At the root, as are the next three."""
    root_job: str | None = None
    root_run: BatchRun | None = None
    subject: str = ""
    brief: str = ""
    """For an owed date: the reason without the job's name, such as `waits for the flag ready`."""

    @property
    def failed(self) -> bool:
        return self.status in (Status.FAILED, Status.IN_DOUBT)

    @property
    def is_root(self) -> bool:
        return self.root_job == self.job and self.root_run is self.run

    def as_json(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "business_date": self.run.business_date,
            "context": context_columns(self.run.context),
            "status": self.status.value,
            "reason": self.reason,
            "fix": self.fix,
            "cause": self.cause,
            "root_job": self.root_job,
        }


def shown_status(view: View, job: Job, run: BatchRun) -> Status:
    """An inactive job is SKIPPED even while its children wait, through it, for its parents."""
    status = view.board.cell(job.name, run).status
    waiting = status is Status.WAITING
    return Status.SKIPPED if waiting and view.board.why_inactive(job, run) else status


def explain(planner: Planner, job: Job, run: BatchRun) -> Explanation:
    view, standing = planner.view, planner.explain(job, run)
    job = view.jobs[job.name]
    if standing is None:
        return _settled(view, job, run)
    status = shown_status(view, job, run)
    who, root = run.describe(job.name), _root(planner, standing)
    if standing.wait is None:
        fix = "Start it: qvault run"
        return Explanation(job.name, run, status, f"{who} is ready.", fix, brief="is ready")
    if root.wait and root.wait.cause is Cause.DEADLOCK and (root.job, root.run) == (job, run):
        standing = root
    assert standing.wait is not None
    why = why_it_waits(standing.wait.reason, run)
    reason = f"{who} {why}"
    if inactive := view.board.why_inactive(job, run):
        reason = f"{who} is skipped ({inactive}); for its children's sake it {why}"
    if root is not standing:
        state = why_it_waits(root.wait.reason, root.run) if root.wait else "is ready to run"
        reason += f"; {root.run.describe(root.job.name)} {state}".split("\n")[0]
    cause, fix, subject = (
        (root.wait.cause, what_ends_it(root.wait.reason, root.job, root.run), root.wait.subject)
        if root.wait
        else (None, "Start it: qvault run", "")
    )
    return Explanation(
        job.name, run, status, _sentence(reason), fix, cause, root.job.name, root.run, subject, why
    )


def root_of(planner: Planner, job: Job, run: BatchRun) -> Standing | None:
    """What an owed date waits for in the end."""
    standing = planner.explain(job, run)
    return standing and _root(planner, standing)


def unfinished_work(planner: Planner, only: Cause | None = None) -> list[Explanation]:
    """`only` keeps it to the jobs whose own wait has that cause."""
    planner.advance()
    view, found = planner.view, []
    for (name, context), runs in list(view.board.owed.items()):
        standing, job = planner.standings.get((name, context)), view.jobs[name]
        if only and not (standing and standing.wait and standing.wait.cause is only):
            continue
        selected = (r for r in runs if view.scope.has(job, r, view.board.cell(name, r)))
        run = next((r for r in selected if not view.board.why_inactive(job, r)), None)
        if run is not None:
            found.append(explain(planner, job, run))
    rank = view.catalog.graph.rank
    return sorted(found, key=lambda each: (each.run.due, each.run.id, rank[each.job]))


def endless_waits(planner: Planner) -> list[Explanation]:
    """One for each circle of jobs that wait for each other, and each that nothing can supply."""
    planner.advance()
    found: dict[object, Explanation] = {}
    for standing in list(planner.standings.values()):
        root = _root(planner, standing)
        key: object = None
        match root.wait and root.wait.reason:
            case reasons.Deadlock(circle):
                key = frozenset(job for job, _, _ in circle)
            case reasons.NotOpened(gap) if gap.period is None:
                key = root.job.name
        if key and key not in found:
            found[key] = explain(planner, root.job, root.run)
    return list(found.values())


def _root(planner: Planner, standing: Standing) -> Standing:
    """Where its chain of waits ends or, if that runs in a circle, where it enters the circle."""
    chain: dict[Lane, Standing] = {}
    start = standing
    while standing.wait and (lane := standing.wait.on) in planner.standings:
        assert lane is not None
        if lane in chain:
            circle = list(chain.values())[list(chain).index(lane) :]
            circle = circle[-1:] + circle[:-1] if circle[-1] is start else circle
            steps = tuple((s.job.name, s.run, s.wait.reason) for s in circle if s.wait)
            wait = Wait(Cause.DEADLOCK, reasons.Deadlock(steps))
            return Standing(circle[0].job, circle[0].run, wait, stuck=True)
        standing = chain[lane] = planner.standings[lane]
    return standing


def _settled(view: View, job: Job, run: BatchRun) -> Explanation:
    cell, who = view.board.cell(job.name, run), run.describe(job.name)
    dated = run.business_date is not None
    again = f"Run it again: {job_command('run', job, run, '--rerun')}"
    if view.batch(run).event:
        again = "" if cell.ran else f"Try the event again: qvault event retry {run.id}"
    reason, fix = {
        Status.SUCCESS: (f"{who} has succeeded" + (f" ({cell.note})" if cell.note else ""), again),
        Status.SKIPPED: (
            f"{who} is skipped: {cell.note}",
            "" if job.settings.active else f"Switch it on: qvault job on {job.name}",
        ),
        Status.MISSED: (f"{who} was missed: {cell.note}", again),
        Status.STALE: (
            f"{who} is stale: {cell.note}",
            f"Restate it: qvault run --stale{date_options(run)}" if dated else again,
        ),
    }.get(cell.status, (f"{who} failed, and its date closed without it: {cell.note}", again))
    if cell.status is Status.STALE:
        try:
            plan_replay(view, [ReplayStep(job, run, Redo.RERUN)])
        except Refusal as refusal:
            fix = str(refusal)
    return Explanation(job.name, run, cell.status, _sentence(reason), fix)


def _sentence(text: str) -> str:
    text = text.rstrip()
    return text if text.endswith((".", "!", "?", "^")) else f"{text}."
