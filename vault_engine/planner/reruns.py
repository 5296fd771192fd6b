"""Reopens finished work that someone has asked to run again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.planner import obstacles
from vault_engine.planner.board import why_off
from vault_engine.planner.dependents import dependents
from vault_engine.planner.history.going_back import apply_replay
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import Replay, ReplayStep, has_run
from vault_engine.planner.requests import check_descendants
from vault_engine.planner.staleness import stale_source
from vault_engine.planner.state import BatchRun, Redo, Status
from vault_engine.planner.view import View, definition_key
from vault_engine.planner.wording.refusals import ReplayRefused


@dataclass
class Beginning:
    cautions: set[str] = field(default_factory=set)
    refused: dict[tuple[str, int], str] = field(default_factory=dict)
    """By job and run id: why work that was asked for is left out."""


def rerun(
    view: View, seeds: list[ReplayStep], beginning: Beginning, *, restating: bool = False
) -> None:
    """Reopens all the seeds, or else raises Refusal."""
    reopen(view, [*seeds, *_later_dependents(view, seeds, restating)], beginning)


def rerun_what_may(
    view: View, seeds: list[ReplayStep], beginning: Beginning, *, restating: bool = False
) -> bool:
    """Reopens each seed that may run again, and notes why the others may not. False if none may."""
    in_use = {
        (name, run.id)
        for run in {seed.run for seed in seeds}
        for tally in view.board.tallies(run)
        for failed in tally.failed
        if not view.shapes.starts_afresh(view.jobs[failed])
        for name in view.catalog.relatives([failed], upstream=True)
    }
    accepted = []
    for seed in seeds:
        job, run = seed.job, seed.run
        stale = view.board.cell(job.name, run).status is Status.STALE
        try:
            if (job.name, run.id) in in_use and not stale:
                raise ReplayRefused(obstacles.UsedByFailedJob(obstacles.Needed(job, run)))
            if stale and (source := stale_source(view, job, run)):
                raise ReplayRefused(source)
            reopen(view, [seed], beginning)
            accepted.append(seed)
        except Refusal as refusal:
            beginning.refused[job.name, run.id] = str(refusal)
    for step in list(_later_dependents(view, accepted, restating)):
        try:
            reopen(view, [step], beginning)
        except Refusal as refusal:
            beginning.cautions.add(str(refusal))
    return bool(accepted)


def restate_stale(view: View, seeds: list[ReplayStep], beginning: Beginning) -> None:
    """One job that cannot run again does not keep the others stale.

    Where a table cannot go back exactly, all the stale work that is joined to it is left, so that
    one part of a correction is not made without the rest.
    """
    while True:
        try:
            rerun(view, seeds, beginning, restating=True)
            return
        except ReplayRefused as refusal:
            whole = isinstance(refusal.obstacle, obstacles.NoCheckpoint | obstacles.ChangedOutside)
            left = _joined_to(view, refusal.obstacle.work.job, seeds) if whole else set()
            rest = [seed for seed in seeds if seed.job.name not in left]
            if whole and (not rest or rest == seeds):
                raise
            if not whole and not rerun_what_may(view, seeds, beginning, restating=True):
                raise Refusal("\n".join(dict.fromkeys(beginning.refused.values()))) from refusal
            if not whole:
                return
            beginning.refused[refusal.obstacle.work.job.name, refusal.obstacle.work.run.id] = str(
                refusal
            )
            seeds = rest


def _joined_to(view: View, job: Job, seeds: list[ReplayStep]) -> set[str]:
    stale, joined = {seed.job.name for seed in seeds}, {job.name}
    while True:
        below = view.catalog.relatives(joined, upstream=False) & stale
        more = (view.catalog.relatives(joined | below, upstream=True) & stale | below) - joined
        if not more:
            return joined
        joined |= more


def rerun_changed(view: View, runs: list[BatchRun], beginning: Beginning) -> None:
    """Reopens the selected work that ran as another text than today's, and all built on it."""
    cells = [
        (job, run, cell)
        for run in runs
        for job in filter(view.scope.has_job, view.catalog.jobs_by_batch[run.batch])
        if has_run(cell := view.board.cell(job.name, run)) and not why_off(job, run)
    ]
    ran_as = view.state.archive.ran_as([cell.attempt for _, _, cell in cells])
    changed = [(job, run) for job, run, cell in cells if has_changed(job, ran_as.get(cell.attempt))]
    steps = [ReplayStep(job, run, Redo.RERUN) for job, run in changed if run.business_date]
    built_on = _closure(view, steps, lambda job, run: view.board.cell(job.name, run).ran)
    reopen(view, [*steps, *built_on], beginning)
    for job, run in (place for place in changed if not place[1].business_date):
        reopen(view, [ReplayStep(job, run, Redo.REBUILD, "take up its change")], beginning)
        check_descendants(view, job, run)


def has_changed(job: Job, ran_as: tuple[str, list[int] | None] | None) -> bool:
    fingerprint, off = definition_key(job)
    return ran_as is not None and (ran_as[0] != fingerprint or ran_as[1] not in (None, off))


def reopen(view: View, steps: list[ReplayStep], beginning: Beginning) -> None:
    replay = plan_replay(view, steps)
    beginning.cautions |= replay.cautions
    if replay.taken_back and not any(step.run.business_date for step in steps):
        # Without a calendar, new data may come before its turn. Only then is it known to go back.
        replay = Replay({step.key: step for step in steps})
    apply_replay(view, replay, in_scope=True)


def rerun_seeds(
    view: View, run: BatchRun, jobs: list[Job], named: set[str]
) -> Iterator[ReplayStep]:
    for job in jobs:
        cell = view.board.cell(job.name, run)
        if why_off(job, run) and job.name not in named:
            continue
        if job.load and cell.status is Status.MISSED and view.sight(job, run).lacking:
            continue
        if not cell.owed:
            yield ReplayStep(job, run, Redo.RERUN)
        elif job.settings.run_plan != "normal" and cell.status is not Status.RUNNING:
            view.board.put(job, run, cell._replace(redo=Redo.RERUN))


def _later_dependents(view: View, seeds: list[ReplayStep], restating: bool) -> Iterator[ReplayStep]:
    """Selected work on later dates that looks back at the dates being rerun.

    A restatement also takes, on its own dates, what has run since the seeds became stale.
    """

    def wanted(job: Job, run: BatchRun) -> bool:
        cell = view.board.cell(job.name, run)
        since = restating and cell.status is Status.SUCCESS and job.settings.run_plan == "normal"
        return view.scope.has_job(job) and (since or (cell.ran and not view.scope.has_run(run)))

    return _closure(view, seeds, wanted)


def _closure(
    view: View, seeds: list[ReplayStep], wanted: Callable[[Job, BatchRun], bool]
) -> Iterator[ReplayStep]:
    """What was built on the seeds. Jobs that can never run twice are left to become STALE."""
    seen = {step.key for step in seeds}
    queue = [(step.job, step.run) for step in seeds]
    while queue:
        for job, run in dependents(view, *queue.pop()):
            if (job.name, run.id) in seen or not run.business_date or why_off(job, run):
                continue
            seen.add((job.name, run.id))
            if wanted(job, run) and not view.shapes.runs_only_once(job):
                queue.append((job, run))
                yield ReplayStep(job, run, Redo.REBUILD, "follow the earlier work that it reads")
