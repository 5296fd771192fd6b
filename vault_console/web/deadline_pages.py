"""The deadlines, one KPI or SLA with its critical paths, and what-if."""

from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

from starlette.responses import Response

from vault_console.web import choices
from vault_console.web.charts import TimeAxis
from vault_console.web.slow_answers import in_time, still_working
from vault_console.web.visit import Fields, Visit
from vault_engine.catalog.job_sets import job_set
from vault_engine.common.errors import Refusal, suggest
from vault_engine.common.limits import MOST_WORKERS
from vault_engine.common.refusals import NotFound
from vault_engine.deadlines.model import KPI, SLA, Health
from vault_engine.deadlines.paths import DeadlinePath
from vault_engine.deadlines.suppositions import Verb, awaited_names, read_suppositions
from vault_engine.reports import deadlines as report
from vault_engine.reports import what_if as supposing

DATES_SHOWN = 14
PATHS_SHOWN = 12
MOST_SUGGESTIONS = 500

_VERBS: tuple[Verb, ...] = ("comes", "takes", "skip", "resumes")


def deadlines(visit: Visit) -> Response:
    outlook = visit.lookout.outlook(visit.vault)
    settings = visit.vault.project.settings
    verdicts = [
        each
        for each in ((*outlook.slas, *outlook.kpis) if outlook else ())
        if each.name in (settings.kpis if each.kind == KPI else settings.slas)
    ]
    verdicts.sort(key=lambda each: (list(Health).index(each.status), each.deadline or each.due))
    page = choices.page_of(verdicts, visit.fields)
    return visit.page("deadlines", page=page, outlook=outlook, **_suggestions(visit))


def deadline(visit: Visit) -> Response:
    vault, name = visit.vault, visit.fields.text("name")
    kind, settings = visit.fields.one_of("kind", KPI, SLA), vault.project.settings
    defined = settings.kpis if kind == KPI else settings.slas
    if name not in defined:
        raise NotFound(f"There is no {kind.upper()} `{name:.80}`.", suggest(name[:80], defined))
    outlook, now = visit.lookout.outlook(vault), vault.clock()
    found = report.one_deadline(
        vault.ledger, vault.catalog, outlook, (kind, name, visit.fields.text("on")), now
    )
    first = name if kind == KPI else settings.slas[name].kpis[0]
    zone = job_set(vault.catalog, first, settings.kpis[first]).zone
    return visit.page(
        "deadline",
        verdict=found.verdict,
        settings=defined[name],
        history=found.history[-DATES_SHOWN:],
        outlook=outlook,
        zone=zone,
        **_chart(found.paths, zone, now),
        **_suggestions(visit),
    )


def what_if(visit: Visit) -> Response:
    """A refusal is shown above the form, which keeps what was typed."""
    vault, fields = visit.vault, visit.fields
    shared: dict[str, Any] = {"refresh": 0, "words": supposing, **_suggestions(visit)}
    try:
        suppositions = read_suppositions(vault.catalog, _typed(fields))
        date, workers = fields.typed("date"), fields.number("workers")
        if workers is not None and not 1 <= workers <= MOST_WORKERS:
            raise Refusal(f"Give a number of workers from 1 to {MOST_WORKERS}.")
        found = in_time(
            visit,
            lambda: supposing.what_if(vault.planning, suppositions, date=date, workers=workers),
        )
    except Refusal as refusal:
        return visit.page("what_if", 422, found=None, refusal=str(refusal), **shared)
    if found is None:
        return still_working(visit, "What if")
    paths = [each.supposed for each in found.consequences if each.verdict.kind == KPI]
    chart = _chart(paths, visit.zone, None if found.afresh else vault.clock())
    return visit.page("what_if", found=found, refusal="", **chart, **shared)


def _typed(fields: Fields) -> list[tuple[Verb, str, str]]:
    pairs = [(verb, fields.typed(verb), fields.typed(f"{verb}_value")) for verb in _VERBS]
    for _, name, value in pairs:
        if value and not name:
            raise Refusal(
                f"`{value:.40}` has no name beside it.", "Say which job or file you mean."
            )
    return [(verb, name, value or "") for verb, name, value in pairs if name]


def _suggestions(visit: Visit) -> dict[str, Any]:
    catalog = visit.vault.catalog
    lists = {"job_names": list(catalog.jobs), "awaited_names": list(awaited_names(catalog))}
    return {key: names if len(names) <= MOST_SUGGESTIONS else [] for key, names in lists.items()}


def _chart(paths: Sequence[DeadlinePath], zone: ZoneInfo, now: float | None) -> dict[str, Any]:
    shown = paths[:PATHS_SHOWN]
    legs = [leg for path in shown for leg in path.legs]
    now = now if any(leg.state != "done" for leg in legs) else None
    spans = [(leg.start, leg.end or leg.failed_at or leg.start) for leg in legs if leg.start]
    marks = [now, *(path.deadline for path in shown), *(leg.awaited_at for leg in legs)]
    # Where nothing has a time yet, the axis shows how long is left.
    spans = spans or [(now, p.deadline) for p in shown if now and p.deadline and p.deadline > now]
    return {
        "paths": shown,
        "more_paths": len(paths) - len(shown),
        "axis": TimeAxis(spans, filter(None, marks), zone) if spans else None,
        "now_line": now,
        "word_margin": supposing.word_margin,
    }
