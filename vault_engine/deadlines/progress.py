"""The dates for which a named set of jobs is due, and how far it has got with each."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vault_engine.catalog.calendars import Period
from vault_engine.catalog.job_sets import JobSet
from vault_engine.catalog.model import Batch, Job
from vault_engine.common.clock import iso
from vault_engine.deadlines.model import Place
from vault_engine.deadlines.simulation import next_period
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.lookups.attempts import FirstTimes, first_times
from vault_engine.planner.board import UNTOUCHED, why_off
from vault_engine.planner.state import BatchRun, Cell, Status
from vault_engine.planner.view import View


class Occasion(NamedTuple):
    """One time that a set of jobs falls due: a business date, a request or a schedule's tick."""

    key: str
    business_date: str | None
    due: float
    period: Period | None = None


class Member(NamedTuple):
    """One job of a set, on one of its own dates and contexts."""

    job: Job
    place: Place
    run: BatchRun | None
    cell: Cell
    record: FirstTimes
    """First times, because a rerun does not take back a deadline that was met."""
    excused: bool
    """It has nothing to do for this date."""
    feeders: "tuple[Member, ...]" = ()
    """For a job without a calendar: the dated work that it follows, as far as it is not done."""

    @property
    def to_do(self) -> bool:
        return self.record.succeeded_at is None and not self.excused


class DateProgress:
    """Lists the occasions of a set of jobs, and how each job stands on them.

    It reads the view as it is, so ask it before a simulation changes that.
    """

    def __init__(self, transaction: Transaction, view: View) -> None:
        self._transaction = transaction
        self._view = view
        self._periods: dict[str, list[Period]] = {}
        self._records: dict[tuple[int, float], dict[str, FirstTimes]] = {}

    def past(self, batch: Batch) -> Iterator[Occasion]:
        """What has fallen due, latest first, whether or not it was ever opened."""
        view, calendar = self._view, batch.calendar
        if calendar is None:
            yield self._request(batch)
            return
        known = self._periods.setdefault(batch.name, [])
        yield from map(_occasion, list(known))
        while period := calendar.latest_due(known[-1].due - 0.5 if known else view.now):
            known.append(period)
            yield _occasion(period)

    def coming(self, batch: Batch) -> list[Occasion]:
        """The next date, and any later one that was opened ahead of time."""
        first = next_period(batch, self._view.now)
        if first is None or batch.calendar is None:
            return []
        opened = {run.business_date for run in self._view.board.runs_after(batch.name, first.end)}
        later = (batch.calendar.period(key) for key in opened if key)
        return sorted(map(_occasion, (first, *later)), key=lambda occasion: occasion.due)

    def members(self, jobs: Iterable[Job], of: JobSet, occasion: Occasion) -> list[Member]:
        slots: dict[str, list[tuple[str | None, str, BatchRun | None]]] = {}
        found = []
        for job in jobs:
            if job.batch not in slots:
                slots[job.batch] = self._runs(self._view.catalog.batches[job.batch], of, occasion)
            for date, context, run in slots[job.batch]:
                found.append(self._member(job, (job.name, date, context), run, of, occasion))
        return found

    def _request(self, batch: Batch) -> Occasion:
        if batch.schedule:
            tick = batch.schedule.before(self._view.now + 0.001)
            return Occasion(iso(tick) or "", None, tick)
        run = max(self._view.board.runs_after(batch.name, 0), key=lambda run: run.due)
        return Occasion(f"request {run.batch_id}", None, run.due)

    def _runs(
        self, batch: Batch, of: JobSet, occasion: Occasion
    ) -> list[tuple[str | None, str, BatchRun | None]]:
        periods: list[Period | None] = [None]
        if batch.calendar and (own := occasion.period):
            periods = (
                [own] if batch is of.batch else [*batch.calendar.overlapping(own.start, own.end)]
            )
        contexts = [
            key
            for key, values in batch.contexts.items()
            if all(values.get(column, value) == value for column, value in of.context.items())
        ]
        found = []
        for period in periods:
            date, since = (period.key, period.end - 0.5) if period else (None, 0)
            runs = self._view.state.runs_after(batch.name, since, 4 * len(batch.contexts))
            known = {run.context: run for run in runs if run.business_date == date}
            found += [(date, context, known.get(context)) for context in contexts]
        return found

    def _member(
        self, job: Job, place: Place, run: BatchRun | None, of: JobSet, occasion: Occasion
    ) -> Member:
        board = self._view.board
        if run is None:
            # A stand-in, as `days` goes by the date alone.
            day = BatchRun(0, job.batch, place[1], place[2], 0, 0, 0, occasion.due, 0, 0)
            idle = bool(why_off(job, day)) or job.settings.run_plan != "normal"
            return Member(job, place, None, UNTOUCHED, FirstTimes(), idle)
        cell = board.cell(job.name, run)
        idle = cell.status is Status.SKIPPED or bool(cell.owed and board.why_inactive(job, run))
        member = Member(job, place, run, cell, FirstTimes(), idle)
        if run.business_date is None:
            return self._undated(member, run, of, occasion)
        record = self._records_of(run, 0).get(job.name, FirstTimes())
        # The planner has found a load's file unchanged, and no run has recorded that yet.
        unchanged = cell.status is Status.SUCCESS and record.succeeded_at is None
        return member._replace(record=record, excused=idle or unchanged)

    def _undated(self, member: Member, run: BatchRun, of: JobSet, occasion: Occasion) -> Member:
        """Only a run counts that began after the date fell due, and after its dated sources."""
        catalog, job = self._view.catalog, member.job
        above = catalog.relatives([job.name], upstream=True) if occasion.period else ()
        dated = (catalog.jobs[n] for n in above if catalog.batches[catalog.jobs[n].batch].calendar)
        feeders = self.members(dated, of, occasion)
        if unfinished := tuple(feeder for feeder in feeders if feeder.to_do):
            return member._replace(feeders=unfinished)
        since = max([occasion.due, *(feeder.record.succeeded_at or 0 for feeder in feeders)])
        record = self._records_of(run, since).get(job.name, FirstTimes())
        unchanged = member.cell.ran and record.succeeded_at is None
        excused = member.excused or (unchanged and not self._view.shapes.is_root(job))
        return member._replace(record=record, excused=excused)

    def _records_of(self, run: BatchRun, since: float) -> dict[str, FirstTimes]:
        if (run.id, since) not in self._records:
            self._records[run.id, since] = first_times(self._transaction, run.id, since)
        return self._records[run.id, since]


def _occasion(period: Period) -> Occasion:
    return Occasion(period.key, period.key, period.due, period)
