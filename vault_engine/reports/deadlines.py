"""Forecasts made on request, and the verdicts on KPIs and SLAs that ticks have stored."""

from dataclasses import replace
from typing import NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.common.errors import Refusal
from vault_engine.deadlines.arrivals import DAY
from vault_engine.deadlines.model import KPI, Health, Outlook, Verdict
from vault_engine.deadlines.outlook import MOST_DATES_JUDGED, evaluate
from vault_engine.deadlines.paths import DeadlinePath, PathFinder
from vault_engine.deadlines.stored import as_verdicts, kpis_since, latest_outlook
from vault_engine.deadlines.verdicts import kpis_of
from vault_engine.ledger import verdict_store
from vault_engine.ledger.database import Ledger
from vault_engine.ledger.planning import Planning
from vault_engine.planner.selection import periods_in, window
from vault_engine.planner.state import FOREVER


class Attainment(NamedTuple):
    """On how many dates a KPI or an SLA was met, and missed."""

    kind: str
    name: str
    met: int
    missed: int

    @property
    def share(self) -> float | None:
        return self.met / (self.met + self.missed) if self.met + self.missed else None


class OneDeadline(NamedTuple):
    verdict: Verdict | None
    paths: list[DeadlinePath]
    """The KPI's own, or those of an SLA's KPIs, worst first."""
    history: list[Verdict]


def forecast(planning: Planning, *, last: int = 1, workers: int | None = None) -> Outlook:
    """Covers the coming date, the `last` that fell due, and older KPIs that are unfinished."""
    session = planning.session()
    with session.reading() as (transaction, _):
        return evaluate(transaction, session.planner, last, workers)[0]


def forecast_of_date(planning: Planning, date: str, *, workers: int | None = None) -> Outlook:
    """The forecast for one date, as someone typed it. A whole day stands for all its periods."""
    catalog = planning.catalog()
    spans, refusals, count = {}, [], 1
    for batch in sorted(catalog.batches.values(), key=lambda batch: batch.calendar is None):
        try:
            spans[batch.name] = window(batch, date, None, None)
        except Refusal as refusal:
            refusals.append(refusal)
    if not spans:
        raise refusals[0] if refusals else Refusal("The project has no business dates.")
    keys = set()
    for name, (first, last) in spans.items():
        batch = catalog.batches[name]
        keys |= {period.key for period in periods_in(batch, (first, last), FOREVER)}
        count = max(count, len(periods_in(batch, (first, FOREVER), planning.clock())))
    whole = forecast(planning, last=min(count, MOST_DATES_JUDGED), workers=workers)
    return replace(
        whole,
        jobs=[each for each in whole.jobs if each.business_date in keys],
        kpis=[each for each in whole.kpis if each.business_date in keys],
        slas=[each for each in whole.slas if each.business_date in keys],
        business_areas=[each for each in whole.business_areas if each.business_date in keys],
    )


def deadline_paths(ledger: Ledger, catalog: Catalog, outlook: Outlook) -> list[DeadlinePath]:
    """One for each of the forecast's KPIs."""
    with ledger.read() as transaction:
        return list(map(PathFinder(transaction, catalog, outlook).path, outlook.kpis))


def one_deadline(
    ledger: Ledger,
    catalog: Catalog,
    outlook: Outlook | None,
    wanted: tuple[str, str, str],
    now: float,
) -> OneDeadline:
    """`wanted` is a kind, a name and an occasion; with none, the latest that has fallen due."""
    kind, name, occasion = wanted
    names = (name,) if kind == KPI else catalog.project.settings.slas[name].kpis
    fresh = [*outlook.kpis, *outlook.slas] if outlook else []
    with ledger.read() as transaction:
        rows = verdict_store.latest(transaction, MOST_DATES_JUDGED, kind=kind, name=name)
        history = _newest_of([*as_verdicts(rows), *(v for v in fresh if v[:2] == (kind, name))])
        due = [each for each in history if each.due <= now][-1:] or history[:1]
        verdict = next(
            iter([v for v in history if v.occasion == occasion] if occasion else due), None
        )
        if verdict is None:
            return OneDeadline(None, [], history)
        kpis = [verdict]
        if kind != KPI:
            near = kpis_since(transaction, verdict.due - 2 * DAY)
            kpis = kpis_of(
                verdict, names, _newest_of([*near, *(v for v in fresh if v.kind == KPI)])
            )
        paths = list(map(PathFinder(transaction, catalog, outlook).path, kpis))
    paths.sort(key=lambda path: (list(Health).index(path.verdict.status), path.margin or 0))
    return OneDeadline(verdict, paths, history)


def _newest_of(verdicts: list[Verdict]) -> list[Verdict]:
    """Of two for the same thing, the later in the list. Oldest date first."""
    return sorted({each[:3]: each for each in verdicts}.values(), key=lambda each: each.due)


def stored_outlook(ledger: Ledger) -> Outlook | None:
    """The forecast that the latest tick made."""
    with ledger.read() as transaction:
        return latest_outlook(transaction)


def verdicts_after(ledger: Ledger, position: int, limit: int = 1000) -> list[Verdict]:
    """Verdicts whose status or cause has changed since that `position`, in that order."""
    with ledger.read() as transaction:
        return as_verdicts(verdict_store.changed_after(transaction, position, limit))


def verdict_history(ledger: Ledger, kind: str, name: str, last: int = 90) -> list[Verdict]:
    """Oldest first."""
    with ledger.read() as transaction:
        return as_verdicts(verdict_store.latest(transaction, last, kind=kind, name=name))


def attainment(ledger: Ledger, since: float = 0.0) -> list[Attainment]:
    """For each KPI and SLA ever judged, over the dates that fell due from `since` on."""
    with ledger.read() as transaction:
        return sorted(map(Attainment._make, verdict_store.met_and_missed(transaction, since)))
