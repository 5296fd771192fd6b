"""Which deadlines would be missed, and by how much, if the night went otherwise than usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from vault_engine.catalog.calendars import Period
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.job_sets import job_set
from vault_engine.common.clock import format_duration, iso
from vault_engine.common.errors import Refusal
from vault_engine.deadlines.arrivals import FILE
from vault_engine.deadlines.model import Health, Outlook, Verdict, local_time
from vault_engine.deadlines.outlook import evaluate
from vault_engine.deadlines.past_nights import evaluate_afresh
from vault_engine.deadlines.paths import DeadlinePath, PathFinder
from vault_engine.deadlines.suppositions import (
    RESUMES,
    SKIPPED,
    TAKES,
    Applied,
    Supposing,
    Supposition,
)
from vault_engine.deadlines.verdicts import kpis_of
from vault_engine.ledger.planning import Planning
from vault_engine.planner.selection import periods_in, window
from vault_engine.planner.state import FOREVER
from vault_engine.planner.view import ENTITY, FLAG

MISSED, UNKNOWN, MET = OUTCOMES = ("missed", "unknown", "met")
"""From worst to best."""


class DeadlineOutcome(NamedTuple):
    """One KPI or SLA on one date. An SLA has the paths of its KPIs that stand worst."""

    verdict: Verdict
    supposed: DeadlinePath
    usual: DeadlinePath

    @property
    def outcome(self) -> str:
        return outcome_of(self.supposed)

    @property
    def outcome_otherwise(self) -> str:
        return outcome_of(self.usual)

    def as_json(self) -> dict[str, Any]:
        def told(path: DeadlinePath) -> dict[str, Any]:
            return {
                "outcome": outcome_of(path),
                "deadline": iso(path.deadline),
                "eta": iso(path.verdict.finished_at or path.verdict.eta),
                "margin_seconds": path.margin,
            }

        return {
            "kind": self.verdict.kind,
            "name": self.verdict.name,
            "business_date": self.verdict.business_date,
            **told(self.supposed),
            "reason": self.verdict.reason,
            "path": self.supposed.as_json()["jobs"],
            "otherwise": told(self.usual),
        }


@dataclass(frozen=True)
class WhatIf:
    applied: list[Applied]
    afresh: str | None
    """The date, if it is a past night that is played again."""
    consequences: list[DeadlineOutcome]
    """Worst first."""

    def as_json(self) -> dict[str, Any]:
        return {
            "afresh": self.afresh,
            "supposed": [
                each.supposition._asdict()
                | {"business_date": each.business_date, "at": iso(each.at), "seconds": each.seconds}
                for each in self.applied
            ],
            "deadlines": [each.as_json() for each in self.consequences],
        }


def what_if(
    planning: Planning,
    suppositions: Sequence[Supposition],
    *,
    date: str | None = None,
    workers: int | None = None,
) -> WhatIf:
    """Changes nothing. A date that is over, or the last if none is to come, is played afresh."""
    catalog, now = planning.catalog(), planning.clock()
    if not catalog.project.settings.kpis:
        raise Refusal("The project has no deadline to miss.", "Add `kpis` to vault.yaml.")
    if not (suppositions or workers):
        raise Refusal("Nothing is supposed.", "Name a job, a file or a number of workers.")
    planning = replace(planning, clock=lambda: now)
    periods = _periods(catalog, date) if date else []
    dates = frozenset(period.key for period in periods) if date else None
    _, usual = _forecast(planning, None, None, Supposing(dates=dates))
    night = None
    if not any(_is_open(path.verdict) for path in usual.values()):
        night = _past_night(catalog, periods, now)
        dates = frozenset([night.key]) if date else None
        _, usual = _forecast(planning, night, None, Supposing(dates=dates, afresh=True))
    supposing = Supposing(suppositions, dates, afresh=night is not None)
    outlook, supposed = _forecast(planning, night, workers, supposing)
    for each in suppositions:
        if each not in supposing.applied:
            raise _never_met(each, date)
    found = [
        DeadlineOutcome(path.verdict, path, usual[key])
        for key, path in supposed.items()
        if key in usual and (_is_open(usual[key].verdict) or night)
    ]
    for sla in outlook.slas:
        names = catalog.project.settings.slas[sla.name].kpis
        keys = [kpi[1:3] for kpi in kpis_of(sla, names, outlook.kpis) if kpi[1:3] in usual]
        if any(_is_open(usual[key].verdict) for key in keys):
            worst = (min((paths[key] for key in keys), key=_gravity) for paths in (supposed, usual))
            found.append(DeadlineOutcome(sla, *worst))
    found.sort(key=lambda each: (_gravity(each.supposed), each.verdict[:3]))
    applied = [supposing.applied[each] for each in suppositions]
    return WhatIf(applied, night.key if night else None, found)


def outcome_of(path: DeadlinePath) -> str:
    late = path.margin is not None and path.margin < 0
    if late or path.never_ends or path.verdict.status is Health.MISSED:
        return MISSED
    return MET if path.margin is not None or path.verdict.eta or not path.legs else UNKNOWN


def word_margin(path: DeadlinePath) -> str:
    if path.never_ends:
        return "it never ends"
    if path.margin is None:
        return "no estimate"
    return f"{format_duration(abs(path.margin))} {'late' if path.margin < 0 else 'to spare'}"


def word_applied(applied: Applied, zone: ZoneInfo) -> str:
    kind, name, _ = applied.supposition
    when = f" for {applied.business_date}" if applied.business_date else ""
    at = local_time(applied.at or 0, zone)
    if kind == TAKES:
        took, usual = (format_duration(each or 0) for each in (applied.seconds, applied.usual))
        return f"{name}{when} takes {took}, where it usually takes {usual}"
    if kind in (SKIPPED, RESUMES):
        return f"{name}{when} is " + ("skipped" if kind == SKIPPED else f"resumed at {at}")
    what = {FILE: "the file of", FLAG: "the flag", ENTITY: "the message for"}[kind]
    return f"{what} {name}{when} comes at {at}"


def _forecast(
    planning: Planning, night: Period | None, workers: int | None, supposing: Supposing
) -> tuple[Outlook, dict[tuple[str, str], DeadlinePath]]:
    """With the path of each KPI of the dates in question, by name and occasion."""
    session = planning.session(scans_files=False)
    with session.reading() as (transaction, view):
        if night:
            outlook = evaluate_afresh(transaction, view, night, workers, supposing)
        else:
            outlook = evaluate(transaction, session.planner, 1, workers, supposing)[0]
        finder = PathFinder(transaction, view.catalog, outlook, afresh=night is not None)
        dates = supposing.dates
        kpis = (kpi for kpi in outlook.kpis if dates is None or kpi.business_date in dates)
        return outlook, {kpi[1:3]: finder.path(kpi) for kpi in kpis}


def _is_open(verdict: Verdict) -> bool:
    return not verdict.settled and verdict.finished_at is None


def _gravity(path: DeadlinePath) -> tuple[int, float]:
    return OUTCOMES.index(outcome_of(path)), -FOREVER if path.never_ends else path.margin or 0


def _periods(catalog: Catalog, date: str) -> list[Period]:
    found, refusals = [], []
    for batch in sorted(catalog.batches.values(), key=lambda batch: batch.calendar is None):
        try:
            found += periods_in(batch, window(batch, date, None, None), FOREVER)
        except Refusal as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[0]
    return found


def _past_night(catalog: Catalog, named: list[Period], now: float) -> Period:
    """Of the batches by which KPIs are judged: the latest named period, or the latest of all."""
    kpis = catalog.project.settings.kpis.items()
    calendars = filter(None, (job_set(catalog, *each).batch.calendar for each in kpis))
    dues = [period.due for period in named] or [now]
    latest = (each.latest_due(min(due, now)) for each in calendars for due in dues)
    found = [period for period in latest if period and (not named or period in named)]
    if not found:
        cause = "No deadline is within the forecast's reach, which ends at each batch's next date."
        raise Refusal(cause, "Name a nearer date, or start the work first.")
    return max(found, key=lambda period: period.due)


def _never_met(supposition: Supposition, date: str | None) -> Refusal:
    kind, name, _ = supposition
    when = f"for {date}" if date else "on any date that the forecast covers"
    cause = {
        TAKES: f"{name} is not to run {when}, or is held up.",
        SKIPPED: f"{name} is not waiting to run {when}.",
        RESUMES: f"{name} does not stand failed {when}.",
    }.get(kind, f"Nothing still waits for {name} {when}.")
    return Refusal(cause, "To see what is left: qvault forecast --jobs")
