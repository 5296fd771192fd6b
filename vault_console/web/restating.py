"""Putting the past right: what there is to restate, the preview, and a request's progress."""

from collections import Counter, defaultdict
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from vault_console.web import choices
from vault_console.web.pages import BUSY_REFRESH_SECONDS
from vault_console.web.rendering import link
from vault_console.web.slow_answers import AGAIN_SECONDS, drafted_in_time, still_working
from vault_console.web.visit import Visit
from vault_engine.app.signals import request_run
from vault_engine.catalog.jobs import digest
from vault_engine.common.errors import Refusal
from vault_engine.planner.news import ReplayOutline
from vault_engine.planner.proposals import PlanMoved
from vault_engine.planner.wording.news import word_news
from vault_engine.planner.wording.refusals import ways_round
from vault_engine.reports.console import corrections
from vault_engine.reports.preview import RunPreview, Touch, preview_proposal, table_fates, touches
from vault_engine.reports.signals import list_run_requests
from vault_engine.signals.run_requests import proposal_of

STALE_DATES_SHOWN = 10
REQUESTS_SHOWN = 8
DATES_AS_COLUMNS = 7
MOST_SUGGESTIONS = 500


class JobTouched(NamedTuple):
    job: str
    actions: dict[str, list[str]]
    """By date, in order."""
    reason: str


def restate(visit: Visit) -> Response:
    vault = visit.vault
    with visit.runs() as runs:
        stale, stale_count = corrections.stale_dates(runs, STALE_DATES_SHOWN)
        dated = [batch for batch in runs.catalog.batches.values() if batch.calendar]
        latest = [run for batch in dated for run in runs.latest(batch, 1)]
    jobs = vault.catalog.jobs
    loads = (job for job in jobs.values() if job.load and "://" not in job.load.load)
    requests = list_run_requests(vault.ledger, limit=REQUESTS_SHOWN)
    busy = not all(request["done"] for request in requests)
    return visit.page(
        "restate",
        stale=stale,
        stale_count=stale_count,
        undone=corrections.undone_dates(visit.situation),
        last=corrections.last_replay(vault.ledger),
        example=latest[0].business_date if latest else "",
        has_contexts=any(batch.settings.context for batch in dated),
        loads=[job.name for job in sorted(loads, key=lambda job: not job.dated_file)],
        suggestions=list(jobs) if len(jobs) <= MOST_SUGGESTIONS else [],
        requests=requests,
        situation=visit.situation,
        **({"refresh": BUSY_REFRESH_SECONDS} if busy else {}),
    )


def preview(visit: Visit) -> Response:
    """What `qvault run --dry-run` or `qvault undo --dry-run` lists."""
    vault, proposal = visit.vault, choices.proposal_of(visit.fields)
    shared: dict[str, Any] = {
        "mode": choices.mode_of(visit.fields),
        "fields": choices.fields_of(proposal),
        "back": visit.back,
        "refresh": 0,
    }
    try:
        found = drafted_in_time(visit, partial(preview_proposal, vault.planning, proposal))
    except Refusal as refusal:
        return visit.page("refused", 422, refusal=refusal, ways=ways_round(refusal), **shared)
    if found is None:
        return still_working(visit, "Preview")
    shared["refresh"] = AGAIN_SECONDS if found.is_draft else 0
    last = corrections.last_replay(vault.ledger) if proposal.undo == "last" else None
    wanted = visit.fields.number("replay")
    return visit.page(
        "preview",
        found=found,
        last=last,
        overtaken=bool(last and wanted and wanted != last.number),
        **_effects(visit, found),
        **shared,
    )


def _effects(visit: Visit, found: RunPreview) -> dict[str, Any]:
    every = touches(found)
    by_job: dict[str, list[Touch]] = {}
    for each in every:
        by_job.setdefault(each.job, []).append(each)
    rank = visit.vault.catalog.graph.rank
    page = choices.page_of(sorted(by_job, key=rank.__getitem__), visit.fields)
    dates = sorted({each.label for each in every})
    tables, by_fate = table_fates(found), defaultdict(list)
    for table, fate in tables.items():
        by_fate[fate].append(table)
    return {
        "touches": every,
        "actions": Counter(each.action for each in every),
        "dates": dates,
        "as_columns": len(dates) <= DATES_AS_COLUMNS,
        "page": page,
        "jobs": [_job_touched(name, by_job[name]) for name in page.items],
        "tables": tables,
        "tables_by_fate": by_fate,
        "held": [each for each in found.unfinished if each.is_root],
        "notes": [word_news(news) for news in found.news if not isinstance(news, ReplayOutline)],
    }


def _job_touched(name: str, own: list[Touch]) -> JobTouched:
    actions: dict[str, list[str]] = {}
    for each in sorted(own, key=lambda each: each.label):
        actions.setdefault(each.label, []).append(each.action)
    return JobTouched(name, actions, next((each.reason for each in own if each.reason), ""))


def confirm(visit: Visit) -> Response:
    """The page's nonce makes a double click one request."""
    proposal, nonce = choices.proposal_of(visit.fields), visit.fields.text("nonce")
    if proposal.undo and not proposal.previewed:
        raise Refusal("An undo must be previewed first.", "Start from the Restate page.")
    key = digest(nonce, repr(proposal)) if nonce else None
    try:
        number = request_run(visit.vault, visit.who, proposal, key=key)["requestId"]
    except Refusal as refusal:
        if not proposal.previewed:
            raise
        # The preview shows the new plan, or else the refusal with its ways round.
        fields, moved = choices.fields_of(proposal), isinstance(refusal, PlanMoved) or None
        return visit.done(
            "Nothing was done.", link("/preview", fields, moved=moved, back=visit.back)
        )
    if proposal.previewed:
        return visit.done("", link("/request", id=number))
    return visit.done(f"Request {number} is queued. It runs even if you leave.")


def request(visit: Visit) -> Response:
    ledger = visit.vault.ledger
    progress = corrections.request_progress(ledger, visit.fields.number("id") or 0)
    asked = progress.request
    return visit.page(
        "request",
        progress=progress,
        request=asked,
        again=choices.fields_of(proposal_of(asked["selection"])),
        last=corrections.last_replay(ledger),
        page=choices.page_of(progress.dates, visit.fields),
        refresh=30 if asked["done"] else 1,
    )
