"""Forecasts a night that is over as if it were still to come, on a state with no past."""

from collections.abc import Collection
from typing import Any

from vault_engine.catalog.calendars import Period
from vault_engine.catalog.job_sets import job_set
from vault_engine.deadlines.arrivals import UsualArrivals
from vault_engine.deadlines.model import Outlook
from vault_engine.deadlines.outlook import job_forecasts
from vault_engine.deadlines.progress import DateProgress
from vault_engine.deadlines.simulation import play
from vault_engine.deadlines.suppositions import Supposing
from vault_engine.deadlines.verdicts import KpiCase, sla_verdicts
from vault_engine.ledger.database import Transaction
from vault_engine.planner.history.model import Checkpoint
from vault_engine.planner.opening import NO_CALENDAR, open_periods
from vault_engine.planner.planner import Planner
from vault_engine.planner.state import Attempt, BatchRun, Cell, Head
from vault_engine.planner.view import View
from vault_engine.planner.working_state import State


def evaluate_afresh(
    transaction: Transaction, real: View, period: Period, workers: int | None, supposing: Supposing
) -> Outlook:
    """From the start of the period, with today's jobs, usual durations and usual arrival times."""
    catalog, settings = real.catalog, real.catalog.project.settings
    heads = {key: Head(h.batch, durations=h.durations) for key, h in real.state.heads.items()}
    state = State(_NoPast(), [], heads, {}, dict(real.state.counters))
    view = View(catalog, state, real.landing, min(period.start, period.due - 1) + 0.5)
    for batch in filter(view.on_request, catalog.batches.values()):
        open_periods(view, batch, [NO_CALENDAR])
    now, progress = view.now, DateProgress(transaction, view)
    sets = {name: job_set(catalog, name, each) for name, each in sorted(settings.kpis.items())}
    cases = [
        KpiCase(settings.kpis[name], jobs, occasion, members, now, lambda since, until: (0, ""))
        for name, jobs in sets.items()
        for occasion in progress.coming(jobs.batch)
        if occasion.business_date == period.key
        for members in [progress.members(jobs.jobs, jobs, occasion)]
    ]
    future = play(Planner(view), UsualArrivals(transaction), workers or settings.workers, supposing)
    kpis = [case.verdict(future) for case in cases]
    slas = [
        verdict
        for name, sla in sorted(settings.slas.items())
        for verdict in sla_verdicts(name, [v for v in kpis if v.name in sla.kpis], one_batch=True)
    ]
    return Outlook(now, 0, job_forecasts(view, future), kpis, slas, [])


class _NoPast:
    """The archive of a ledger in which nothing has happened."""

    def runs(self, batch: str, since: float, before: float) -> list[BatchRun]:
        return []

    def end_of_older(self, batch: str, count: int) -> None:
        return None

    def run(self, run_id: int) -> BatchRun:
        raise KeyError(run_id)

    def cells(self, run_id: int) -> dict[str, Cell]:
        return {}

    def attempt(self, attempt_id: int) -> Attempt:
        raise KeyError(attempt_id)

    def committed(self, job: str, execution: str) -> set[str]:
        return set()

    def watch(self, job: str, context: str, business_date: str) -> None:
        return None

    def signal(self, kind: str, name: str, business_date: str | None) -> int:
        return 0

    def tables_with_trails(self) -> set[str]:
        return set()

    def trail(self, table: str) -> list[Checkpoint]:
        return []

    def spare_checkpoints(self) -> list[Checkpoint]:
        return []

    def journal(self) -> dict[tuple[str, str], Any]:
        return {}

    def ran_as(self, attempts: Collection[int]) -> dict[int, tuple[str, list[int] | None]]:
        return {}
