"""Records a job's end, and the decisions that settle one without running it."""

from collections.abc import Iterable
from dataclasses import replace

from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Job
from vault_engine.planner.arrivals import files_version, watch_date, watch_of
from vault_engine.planner.attempts import (
    after_recall,
    close_attempt,
    end_attempt,
    move_head,
    new_attempt,
    put_back,
    withdraw_attempt,
)
from vault_engine.planner.dependents import dependents
from vault_engine.planner.history import checkpoints, journal, work_tables
from vault_engine.planner.history.going_back import apply_replay
from vault_engine.planner.history.undo import take_out_if_possible
from vault_engine.planner.news import Restarted
from vault_engine.planner.remarks import remarks
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import ReplayStep, reopened
from vault_engine.planner.staleness import mark_stale, stale_source
from vault_engine.planner.state import (
    Attempt,
    BatchRun,
    BatchStatus,
    Cell,
    Control,
    Files,
    FileWatch,
    Inputs,
    Redo,
    Status,
)
from vault_engine.planner.view import View, definition_key
from vault_engine.planner.waits import Settlement
from vault_engine.planner.wording.refusals import ReplayRefused, why_in_doubt
from vault_engine.planner.work import FILE_INPUT, Result, Work

DURATIONS_KEPT = 9


def finish(view: View, work: Work, result: Result) -> bool:
    """False if the attempt had been given up for lost, so that its result no longer counts."""
    run = view.state.run(work.batch_run.id)
    job, cell = view.jobs[work.job.name], view.board.cell(work.job.name, run)
    if cell.status is not Status.RUNNING or cell.attempt != work.attempt:
        return False
    if cell.recalled:
        put_back(view, job, run)
        return True
    succeeded = result.status is Status.SUCCESS
    checkpoints.note_end(view, job, run, result.digests, succeeded=succeeded)
    if succeeded:
        work_tables.note_none_left(view, job)
    for table in result.strays:
        # Unless the statement was rolled back, this attempt is the first that left stray rows.
        view.state.set_control(Control.STRAY_ROWS, table, work.attempt - (not result.start_over))
        view.forget_shapes()
    with journal.noting_bystanders(view, job, run):
        if succeeded:
            _finish_well(view, work, result)
        elif result.start_over:
            _start_over_or_doubt(view, job, run, result)
        else:
            if job.load and result.rejected:
                # The table no longer holds the last good file, should that be put back.
                _watch(view, job, run, work.pattern, work.files, "")
            fail(view, job, run, result)
    return True


def _finish_well(view: View, work: Work, result: Result) -> None:
    run = view.state.run(work.batch_run.id)
    job, cell = view.jobs[work.job.name], view.board.cell(work.job.name, run)
    if job.load:
        _watch(view, job, run, work.pattern, work.files, work.job.fingerprint)
    if not work.resumes:
        head = view.board.head(job, run.context)
        durations = (*head.durations, round(view.now - (cell.started_at or view.now), 3))
        view.state.put_head(
            job.name, run.context, head._replace(durations=durations[-DURATIONS_KEPT:])
        )
    if not (result.note or view.is_rehearsal) and (note := remarks(view, job, run, work.inputs)):
        result = replace(result, note=note)
    if cell.inexact:
        note = f"not exact: {cell.inexact} had no checkpoint, and --inexact was given"
        result = replace(result, note="; ".join(filter(None, (note, result.note))))
    # Carried rows depend on earlier ones, and may have generated keys: only their digest tells.
    rows = [result.digests.get(table, work.attempt) for table in sorted(work.carried)]
    built_from = digest(definition_key(work.job), sorted(work.inputs.items()), *rows)
    succeed(view, job, run, work.inputs, built_from, result, repeats=work.repeats)
    if cell.outdated:
        mark_stale(view, [(job, run)], "a source changed while it was running")
    elif cell.version and run.business_date and stale_source(view, job, run):
        # Only this cell: marking its dependents again could have them rebuild it for ever.
        note = "it ran again on a source that is out of date"
        view.board.put(
            job, run, view.board.cell(job.name, run)._replace(status=Status.STALE, note=note)
        )


def _start_over_or_doubt(view: View, job: Job, run: BatchRun, result: Result) -> None:
    try:
        _start_over(view, job, run, result)
        view.state.changes.news.append(Restarted(run.describe(job.name), result.note))
    except ReplayRefused as refusal:
        note = f"{result.note}, and {why_in_doubt(refusal.obstacle)}"
        fail(view, job, run, replace(result, note=note))


