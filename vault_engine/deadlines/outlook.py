"""Makes a forecast from the ledger as it stands, and changes nothing."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, takewhile

from vault_engine.catalog.deadline_settings import KpiSettings
from vault_engine.catalog.job_sets import JobSet, job_set
from vault_engine.catalog.model import Job
from vault_engine.deadlines import stored
from vault_engine.deadlines.arrivals import DAY, UsualArrivals
from vault_engine.deadlines.hindsight import Delay, longest_delay
from vault_engine.deadlines.model import Health, JobForecast, Outlook, Verdict
from vault_engine.deadlines.progress import DateProgress, Occasion
from vault_engine.deadlines.simulation import Future, play
from vault_engine.deadlines.suppositions import Supposing
from vault_engine.deadlines.verdicts import KpiCase, area_state, rule_of, sla_verdicts
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.lookups.project import current_revision
from vault_engine.planner.planner import Planner
from vault_engine.planner.priorities import leading_to
from vault_engine.planner.view import View

MOST_DATES_JUDGED = 400


def evaluate(
    transaction: Transaction,
    planner: Planner,
    last: int = 1,
    workers: int | None = None,
    supposing: Supposing | None = None,
) -> tuple[Outlook, list[Verdict]]:
    """The forecast, and every verdict that was reached afresh on the way.

    It plays the planner forward, so the planner is of no further use afterwards.
    """
    planner.advance()
    view, now = planner.view, planner.view.now
    catalog, settings = view.catalog, view.catalog.project.settings
    progress = DateProgress(transaction, view)
    kpis = {name: job_set(catalog, name, each) for name, each in settings.kpis.items()}
    shown_since = {
        name: min((o.due for o in islice(progress.past(jobs.batch), last)), default=now)
        for name, jobs in kpis.items()
    }
    cases = [
        case
        for name, jobs in kpis.items()
        for case in _cases(transaction, view, progress, jobs, settings.kpis[name])
    ]
    areas = [
        (jobs, occasion, progress.members(jobs.jobs, jobs, occasion))
        for jobs in (job_set(catalog, *each) for each in sorted(settings.business_areas.items()))
        for occasion in (
            *reversed(list(islice(progress.past(jobs.batch), last))),
            *progress.coming(jobs.batch),
        )
    ]
    future = play(planner, UsualArrivals(transaction), workers or settings.workers, supposing)

    fresh = [case.verdict(future) for case in cases]
    floor = min([*shown_since.values(), *(verdict.due for verdict in fresh)], default=now)
    known = {(v.name, v.occasion): v for v in stored.kpis_since(transaction, floor - 2 * DAY)}
    known = {key: v for key, v in known.items() if v.name in kpis and v.settled}
    every = sorted((known | {(v.name, v.occasion): v for v in fresh}).values(), key=_order)
    shown = [v for v in every if v.due >= shown_since[v.name] or not v.settled]
    slas: list[Verdict] = []
    for name, sla in sorted(settings.slas.items()):
        one_batch = len({kpis[kpi].batch.name for kpi in sla.kpis}) == 1
        found = sla_verdicts(name, [v for v in every if v.name in sla.kpis], one_batch=one_batch)
        slas += sorted((verdict for verdict in found if verdict.due >= floor), key=_order)
    sla_since = {n: min(shown_since[kpi] for kpi in s.kpis) for n, s in settings.slas.items()}
    outlook = Outlook(
        now,
        current_revision(transaction),
        job_forecasts(view, future),
        shown,
        [v for v in slas if v.due >= sla_since[v.name] or not v.settled],
        [area_state(*area, future) for area in areas],
    )
    return outlook, [*fresh, *slas]


def _order(verdict: Verdict) -> tuple[str, float]:
    return verdict.name, verdict.due


def _cases(
    transaction: Transaction,
    view: View,
    progress: DateProgress,
    jobs: JobSet,
    settings: KpiSettings,
) -> Iterator[KpiCase]:
    """The dates with no settled verdict under the KPI's present definition."""
    now = view.now
    judged = stored.judged(transaction, jobs.name, rule_of(settings, jobs), now)
    recent = islice(progress.past(jobs.batch), MOST_DATES_JUDGED)
    past = list(takewhile(lambda occasion: occasion.due >= judged.open_since, recent))

    @cache
    def path() -> list[Job]:
        return [view.jobs[n] for n in leading_to(view.catalog, (job.name for job in jobs.jobs))]

    def hindsight(occasion: Occasion, since: float, until: float) -> Delay:
        # Every tick asks again about each unfinished date of a backlog, so those get less care.
        backlog = until == now and occasion in past[2:]
        members = progress.members(jobs.jobs if backlog else path(), jobs, occasion)
        return longest_delay(transaction, members, since, until, jobs.zone)

    for occasion in (*reversed(past), *progress.coming(jobs.batch)):
        before = judged.verdicts.get(occasion.key)
        if not (before and before.settled):
            members = progress.members(jobs.jobs, jobs, occasion)
            held_by = before.cause if before and before.status is Health.MISSED else ""
            yield KpiCase(
                settings, jobs, occasion, members, now, partial(hindsight, occasion), held_by
            )


def job_forecasts(view: View, future: Future) -> list[JobForecast]:
    timed = [
        JobForecast(job, view.jobs[job].batch, date, context, s.start, *s.end, running=s.running)
        for (job, date, context), (s, *_) in future.steps.items()
    ]
    for index, each in enumerate(timed):
        if arrival := future.arrivals.get((each.job, each.business_date, each.context)):
            timed[index] = each._replace(awaited_at=arrival[0], awaited=arrival[1])
    held = [
        JobForecast(
            job, view.jobs[job].batch, date, context, reason=h.reason, fix=h.fix, missed=h.missed
        )
        for (job, date, context), h in future.holds.items()
    ]
    return sorted(timed, key=lambda each: each.start or 0) + held
