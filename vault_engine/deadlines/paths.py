"""Each deadline's critical path: back from its last job, through whatever each waited for last."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.deadline_settings import KpiSettings, deadline_after
from vault_engine.catalog.job_sets import JobSet, job_set
from vault_engine.catalog.model import Batch, Job
from vault_engine.common.clock import iso
from vault_engine.deadlines.model import JobForecast, Outlook, Place, Verdict
from vault_engine.ledger import arrival_store
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.lookups import batch_runs
from vault_engine.ledger.lookups.attempts import FirstTimes, first_times
from vault_engine.planner.priorities import stages_before
from vault_engine.planner.state import FOREVER, context_columns
from vault_engine.planner.view import ENTITY, FLAG

_SLACK = 0.001


class Leg(NamedTuple):
    """One job on a critical path."""

    job: str
    business_date: str | None
    context: str
    state: str
    """`done`, `running`, `forecast`, `held` or `missed`. The last two have no end."""
    start: float | None
    end: float | None
    reason: str = ""
    """What holds it."""
    failed_at: float | None = None
    awaited: str = ""
    """The file, flag or message that came, or will come, after all else that it needs."""
    awaited_at: float | None = None
    waited: float = 0.0
    """From the step before, or else from when the date fell due, to its start."""


class DeadlinePath(NamedTuple):
    verdict: Verdict
    legs: list[Leg]
    deadline: float | None
    """Unlike the verdict's, it is also known for a `max_duration` that has yet to start."""
    margin: float | None
    """Seconds to spare under its tightest bound; negative if it is late."""

    @property
    def never_ends(self) -> bool:
        return bool(self.legs) and self.legs[-1].state == "missed"

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.verdict.name,
            "business_date": self.verdict.business_date,
            "deadline": iso(self.deadline),
            "margin_seconds": self.margin,
            "jobs": [
                leg._asdict()
                | {"context": context_columns(leg.context)}
                | {n: iso(getattr(leg, n)) for n in ("start", "end", "failed_at", "awaited_at")}
                for leg in self.legs
            ],
        }


class _Slot(NamedTuple):
    """One batch run that a deadline's jobs belong to. It may be yet to open."""

    business_date: str | None
    context: str
    times: dict[str, FirstTimes]