def start_over(view: View, job: Job, run: BatchRun) -> bool:
    """For a job that is claimed and has not begun. False if its tables cannot go back."""
    try:
        _start_over(view, job, run, Result(Status.IN_DOUBT, wrote=False))
    except ReplayRefused:
        return False
    return True


def _start_over(view: View, job: Job, run: BatchRun, result: Result) -> None:
    """Puts a running job back among the waiting, with all that it wrote taken out or cleared."""
    cell = view.board.cell(job.name, run)
    again = reopened(cell, cell.redo)._replace(
        since=cell.attempt + 1,
        owner="",
        preparing=False,
        undone=False,
        left_nothing=cell.left_nothing and not result.wrote,
    )
    view.board.put(job, run, again)
    try:
        replay = plan_replay(view, [ReplayStep(job, run, cell.redo)])
    except ReplayRefused:
        view.board.put(job, run, cell)
        raise
    withdraw_attempt(view, cell.attempt)
    apply_replay(view, replay, in_scope=True)


def succeed(
    view: View,
    job: Job,
    run: BatchRun,
    inputs: Inputs,
    built_from: str,
    result: Result,
    *,
    repeats: bool = False,
) -> None:
    cell = view.board.cell(job.name, run)
    same = cell.version and built_from and cell.built_from == built_from
    if cell.redo is not Redo.REBUILD and not view.shapes.follows_its_inputs(job):
        same = False
    done = Cell(
        Status.SUCCESS,
        cell.version if same else view.state.next("version"),
        cell.started_at,
        view.now,
        result.note,
        inputs,
        built_from,
        attempt=cell.attempt,
        tried=cell.tried if view.on_request(view.batch(run)) else "",
        request=cell.request,
        inexact=cell.inexact,
        left_nothing=not result.wrote and not cell.in_tables,
        first_version=(cell.first_version or cell.version) if repeats else 0,
    )
    end_attempt(view, done, result)
    view.board.put(job, run, done)
    if job.name in view.state.controls(Control.PRIORITISED):
        contexts = view.batch(run).contexts
        if not any(view.board.owed.get((job.name, context)) for context in contexts):
            view.state.set_control(Control.PRIORITISED, job.name, None)
    if not same:
        _publish(view, job, run, done.version)


def _publish(view: View, job: Job, run: BatchRun, version: int) -> None:
    head = view.board.head(job, run.context)
    view.state.put_head(job.name, run.context, head._replace(version=version))
    places = list(dependents(view, job, run))
    for child, theirs in places:
        cell = view.board.cell(child.name, theirs)
        # Its own date's versions stay the same, so they would let it resume on outdated rows.
        if cell.execution and run.business_date and theirs.start >= run.end:
            restated = {**cell.restated, **dict.fromkeys(job.targets, version)}
            view.board.put(child, theirs, cell._replace(restated=restated))
    mark_stale(view, places, f"{job.name} has run since")


def fail(view: View, job: Job, run: BatchRun, result: Result) -> None:
    cell, settings = view.board.cell(job.name, run), job.settings
    retries = result.may_retry and result.status is Status.FAILED
    published = result.interrupted and not cell.preparing and not settings.publishes_after_checks
    unchecked = published and any(check.blocking for check in settings.checks)
    failed = cell._replace(
        status=result.status,
        ended_at=view.now,
        note=result.note,
        owner="",
        failures=cell.failures + 1,
        retry_at=view.now + settings.retry_delay
        if retries and cell.failures < settings.retries
        else None,
        interrupted=result.interrupted,
        lost=result.lost,
        preparing=False,
        left_nothing=cell.left_nothing and (cell.preparing or not result.wrote),
        rejected=cell.rejected or result.rejected or unchecked,
        waived=run.stopped.get(view.catalog.stage_of(job).name) == BatchStatus.ABORTED,
    )
    watch = watch_of(view.state, job, run) if job.load else None
    if job.load and watch is None:
        # Should its date close without it, a corrected file must still be noticed.
        _watch(view, job, run, view.sight(job, run).pattern, view.files(job, run), "")
    elif job.load and job.load.mode == "replace" and watch and result.interrupted:
        # It may have committed, so the table cannot be taken to hold the last good file.
        view.state.put_watch(watch._replace(fingerprint=""))
    if failed.left_nothing:
        checkpoints.note_nothing_written(view, job, run)
    end_attempt(view, failed, result)
    view.board.put(job, run, after_recall(failed) if cell.recalled else failed)
    if failed.waived:
        take_out_if_possible(view, job, run)


