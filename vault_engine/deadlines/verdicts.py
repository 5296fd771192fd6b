"""Judges KPIs, SLAs and business areas by the clock, what has run, and the forecast."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from vault_engine.catalog.deadline_settings import KpiSettings, deadline_after
from vault_engine.catalog.job_sets import JobSet
from vault_engine.catalog.jobs import digest
from vault_engine.common.clock import format_duration
from vault_engine.deadlines.hindsight import Delay
from vault_engine.deadlines.model import KPI, SLA, AreaState, Health, Verdict, local_time
from vault_engine.deadlines.progress import Member, Occasion
from vault_engine.deadlines.prospects import Prospect, longest_step, prospect_of
from vault_engine.deadlines.simulation import Future
from vault_engine.planner.state import Status
from vault_engine.planner.waits import Cause

_NO_TIMES = (None, None, None)


def rule_of(settings: KpiSettings, jobs: JobSet) -> str:
    bounds = settings.model_dump(exclude={"description", "jobs"}, exclude_defaults=True)
    return digest(bounds, sorted(job.name for job in jobs.jobs), jobs.batch.name, jobs.zone.key)


@dataclass
class KpiCase:
    """One KPI on one date."""

    settings: KpiSettings
    jobs: JobSet
    occasion: Occasion
    members: list[Member]
    now: float
    hindsight: Callable[[float, float], Delay]
    """The longest delay between two instants. It is costly, so only trouble asks for it."""
    held_by: str = ""
    """What was seen to hold it once it was missed."""

    @cached_property
    def left(self) -> list[Member]:
        return [member for member in self.members if member.to_do]

    @cached_property
    def started_at(self) -> float | None:
        return min(filter(None, (m.record.started_at for m in self.members)), default=None)

    @cached_property
    def finished_at(self) -> float | None:
        ends = () if self.left else (m.record.succeeded_at for m in self.members)
        return max(filter(None, ends), default=None)

    @cached_property
    def start_by(self) -> float | None:
        return self._instant(self.settings.start_by)

    @cached_property
    def finish_by(self) -> float | None:
        return self._instant(self.settings.finish_by)

    @cached_property
    def breach(self) -> str | None:
        """The bound that is broken already, as a sentence."""
        start, end, settings = self.started_at, self.finished_at, self.settings
        if not self.left and end is None:
            return None
        if self.start_by is not None and (start or self.now) > self.start_by:
            late = f"It started at {self._time(start)}, after" if start else "It had not started by"
            return f"{late} {self._time(self.start_by)}."
        if self.finish_by is not None and (end or self.now) > self.finish_by:
            late = f"It finished at {self._time(end)}, after" if end else "It had not finished by"
            return f"{late} {self._time(self.finish_by)}."
        took = None if start is None else (end or self.now) - start
        longest, shortest = settings.max_duration, settings.min_duration
        if took is not None and longest is not None and took > longest:
            late = f"It took {format_duration(took)}, over" if end else "It has gone on for over"
            return f"{late} the {format_duration(longest)} allowed."
        if end and took is not None and shortest is not None and took < shortest:
            return (
                f"It took {format_duration(took)}, under the {format_duration(shortest)} expected."
            )
        return None

    def verdict(self, future: Future) -> Verdict:
        occasion, ahead = self.occasion, prospect_of(self.left, future, self.occasion.due)
        status, reason = self._under_way(ahead) if self.left else self._ended()
        eta, earliest, latest = ahead.end or _NO_TIMES
        return Verdict(
            KPI,
            self.jobs.name,
            occasion.key,
            occasion.business_date,
            occasion.due,
            status,
            f"{reason} {self._why(status, ahead)}".strip(),
            fix=ahead.hold.fix if ahead.hold else "",
            cause=self._held_by(status, ahead),
            deadline=self._end_limit(self.started_at) or self.start_by,
            started_at=self.started_at,
            finished_at=self.finished_at,
            eta=eta,
            earliest=earliest,
            latest=latest,
            settled=self._is_settled(status),
            rule=rule_of(self.settings, self.jobs),
        )

    def _held_by(self, status: Health, ahead: Prospect) -> str:
        """A miss keeps its first cause; a failure long after the deadline did not cause it."""
        if status not in (Health.AT_RISK, Health.MISSED):
            return ""
        if self.held_by or ahead.hold is None:
            return self.held_by
        deadline = self._end_limit(self.started_at) or self.start_by or self.now
        afterwards = ahead.hold.cause is Cause.FAILED and self.now > deadline + 3600
        return "" if afterwards else ahead.hold.reason

    def _is_settled(self, status: Health) -> bool:
        if self.left:
            return status is Health.MISSED and self._given_up
        # A job that is switched off may yet be switched on.
        return all(m.record.succeeded_at or (m.run and m.run.closed_once) for m in self.members)

    @property
    def _given_up(self) -> bool:
        return all(m.run and m.run.closed_once and not m.cell.owed for m in self.left)

    def _why(self, status: Health, ahead: Prospect) -> str:
        if ahead.hold and status is not Health.MET:
            return ahead.hold.reason
        if status in (Health.MET, Health.PENDING):
            return ""
        if self.held_by:
            return f"What held it: {self.held_by}"
        start, until, due = self.started_at, self.finished_at or self.now, self.occasion.due
        if start and self.start_by and start > self.start_by:
            return self.hindsight(due, start)[1]
        coming = [longest_step(ahead.last, self.now, self.jobs.zone)] if ahead.last else []
        end = ahead.end.usual if ahead.end else until
        if (self.finish_by and end > self.finish_by) or (self.start_by and not start):
            return max([self.hindsight(due, until), *coming])[1]
        longest = self.settings.max_duration
        past = [self.hindsight(start, until)] if start and longest and end - start > longest else []
        return max([*past, *coming], default=(0, ""))[1]

    def _ended(self) -> tuple[Health, str]:
        start, end = self.started_at, self.finished_at
        if self.breach:
            return Health.MISSED, self.breach
        if start is None or end is None:
            return Health.MET, "None of its jobs has to run."
        took = format_duration(max(0.0, end - start))
        return Health.MET, f"It finished at {self._time(end)}, and took {took}."

    def _under_way(self, ahead: Prospect) -> tuple[Health, str]:
        settings = self.settings
        if self.breach:
            return Health.MISSED, self.breach
        if settings.max_duration is None and settings.min_duration is None and not self.finish_by:
            if self.started_at is not None:
                return Health.MET, f"It started at {self._time(self.started_at)}."
        elif self._given_up and self.finish_by is None:
            return Health.MISSED, "It did not finish."
        if risk := next(self._risks(ahead), None):
            return Health.AT_RISK, risk
        if ahead.end is None:
            return Health.PENDING, "It has no estimate yet."
        return Health.PENDING, f"It should finish at about {self._time(ahead.end.usual)}."

    def _risks(self, ahead: Prospect) -> Iterator[str]:
        start = self.started_at or (ahead.first.start if ahead.first else None)
        if self.start_by is not None and self.started_at is None:
            by = self._time(self.start_by)
            if start is not None and start > self.start_by:
                yield f"It should start by {by}, but is expected to at {self._time(start)}."
            elif start is None and self._held_too_long(ahead, self.start_by, self.now):
                yield f"It should start by {by}, and is held up."
        limit = self._end_limit(start)
        if limit is None:
            return
        by = self._time(limit)
        if ahead.end and ahead.end.usual > limit:
            yield f"It should finish by {by}, but is expected to at {self._time(ahead.end.usual)}."
        elif self._held_too_long(ahead, limit, ahead.best_end or self.now):
            yield f"It should finish by {by}, and is held up."

    def _held_too_long(self, ahead: Prospect, limit: float, at_best: float) -> bool:
        """Something with no usual time is a risk once it has used half of the time to spare."""
        if ahead.hold is None:
            return False
        waited = self.now - self.occasion.due
        return ahead.hold.late or (waited >= 0 and waited > limit - at_best)

    def _end_limit(self, start: float | None) -> float | None:
        longest = self.settings.max_duration
        limits = [self.finish_by, None if start is None or longest is None else start + longest]
        return min(filter(None, limits), default=None)

    def _instant(self, spelled: str | None) -> float | None:
        return deadline_after(self.occasion.due, spelled, self.jobs.zone) if spelled else None

    def _time(self, instant: float) -> str:
        return local_time(instant, self.jobs.zone)


def sla_verdicts(name: str, kpis: Sequence[Verdict], *, one_batch: bool) -> Iterator[Verdict]:
    """KPIs of different batches are put together by day."""
    groups: dict[str, list[Verdict]] = defaultdict(list)
    for kpi in kpis:
        groups[kpi.occasion if one_batch else _day(kpi)].append(kpi)
    for key, group in groups.items():
        worst = min(group, key=lambda kpi: (list(Health).index(kpi.status), -(kpi.eta or 0)))
        ends = [kpi.finished_at for kpi in group]
        timed = [kpi for kpi in group if kpi.finished_at is None and not kpi.settled]
        last = max(timed, key=lambda kpi: kpi.eta or float("inf"), default=worst)
        all_met = worst.status is Health.MET
        yield worst._replace(
            kind=SLA,
            name=name,
            occasion=key,
            business_date=worst.business_date if one_batch else key,
            due=max(kpi.due for kpi in group),
            reason="All its KPIs are met." if all_met else f"{worst.name}: {worst.reason}",
            started_at=min(filter(None, (kpi.started_at for kpi in group)), default=None),
            finished_at=max(filter(None, ends)) if all(ends) else None,
            eta=last.eta,
            earliest=last.earliest,
            latest=last.latest,
            settled=all(kpi.settled for kpi in group),
            rule="",
            position=0,
        )


def kpis_of(sla: Verdict, names: Collection[str], kpis: Iterable[Verdict]) -> list[Verdict]:
    """Those of the named KPIs' verdicts from which the SLA's was put together."""
    return [v for v in kpis if v.name in names and sla.occasion in (v.occasion, _day(v))]


def _day(kpi: Verdict) -> str:
    return (kpi.business_date or datetime.fromtimestamp(kpi.due, UTC).isoformat())[:10]


def area_state(
    jobs: JobSet, occasion: Occasion, members: Sequence[Member], future: Future
) -> AreaState:
    """Unlike a KPI, an area stops being ready while its data is stale or being replaced."""
    left = [m for m in members if not m.excused and not _holds_good_data(m)]
    state = AreaState(jobs.name, occasion.business_date, occasion.due, ready=not left)
    if not left:
        ends = (m.cell.ended_at for m in members if not m.excused)
        return state._replace(ready_at=max(filter(None, ends), default=None))
    ahead = prospect_of(left, future, occasion.due)
    if ahead.hold:
        return state._replace(reason=ahead.hold.reason, fix=ahead.hold.fix)
    eta, earliest, latest = ahead.end or _NO_TIMES
    return state._replace(eta=eta, earliest=earliest, latest=latest)


def _holds_good_data(member: Member) -> bool:
    dated = member.place[1] is not None
    return member.cell.status is Status.SUCCESS and (dated or bool(member.record.succeeded_at))
