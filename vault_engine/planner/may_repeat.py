"""What forbids a finished job to run again, whatever its tables allow."""

from vault_engine.catalog.model import Job
from vault_engine.planner import obstacles
from vault_engine.planner.arrivals import watch_of
from vault_engine.planner.board import why_off
from vault_engine.planner.replay_steps import ReplayStep
from vault_engine.planner.state import BatchRun, Redo
from vault_engine.planner.view import View
from vault_engine.planner.wording.refusals import ReplayRefused


def needed(step: ReplayStep) -> obstacles.Needed:
    return obstacles.Needed(step.job, step.run, step.reason)


def check_allowed(view: View, step: ReplayStep) -> None:
    stage = view.catalog.stage_of(step.job)
    if stage.rerun == "never" and step.run.closed_once and not _is_latest(view, step.run):
        raise ReplayRefused(obstacles.RerunForbidden(needed(step), stage.name))


def check_able(view: View, step: ReplayStep) -> None:
    """It is switched on, and still has its files."""
    job, run = step.job, step.run
    if reason := why_off(job, run):
        raise ReplayRefused(obstacles.Inactive(needed(step), reason))
    loaded = job.load and view.board.cell(job.name, run).version
    lacking = view.sight(job, run).lacking if loaded else None
    if lacking and not view.already_loaded(job, run):
        raise ReplayRefused(obstacles.FileGone(needed(step), lacking, one_of_several=False))
    if step.redo is Redo.REBUILD and (gone := files_gone(view, job, run)):
        raise ReplayRefused(obstacles.FileGone(needed(step), gone[0], one_of_several=True))


def check_effects(view: View, step: ReplayStep) -> None:
    """What it did outside its tables does not go back with them."""
    job, cell = step.job, view.board.cell(step.job.name, step.run)
    if not cell.in_tables or cell.undone:
        return
    if job.traits.consumes:
        raise ReplayRefused(obstacles.InputConsumed(needed(step)))
    if view.shapes.runs_only_once(job):
        raise ReplayRefused(obstacles.NotRepeatable(needed(step)))


def files_gone(view: View, job: Job, run: BatchRun) -> list[str]:
    """Files that a glob took for this date, and whose rows loading it again would drop."""
    replaces = job.load and job.load.mode != "append" and job.dated_file
    watch = watch_of(view.state, job, run) if replaces else None
    if watch is None or not watch.fingerprint:
        return []
    sighting = view.sight(job, run)
    same_path = sighting.pattern == watch.pattern
    return sorted(watch.files.keys() - sighting.stats.keys()) if same_path else []


def _is_latest(view: View, run: BatchRun) -> bool:
    later = view.board.runs_after(run.batch, run.end)
    return not any(r.context == run.context and (r.started_at or r.closed_once) for r in later)