def resume_interrupted(view: View, attempts: Iterable[Attempt]) -> None:
    """What a server's own stop cut short has not used up a retry, and goes on at the next start."""
    for attempt in attempts:
        run = view.state.run(attempt.run_id)
        cell = view.board.cell(attempt.job, run)
        if cell.status is Status.FAILED and cell.interrupted and cell.attempt == attempt.id:
            again = cell._replace(retry_at=view.now, failures=cell.failures - 1)
            view.board.put(view.jobs[attempt.job], run, again)


def settle(
    view: View, job: Job, run: BatchRun, outcome: Settlement, *, by_hand: bool = False
) -> None:
    """Close a job's date as SKIPPED or MISSED. What a person skips, the caller takes out."""
    cell = view.board.cell(job.name, run)
    # Without a calendar, the children of a skipped job follow its parents through its version.
    passes_on = outcome.status is Status.SKIPPED and view.on_request(view.batch(run))
    if cell.execution and cell.in_tables and outcome.status is Status.SKIPPED:
        outcome = Settlement(outcome.status, f"{outcome.note}, after it had failed part of the way")
    version = view.state.next("version") if passes_on else cell.version
    settled = cell._replace(
        status=outcome.status,
        version=version,
        ended_at=view.now,
        note=outcome.note,
        tried=view.attempt_key(job, run) if passes_on else cell.tried,
        built_from="",
        redo=Redo.NO,
        waived=by_hand,
        held=False,
        left_nothing=not cell.in_tables or not (cell.execution or run.business_date),
        retry_at=None,
    )
    record = new_attempt(view, job, run, settled._replace(attempt=view.state.next("attempt")))
    close_attempt(view, record, settled)
    view.board.put(job, run, settled)
    move_head(view, job, run, None)
    if not by_hand:
        take_out_if_possible(view, job, run)
    if passes_on:
        _publish(view, job, run, version)
    if job.load and outcome.status is Status.MISSED and not watch_of(view.state, job, run):
        _watch(view, job, run, view.sight(job, run).pattern, view.files(job, run), "")


def succeed_without_running(view: View, job: Job, run: BatchRun, note: str) -> None:
    """For a file that is already in its table, and for a repair made by hand."""
    cell, inputs = view.board.cell(job.name, run), view.inputs(job, run)
    watch = watch_of(view.state, job, run) if job.load else None
    unchanged = bool(job.load) and view.already_loaded(job, run)
    if job.load:
        files = {**(watch.files if watch else {}), **view.files(job, run)}
        inputs[FILE_INPUT] = files_version(files)
        _watch(view, job, run, view.sight(job, run).pattern, files, job.fingerprint)
    built_from = digest(definition_key(job), sorted(inputs.items())) if job.load else ""
    cell = cell._replace(attempt=view.state.next("attempt"), started_at=view.now, owner="")
    cell = cell._replace(left_nothing=not cell.in_tables)
    if unchanged and not cell.version:
        # Readers with no dates of their own would take a new version for new data.
        version = view.board.head(job, run.context).version
        cell = cell._replace(version=version, built_from=built_from)
    view.board.put(job, run, cell)
    behind = view.board.head(job, run.context).furthest > run.at
    move_head(view, job, run, None if behind else cell.attempt)
    view.state.put_attempt(new_attempt(view, job, run, cell))
    result = Result(Status.SUCCESS, note, (0, 0, 0), wrote=not unchanged)
    succeed(view, job, run, inputs, built_from, result)


def _watch(view: View, job: Job, run: BatchRun, pattern: str, files: Files, loaded_by: str) -> None:
    if view.batch(run).event:
        return
    old = watch_of(view.state, job, run)
    if old and view.state.run(old.run_id).at > run.at:
        if files_version(old.files) != files_version(files):
            return
        run = view.state.run(old.run_id)
    if old and job.load and job.load.mode == "append":
        files = {**old.files, **files}
    date = watch_date(job, run)
    view.state.put_watch(FileWatch(job.name, run.context, date, run.id, pattern, files, loaded_by))
