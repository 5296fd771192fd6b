"""Follows a change to what was built from it, and reruns what may rerun by itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, starmap

from vault_engine.catalog.model import Job, Link
from vault_engine.common.errors import Refusal
from vault_engine.planner.arrivals import brings_news
from vault_engine.planner.dependents import Place, dependents
from vault_engine.planner.history.going_back import apply_replay
from vault_engine.planner.history.trails import writes_of
from vault_engine.planner.obstacles import Needed, SourceStale
from vault_engine.planner.replay import plan_replay
from vault_engine.planner.replay_steps import ReplayStep, reopened
from vault_engine.planner.state import BatchRun, BatchStatus, Cell, Redo, Status
from vault_engine.planner.view import View


def mark_stale(view: View, places: Iterable[Place], why: str) -> None:
    """Mark the places, and all that was built from them."""
    queue = [(job, run, why) for job, run in places]
    while queue:
        job, run, reason = queue.pop()
        view.board.nudged_lanes.add((job.name, run.context))
        cell = view.board.cell(job.name, run)
        if view.on_request(view.batch(run)):
            marked = _to_be_checked(cell)
        elif run.stopped.get(view.catalog.stage_of(job).name) != BatchStatus.ABORTED:
            marked = _outdated(view, job, run, reason)
        else:
            continue
        if marked != cell:
            if cell.owed and cell.status is not Status.RUNNING:
                view.board.forget_what_built(job, run)
            else:
                view.board.put(job, run, marked)
            # Whether work without a calendar will change anything is not yet known.
            sure = not view.on_request(view.batch(run))
            queue += [
                (child, theirs, _built_on(job, run, theirs))
                for child, theirs in dependents(view, job, run)
                if sure or view.on_request(view.batch(theirs))
            ]


def _outdated(view: View, job: Job, run: BatchRun, why: str) -> Cell:
    cell = view.board.cell(job.name, run)
    if cell.status is Status.RUNNING:
        return cell._replace(outdated=True)
    if cell.owed or cell.status is Status.STALE:
        return cell._replace(built_from="")
    skipped_by_hand = cell.status is Status.MISSED and cell.waived and not job.load
    if cell.status is Status.SKIPPED or skipped_by_hand:
        return cell
    if cell.status is Status.MISSED and (inactive := view.board.why_inactive(job, run)):
        return cell._replace(status=Status.SKIPPED, note=inactive)
    if cell.status is Status.MISSED and not cell.in_tables and _has_missed_source(view, job, run):
        return cell  # It would only be missed again.
    return cell._replace(status=Status.STALE, built_from="", waived=False, note=why)


def _to_be_checked(cell: Cell) -> Cell:
    if cell.status is Status.RUNNING:
        return cell._replace(outdated=True)
    return cell if cell.owed else reopened(cell, Redo.CHECK)


def notice_files(view: View, watch_keys: Iterable[tuple[str, str, str]]) -> None:
    """Find files that were sent again, or came after their load was given up."""
    for watch in filter(None, starmap(view.state.watch, watch_keys)):
        job = view.jobs.get(watch.job)
        stats = view.landing.stats(watch.pattern) if job and job.load else {}
        if not job or all(watch.files.get(p, (0, 0, ""))[:2] == seen for p, seen in stats.items()):
            continue
        run = view.state.run(watch.run_id)
        if run.batch != job.batch or not view.board.covers(run):
            continue
        feeders = (writer for each in view.shapes.taken_by(job) for writer in each.writers)
        if not job.dated_file and any(view.board.first_owed(w, run.context) for w in feeders):
            continue  # Until they are done, the file may be that of any date.
        sighting = view.sight(job, run)
        if sighting.lacking or sighting.settling or sighting.pattern != watch.pattern:
            continue
        files = view.landing.digests(sighting.stats, watch.files)
        if not brings_news(files, watch.files):
            view.state.put_watch(watch._replace(files={**watch.files, **files}))
        elif job.dated_file or not view.board.owed.get((job.name, run.context)):
            news = "was sent again with other content" if watch.fingerprint else "came late"
            changed = {
                p for p in files.keys() & watch.files.keys() if files[p][2] != watch.files[p][2]
            }
            took_it = (c for c in view.state.trail(job.targets[0]) if changed.intersection(c.files))
            places = [(j, r) for j, r in writes_of(view, took_it) if r.business_date] or [
                (job, run)
            ]
            # An undone load has forgotten its files, which is no news to what was built on it.
            places = [(j, r) for j, r in places if not _is_undone(view.board.cell(j.name, r))]
            mark_stale(view, places, f"{watch.pattern} {news}")


def _is_undone(cell: Cell) -> bool:
    return cell.owed and cell.held and not cell.in_tables


def restate(view: View, runs: Iterable[BatchRun]) -> None:
    """Rerun stale work on open dates, and on closed ones with `rerun: auto`, where it is safe."""
    for run in sorted(runs, key=lambda run: run.end):
        batch = view.batch(run)
        stale = [
            name
            for stage, tally in zip(batch.stages, view.board.tallies(run), strict=True)
            if batch.calendar and (not run.closed_once or stage.rerun == "auto")
            for name in tally.stale
        ]
        for name in sorted(stale, key=view.catalog.graph.rank.__getitem__):
            job, cell = view.jobs[name], view.board.cell(name, run)
            if cell.status is Status.STALE and not (cell.held or stale_source(view, job, run)):
                with suppress(Refusal):
                    replay = plan_replay(view, [ReplayStep(job, run, Redo.RERUN)])
                    if not replay.drops_files:
                        apply_replay(view, replay, in_scope=view.scope.has(job, run, cell))


def stale_source(view: View, job: Job, run: BatchRun) -> SourceStale | None:
    """A table that must be restated before the job can be."""
    built_on = chain(_writes_before(view, job, run), _writes_read(view, job, run))
    for table, writer, theirs in built_on:
        if view.board.cell(writer.name, theirs).status is Status.STALE:
            return SourceStale(Needed(job, run), table, Needed(writer, theirs))
    return None


def _has_missed_source(view: View, job: Job, run: BatchRun) -> bool:
    for edge in view.catalog.graph.parents[job.name]:
        binds = edge.link not in (Link.SOURCE, Link.ORDER)
        in_batch = binds and view.jobs[edge.parent].batch == job.batch
        if in_batch and view.board.cell(edge.parent, run).status is Status.MISSED:
            return True
    return job.settings.dependency_logic != "or" and any(
        view.board.cell(writer.name, theirs).status is Status.MISSED
        and table in view.shapes.required(job)
        for table, writer, theirs in _writes_read(view, job, run)
    )


def _writes_before(view: View, job: Job, run: BatchRun) -> Iterator[tuple[str, Job, BatchRun]]:
    """For each carried table of the job, the write on which its own builds."""
    for table in view.shapes.written(job):
        trail = view.state.trail(table.name) if table.carried and not table.only_appends else []
        own = (n for n, each in enumerate(trail) if (each.job, each.run_id) == (job.name, run.id))
        for other, theirs in writes_of(view, trail[: next(own, 0)][-1:]):
            yield table.name, other, theirs


def _writes_read(view: View, job: Job, run: BatchRun) -> Iterator[tuple[str, Job, BatchRun]]:
    """Its sources' writers for the job's date."""
    for table in view.shapes.written_sources(job):
        if view.coverage.aligned(run, table.batch):
            for theirs in view.coverage.overlapping(run, table.batch):
                yield from ((table.name, writer, theirs) for writer in table.writers)


def _built_on(job: Job, run: BatchRun, reader: BatchRun) -> str:
    source = job.name if run.business_date == reader.business_date else run.describe(job.name)
    return f"it was built on {source}, which is out of date"