class PathFinder:
    """Goes by each job's first success, as verdicts do, and else by the forecast."""

    def __init__(
        self,
        transaction: Transaction,
        catalog: Catalog,
        outlook: Outlook | None,
        *,
        afresh: bool = False,
    ) -> None:
        """`afresh` is for the forecast of a past night, whose record must be ignored."""
        self._transaction, self._catalog, self._afresh = transaction, catalog, afresh
        self._ahead: dict[Place, JobForecast] = {
            (each.job, each.business_date, each.context): each
            for each in (outlook.jobs if outlook else ())
        }
        self._stages_before = stages_before(catalog)
        self._slots: dict[tuple[str, str, str], list[_Slot]] = {}
        self._legs: dict[tuple[str, str, str], list[Leg]] = {}
        self._stage_legs: dict[tuple[object, ...], list[Leg]] = {}

    def path(self, verdict: Verdict) -> DeadlinePath:
        """For a KPI that the project still has."""
        settings = self._catalog.project.settings.kpis[verdict.name]
        jobs = job_set(self._catalog, verdict.name, settings)
        own = [leg for job in jobs.jobs for leg in self._legs_of(job, jobs, verdict)]
        legs: list[Leg] = []
        leg = max(own, key=lambda each: _lateness(each, verdict.cause), default=None)
        while leg:
            before = max(self._before(leg, jobs, verdict), key=_lateness, default=None)
            free_at = verdict.due if before is None else before.end
            what, at = self._last_arrival(leg)
            if at is not None and free_at is not None and at > free_at:
                leg, free_at, before = leg._replace(awaited=what, awaited_at=at), at, None
            elif before is None and not (settings.finish_by or settings.start_by):
                free_at = None  # Only its duration is bounded, so a late beginning costs nothing.
            waited = max(leg.start - free_at, 0) if leg.start and free_at else 0
            legs.append(leg._replace(waited=waited))
            leg = before
        start = verdict.started_at or min(filter(None, (leg.start for leg in own)), default=None)
        return DeadlinePath(verdict, legs[::-1], *_tightest(verdict, settings, jobs, start))

    def _before(self, leg: Leg, jobs: JobSet, verdict: Verdict) -> Iterator[Leg]:
        """What it waits for, less what cannot have held it."""
        catalog, job = self._catalog, self._catalog.jobs[leg.job]
        parents = (catalog.jobs[edge.parent] for edge in catalog.graph.parents[job.name])
        awaited = [(other.batch, self._legs_of(other, jobs, verdict)) for other in parents]
        for batch, stage in self._stages_before[job.batch, job.stage]:
            awaited.append((batch, self._legs_of_stage(batch, stage, jobs, verdict)))
        columns, in_time = context_columns(leg.context), (leg.start or FOREVER) + _SLACK
        for batch, legs in awaited:
            for each in legs:
                if batch == job.batch:
                    fits = each.business_date == leg.business_date and each.context == leg.context
                else:
                    theirs = context_columns(each.context).items()
                    fits = all(columns.get(name, value) == value for name, value in theirs)
                if each.end is not None:
                    fits &= each.end <= in_time
                else:
                    same_cause = each.reason == leg.reason or each.state == leg.state == "missed"
                    fits &= leg.start is None and same_cause
                if fits:
                    yield each

    def _legs_of_stage(self, batch: str, stage: int, jobs: JobSet, verdict: Verdict) -> list[Leg]:
        key = (batch, stage, jobs.batch.name, verdict.occasion, *jobs.context.items())
        if key not in self._stage_legs:
            own = (job for job in self._catalog.jobs_by_batch[batch] if job.stage == stage)
            self._stage_legs[key] = [leg for j in own for leg in self._legs_of(j, jobs, verdict)]
        return self._stage_legs[key]

    def _legs_of(self, job: Job, jobs: JobSet, verdict: Verdict) -> list[Leg]:
        key = (job.name, jobs.batch.name, verdict.occasion)
        if key not in self._legs:
            slots = self._slots_of(self._catalog.batches[job.batch], jobs.batch, verdict)
            self._legs[key] = list(filter(None, (self._leg(job, slot) for slot in slots)))
        if not jobs.context:
            return self._legs[key]
        return [
            leg
            for leg in self._legs[key]
            if all(jobs.context.get(c, v) == v for c, v in context_columns(leg.context).items())
        ]

    def _leg(self, job: Job, slot: _Slot) -> Leg | None:
        """None if it has nothing to do, or nothing is known of it."""
        place = (job.name, slot.business_date, slot.context)
        start, end, failed = slot.times.get(job.name, FirstTimes())
        if end is not None:
            return Leg(*place, "done", start, end, failed_at=failed)
        if (ahead := self._ahead.get(place)) is None:
            return Leg(*place, "held", start, None, failed_at=failed) if failed else None
        if ahead.end is None:
            state = "missed" if ahead.missed else "held"
            return Leg(*place, state, start, None, ahead.reason, failed)
        state = "running" if ahead.running else "forecast"
        return Leg(*place, state, start or ahead.start, ahead.end, failed_at=failed)

    def _slots_of(self, batch: Batch, judged_by: Batch, verdict: Verdict) -> list[_Slot]:
        key = (batch.name, judged_by.name, verdict.occasion)
        if key not in self._slots:
            dates: list[tuple[str | None, float]]
            if batch is judged_by or not (batch.calendar and judged_by.calendar):
                dates = [(verdict.business_date if batch.calendar else None, verdict.due)]
            else:
                own = judged_by.calendar.period(verdict.business_date or "")
                dates = [(p.key, p.due) for p in batch.calendar.overlapping(own.start, own.end)]
            self._slots[key] = [slot for each in dates for slot in self._on_date(batch, *each)]
        return self._slots[key]

    def _on_date(self, batch: Batch, date: str | None, due: float) -> Iterator[_Slot]:
        saved = () if self._afresh else batch_runs.on_date(self._transaction, batch.name, date)
        ids = {run.context: run.id for run in saved}
        for context in batch.contexts:
            run_id = ids.get(context)
            times = first_times(self._transaction, run_id, 0 if date else due) if run_id else {}
            yield _Slot(date, context, times)

    def _last_arrival(self, leg: Leg) -> tuple[str, float | None]:
        job, date = self._catalog.jobs[leg.job], leg.business_date
        ahead = self._ahead.get(leg[:3]) if leg.state != "done" else None
        if ahead and ahead.awaited_at is not None:
            return ahead.awaited, ahead.awaited_at
        calendar = self._catalog.batches[job.batch].calendar
        if self._afresh or not (date and calendar):
            return "", None
        names = {(FLAG, name): f"The flag {name}" for name in job.settings.flags}
        announced = job.sources.keys() & self._catalog.entities.keys()
        names |= {(ENTITY, name): f"The message for {name}" for name in announced}
        signals = arrival_store.signal_times(self._transaction, [date]) if names else {}
        came = [(names[key[:2]], at) for key, at in signals.items() if key[:2] in names]
        if job.load:
            due = calendar.period(date).due
            at = arrival_store.file_times(self._transaction, [due]).get(
                (job.name, leg.context, due)
            )
            came += [(f"The file for {job.name}", at)] if at else []
        in_time = (each for each in came if each[1] <= (leg.start or FOREVER) + _SLACK)
        return max(in_time, key=lambda each: each[1], default=("", None))


def _lateness(leg: Leg, cause: str = "") -> tuple[bool, float, bool, bool]:
    """Of those with no end, one that is lost comes first, then the one held by `cause`."""
    end = FOREVER if leg.end is None else leg.end
    return leg.state == "missed", end, bool(cause) and leg.reason == cause, bool(leg.failed_at)


def _tightest(
    verdict: Verdict, settings: KpiSettings, jobs: JobSet, start: float | None
) -> tuple[float | None, float | None]:
    """The deadline and the margin. A start that is in time says nothing of the end."""
    end = verdict.finished_at or verdict.eta
    limits = (
        [deadline_after(verdict.due, settings.finish_by, jobs.zone)] if settings.finish_by else []
    )
    if start is not None and settings.max_duration is not None:
        limits.append(start + settings.max_duration)
    found = (min(limits), None if end is None else min(limits) - end) if limits else (None, None)
    if settings.start_by:
        by = deadline_after(verdict.due, settings.start_by, jobs.zone)
        spare = None if start is None else by - start
        if not limits or (spare is not None and spare < min(found[1] or 0, 0)):
            return by, spare
    return found
