"""Tonight, the batches, and one batch run."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import yaml
from starlette.responses import Response

from vault_console.web import choices
from vault_console.web.charts import TimeAxis
from vault_console.web.rendering import run_fields, run_link
from vault_console.web.visit import Fields, Visit
from vault_engine.catalog.model import Batch
from vault_engine.deadlines.model import Outlook
from vault_engine.planner.state import FOREVER, Control, Status
from vault_engine.reports.console import tonight as tonight_report
from vault_engine.reports.console.batch_runs import BatchRuns
from vault_engine.reports.console.timeline import (
    Timeline,
    Track,
    flags_of,
    partly_run,
    statements_left_out,
    timeline,
)
from vault_engine.reports.signals import list_events, list_run_requests

RUNS_TONIGHT = 12
DATES_IN_OVERVIEW = 10
DATES_IN_BATCH = 25
TRACKS_IN_OVERVIEW = 64
REQUESTS_SHOWN = 4
BUSY_REFRESH_SECONDS = 2

_URGENCY = {Status.FAILED: 0, Status.IN_DOUBT: 0, Status.RUNNING: 1, Status.STALE: 2}


def tonight(visit: Visit) -> Response:
    vault, situation = visit.vault, visit.situation
    outlook = visit.lookout.outlook(vault)
    with visit.runs() as runs:
        night = tonight_report.tonight(runs, outlook)
        counts = runs.counts(night.runs[:RUNS_TONIGHT])
        partly = partly_run(runs, night.runs[:RUNS_TONIGHT])
    events = (
        list_events(vault.ledger, vault.catalog, status="FAILED", limit=5)
        if vault.project.settings.events
        else []
    )
    return visit.page(
        "tonight",
        night=night,
        partly=partly,
        counts=counts,
        shown_runs=night.runs[:RUNS_TONIGHT],
        failed_events=events,
        notes=situation.notes,
        catalog=vault.catalog,
        **_activity(visit, outlook, busy=bool(night.running)),
    )


def batches(visit: Visit) -> Response:
    with visit.runs() as runs:
        shown = (batch for batch in runs.catalog.batches.values() if not batch.event)
        grids = [_grid(visit, runs, batch, DATES_IN_OVERVIEW) for batch in shown]
    return visit.page("batches", grids=grids, **_activity(visit))


def batch(visit: Visit) -> Response:
    found = choices.batch_named(visit.vault.catalog, visit.fields.text("name"))
    with visit.runs() as runs:
        grid = _grid(visit, runs, found, DATES_IN_BATCH, visit.fields.number("before") or FOREVER)
    settings = found.settings.model_dump(mode="json", exclude_defaults=True)
    settings["rerun"] = found.settings.rerun
    return visit.page(
        "batch",
        grid=grid,
        batch=found,
        settings=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
        zone=found.zone,
        **_activity(visit),
    )


def _grid(
    visit: Visit, runs: BatchRuns, batch: Batch, dates: int, before: float = FOREVER
) -> dict[str, Any]:
    found = runs.latest(batch, dates + 1, before)
    ends = list(dict.fromkeys(run.end for run in found))
    shown = [run for run in found if run.end in ends[:dates]]
    unsettled = [run for run in runs.unsettled if run.batch == batch.name]
    return {
        "batch": batch,
        "jobs": len(runs.catalog.jobs_by_batch[batch.name]),
        "runs": shown,
        "counts": runs.counts(shown),
        "partly": partly_run(runs, shown),
        "longest": max((run.seconds or 0 for run in shown), default=0),
        "older": int(shown[-1].end) if len(ends) > dates else None,
        "older_unsettled": [run for run in unsettled if shown and run.end < shown[-1].end],
        "failed": any(run.status == "FAILED" for run in unsettled),
        "stale": any(run.stale for run in unsettled),
        "dagster": visit.dagster.batch(visit.vault, runs.defined, batch.name),
    }


def run(visit: Visit) -> Response:
    vault, fields = visit.vault, visit.fields
    found = choices.batch_named(vault.catalog, fields.text("batch"))
    to_job = fields.text("to") and choices.job_named(vault.catalog, fields.text("to")).name
    with visit.runs() as runs:
        shown = choices.run_named(runs, found, fields)
    if run_fields(shown)["event"]:
        return visit.done("", run_link(shown))
    outlook, now = visit.lookout.outlook(vault) if shown.active else None, vault.clock()
    with visit.runs() as runs:
        line = timeline(runs, shown, outlook, now, to_job or None, fields.text("kpi"))
        tracks, page = _tracks_to_show(line, fields)
        partly = partly_run(runs, [shown])
        earlier = (r for r in runs.latest(found, 1, shown.end) if r.context == shown.context)
        context: dict[str, Any] = {
            "owed": {track.job.name: runs.owed(track.job.name, shown) for track in tracks},
            "without": partly.get(shown.key, {}) | statements_left_out(runs, shown, tracks),
            "partly": partly,
            "flags": flags_of(runs, shown),
            "paused": runs.controls[Control.PAUSED],
            "prioritised": runs.controls[Control.PRIORITISED],
            "earlier": next(earlier, None),
            "later": runs.following(shown),
        }
    counts = Counter(track.state.status for track in line.tracks)
    under_way = bool(counts[Status.RUNNING]) or any(track.forecast for track in line.tracks)
    return visit.page(
        "run",
        run=shown,
        batch=found,
        line=line,
        shown={track.job.name for track in tracks},
        page=page,
        counts=counts,
        areas=sorted({track.job.area for track in line.tracks}),
        under_way=under_way,
        axis=_axis(line, found, now if under_way else None),
        zone=found.zone,
        dagster_job=visit.dagster.batch_run(vault, vault.catalog, shown, line.tracks),
        **context,
        **_activity(visit, outlook, busy=shown.status == "RUNNING"),
    )


def _tracks_to_show(
    line: Timeline, fields: Fields
) -> tuple[Sequence[Track], choices.Page[Track] | None]:
    """Unless a filter is set: all of a small batch run, and of a large one what matters most."""
    text, status = (fields.typed("q") or "").lower(), fields.text("status")
    generation, tracks = fields.number("generation"), line.tracks
    if text or status or generation:
        fitting = [
            track
            for track in tracks
            if text in track.job.name.lower()
            and generation in (None, track.generation)
            and (status in ("", track.state.status) or (status == "critical" and track.critical))
        ]
        page = choices.page_of(fitting, fields)
        return page.items, page
    if len(tracks) <= choices.PAGE_SIZE:
        return tracks, None
    pressing = sorted(
        (track for track in tracks if track.state.status in _URGENCY and not track.critical),
        key=lambda track: _URGENCY[track.state.status],
    )
    critical = [track for track in tracks if track.critical]
    return [*critical[-choices.PAGE_SIZE :], *pressing[:TRACKS_IN_OVERVIEW]], None


def _axis(line: Timeline, batch: Batch, now: float | None) -> TimeAxis | None:
    spans = [span for track in line.tracks for span in (track.actual, track.forecast) if span]
    marks = filter(None, (now, *(verdict.deadline for verdict in line.deadlines)))
    return TimeAxis(spans, marks, batch.zone) if spans else None


def _activity(
    visit: Visit, outlook: Outlook | None = None, *, busy: bool = False
) -> dict[str, Any]:
    requests = list_run_requests(visit.vault.ledger, limit=REQUESTS_SHOWN)
    found = {"requests": requests, "outlook": outlook, "situation": visit.situation}
    busy = busy or not all(request["done"] for request in requests)
    return found | ({"refresh": BUSY_REFRESH_SECONDS} if busy else {})
