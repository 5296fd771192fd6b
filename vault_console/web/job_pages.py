"""The list of jobs, one job, and the jobs' health."""

from typing import Any

from starlette.responses import Response

from vault_console.web import choices
from vault_console.web.rendering import job_link, link
from vault_console.web.visit import Visit
from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.planner.state import Control, Status
from vault_engine.reports.checks import checks_of
from vault_engine.reports.console import job as report
from vault_engine.reports.console.batch_runs import BatchRunRow, BatchRuns, Placed
from vault_engine.reports.console.health import health
from vault_engine.reports.console.table import table_uses
from vault_engine.reports.console.timeline import partly_run
from vault_engine.reports.console.tonight import FAILURES
from vault_engine.reports.signals import list_run_requests

ATTEMPTS_SHOWN = 40
PERIODS = (7, 30, 90)


def jobs(visit: Visit) -> Response:
    text = (visit.fields.typed("q") or "").lower()
    with visit.runs() as runs:
        found = [
            job
            for job in runs.catalog.jobs.values()
            if any(text in name.lower() for name in (job.name, *job.targets))
        ]
        uses = table_uses(runs.catalog) if text else {}
        tables = sorted(name for name in uses if text in name.lower())
        if text and visit.fields.text("jump"):
            named = [name for name in tables if name.lower() == text]
            if len(named) == 1 and all(job.name.lower() != text for job in found):
                return visit.done("", link("/table", name=named[0]))
            if len(found) == 1 and set(tables) <= set(found[0].targets):
                return visit.done("", job_link(found[0].name))
            if len(tables) == 1 and not found:
                return visit.done("", link("/table", name=tables[0]))
        standing = standings(runs, {job.batch for job in found})
    failing = {name for name, at in standing.items() if at.state.status in FAILURES}
    found.sort(key=lambda job: (job.name not in failing, job.name))
    return visit.page(
        "jobs",
        page=choices.page_of(found, visit.fields),
        standing=standing,
        tables=tables,
        catalog=runs.catalog,
    )


def standings(runs: BatchRuns, batches: set[str]) -> dict[str, Placed]:
    """Each job on the latest date, unless it has failed or is running on another."""
    found = {
        name: Placed(name, run, state)
        for batch in batches
        for run in runs.latest(runs.catalog.batches[batch], 1)[:1]
        for name, state in runs.states(run).items()
    }
    pressing = runs.having((*FAILURES, Status.RUNNING), runs.unsettled)
    return found | {each.job: each for each in reversed(pressing)}


def job(visit: Visit) -> Response:
    vault, fields = visit.vault, visit.fields
    name = choices.job_named(vault.catalog, fields.text("name")).name
    with visit.runs() as runs:
        found = runs.catalog.jobs[name]
        batch = runs.catalog.batches[found.batch]
        asked = any(map(fields.text, ("date", "context", "event")))
        run = choices.run_named(runs, batch, fields) if asked else report.telling_run(runs, found)
        attempts = report.recent_attempts(runs, name, ATTEMPTS_SHOWN)
        reversed_ids = report.reversed_among(runs, name, attempts)
        context = _on_run(runs, found, run)
        prioritised = name in runs.controls[Control.PRIORITISED]
    state, graph = context["state"], runs.catalog.graph
    cut_short = state and (
        state.status in FAILURES or (state.status is Status.WAITING and context["log"])
    )
    checked = {row.attempt for row in context["log"].values()} if found.settings.checks else ()
    return visit.page(
        "job",
        job=found,
        batch=batch,
        run=run,
        resumption=report.resumption(vault.planning, name, run) if run and cut_short else None,
        attempts=attempts,
        reversed_ids=reversed_ids,
        checks={each.finding.name: each.finding for each in checks_of(vault.ledger, checked)},
        parents=list(dict.fromkeys(edge.parent for edge in graph.parents[name])),
        children=list(dict.fromkeys(edge.child for edge in graph.children[name])),
        prioritised=prioritised,
        assets=visit.dagster.assets(vault, vault.catalog, name, run),
        requests=list_run_requests(vault.ledger, limit=1),
        zone=batch.zone,
        **context,
    )


def _on_run(runs: BatchRuns, job: Job, run: BatchRunRow | None) -> dict[str, Any]:
    if run is None:
        return {"state": None, "owed": None, "log": {}, "without": []}
    return {
        "state": runs.states(run, job.name)[job.name],
        "owed": runs.owed(job.name, run),
        "log": report.logged_statements(runs, job.name, run),
        "without": partly_run(runs, [run]).get(run.key, {}).get(job.name, []),
    }


def job_health(visit: Visit) -> Response:
    vault, days = visit.vault, visit.fields.number("days") or 30
    if days > 366:
        raise Refusal("Give a number of days from 1 to 366.")
    return visit.page(
        "health",
        health=health(vault.ledger, vault.project.settings, vault.clock(), days),
        days=days,
        periods=PERIODS,
        known=vault.catalog.jobs,
        refresh=30,
    )
