"""The state, indexed by the catalog: who owes which date, and how each stage stands."""

from bisect import bisect_left, bisect_right, insort
from calendar import monthrange
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import date
from operator import attrgetter
from typing import NamedTuple

from vault_engine.catalog.calendars import month_end_names
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.fields import WEEKDAYS
from vault_engine.catalog.model import Job
from vault_engine.planner.state import (
    FOREVER,
    BatchRun,
    BatchStatus,
    Cell,
    Control,
    Head,
    Redo,
    Status,
)
from vault_engine.planner.working_state import Foremost, State

Lane = tuple[str, str]
"""A job's name and a context. A lane runs its dates one at a time, oldest first."""

UNTOUCHED = Cell()
ABSENT = Cell(Status.SKIPPED, note="the job was added after this date closed")
OPEN_STATUSES = (BatchStatus.OPEN, BatchStatus.RUNNING, BatchStatus.FAILED)


class Covered(NamedTuple):
    """What a job's work under another calendar, or in other contexts, accounts for."""

    batch: str
    until: float
    """It skips the periods that end by then."""
    since: float = 0
    through: float = 0
    """The span for which it has written rows."""


class StageTally:
    def __init__(self) -> None:
        self.owed: dict[str, None] = {}
        """In the catalog's order, until a job is reopened."""
        self.failed: set[str] = set()
        self.stale: set[str] = set()
        self.counts: Counter[Status] = Counter()
        self.inexact = 0

    def count(self, job: str, cell: Cell, step: int) -> None:
        self.counts[cell.status] += step
        self.inexact += step * bool(cell.inexact)
        if cell.status is Status.STALE:
            (self.stale.add if step > 0 else self.stale.discard)(job)
        elif cell.failed and cell.owed:
            (self.failed.add if step > 0 else self.failed.discard)(job)

    @property
    def status(self) -> BatchStatus:
        if self.counts[Status.RUNNING]:
            return BatchStatus.RUNNING
        if self.owed:
            return BatchStatus.FAILED if self.failed else BatchStatus.OPEN
        flawed = any(self.counts[s] for s in (Status.FAILED, Status.MISSED, Status.STALE))
        return BatchStatus.WARNING if flawed or self.inexact else BatchStatus.SUCCESS


class Board:
    def __init__(self, catalog: Catalog, state: State) -> None:
        self.catalog = catalog
        self.jobs = catalog.jobs
        self.state = state
        self._loaded = state.loaded_cells
        self.owed: dict[Lane, list[BatchRun]] = defaultdict(list)
        self.running: dict[str, list[BatchRun]] = defaultdict(list)
        self._owed_by_job: dict[str, list[BatchRun]] = defaultdict(list)
        self._covered = state.controls(Control.COVERED)
        self.owed_count = 0
        self.puts = 0
        """Rises with every change to a cell."""
        self.changed_lanes: set[Lane] = set()
        self.nudged_lanes: set[Lane] = set()
        """A source of theirs has changed, while they stand as they did for those behind them."""
        self.changed_runs: dict[int, BatchRun] = {}
        self._earlier_times: dict[int, tuple[float | None, float | None]] = {}
        self.before_put: Callable[[Job, BatchRun], None] | None = None
        self._tallies: dict[int, list[StageTally]] = {}
        self._open_stages: dict[tuple[str, str, int], list[BatchRun]] = defaultdict(list)
        for run in state.known_runs():
            if self.covers(run) and (run.active or run.stale):
                self.tallies(run)

    def covers(self, run: BatchRun) -> bool:
        """False for a run of a batch or context that the project no longer has."""
        batch = self.catalog.batches.get(run.batch)
        if batch is None or run.context not in batch.contexts:
            return False
        return (run.business_date is None) == (batch.calendar is None) and (
            run.business_date is not None or (run.at > 0) == bool(batch.event)
        )

    def cell(self, job: str, run: BatchRun) -> Cell:
        cells = self._loaded.get(run.id) or self.state.cells(run)
        return cells.get(job) or (ABSENT if run.closed_once else UNTOUCHED)

    def head(self, job: Job, context: str) -> Head:
        head = self.state.heads.get((job.name, context))
        return head if head and head.batch == job.batch else Head(job.batch)

    def foremost(self, job: Job) -> Foremost:
        """Where the job stands over all its contexts."""
        if job.name not in self.state.foremost:
            heads = [self.head(job, each) for each in self.catalog.batches[job.batch].contexts]
            latest = max(heads, key=attrgetter("attempt"))
            self.state.foremost[job.name] = Foremost(latest, max(h.furthest for h in heads))
        return self.state.foremost[job.name]

    def furthest(self, job: Job, contexts: Collection[str]) -> float:
        """The latest business date that the job has reached in any of the contexts."""
        if len(contexts) == len(self.catalog.batches[job.batch].contexts) > 1:
            return self.foremost(job).furthest
        return max((self.head(job, context).furthest for context in contexts), default=-FOREVER)

    def put(self, job: Job, run: BatchRun, cell: Cell) -> None:
        name, tally = job.name, self.tallies(run)[job.stage]
        if self.before_put:
            self.before_put(job, run)
        self.puts += 1
        old = self.cell(name, run)
        self.state.put_cell(name, run, cell)
        tally.count(name, old, -1)
        tally.count(name, cell, +1)
        if cell.owed and not old.owed:
            self._owe(job, run, tally)
        elif old.owed and not cell.owed:
            del tally.owed[name]
            self.owed_count -= 1
            _remove(self.owed[name, run.context], run)
            _remove(self._owed_by_job[name], run)
            if not tally.owed:
                _remove(self._open_stages[run.batch, run.context, job.stage], run)
        if old.status is Status.RUNNING:
            self.running[name].remove(run)
            if not self.running[name]:
                del self.running[name]
        if cell.status is Status.RUNNING:
            self.running[name].append(run)
        self.changed_lanes.add((name, run.context))
        self.changed_runs[run.id] = run

    def forget_what_built(self, job: Job, run: BatchRun) -> None:
        """For a cell that is owed anyway. Nobody who waits for it needs to hear of this."""
        if self.before_put:
            self.before_put(job, run)
        self.state.put_cell(job.name, run, self.cell(job.name, run)._replace(built_from=""))

    def tallies(self, run: BatchRun) -> list[StageTally]:
        """One for each stage. The first call takes the run onto the board."""
        if run.id in self._tallies:
            return self._tallies[run.id]
        tallies = [StageTally() for _ in self.catalog.batches[run.batch].stages]
        self._tallies[run.id] = tallies
        self.changed_runs[run.id] = run
        cells, default = self.state.cells(run), ABSENT if run.closed_once else UNTOUCHED
        for job in self.catalog.jobs_by_batch[run.batch]:
            cell, tally = cells.get(job.name, default), tallies[job.stage]
            tally.count(job.name, cell, +1)
            if cell.owed:
                self._owe(job, run, tally)
                self.changed_lanes.add((job.name, run.context))
            if cell.status is Status.RUNNING:
                self.running[job.name].append(run)
        return tallies

    def _owe(self, job: Job, run: BatchRun, tally: StageTally) -> None:
        if not tally.owed:
            insort(self._open_stages[run.batch, run.context, job.stage], run, key=_date)
        tally.owed[job.name] = None
        self.owed_count += 1
        insort(self.owed[job.name, run.context], run, key=_date)
        insort(self._owed_by_job[job.name], run, key=_date)

    def oldest_open(self, batch: str, context: str, stage: int) -> BatchRun | None:
        return next(iter(self._open_stages[batch, context, stage]), None)

    def runs(self) -> list[BatchRun]:
        """The open runs, and any others that have been looked into; oldest first."""
        return sorted(map(self.state.run, self._tallies), key=lambda run: (run.end, run.id))

    def is_open(self, run: BatchRun) -> bool:
        return run.id in self._tallies and any(tally.owed for tally in self._tallies[run.id])

    def runs_after(self, batch: str, instant: float) -> Iterator[BatchRun]:
        """Lazily, as most callers stop after a few."""
        size, seen = 8, 0
        while True:
            runs = self.state.runs_after(batch, instant, size)
            yield from filter(self.covers, runs[seen:])
            if len(runs) < size:
                return
            size, seen = size * 8, size

    def siblings(self, run: BatchRun) -> Iterator[BatchRun]:
        """The run's date in every context, its own included."""
        for other in self.runs_after(run.batch, run.start):
            if other.at > run.at:
                return
            yield other

    def first_owed(self, job: Job, context: str) -> BatchRun | None:
        """The oldest date for which the job is still to run, not merely to be skipped."""
        for run in self.owed.get((job.name, context), ()):
            if self.why_inactive(job, run) is None:
                return run
        return None

    def owed_anywhere(self, job: Job, instant: float) -> list[BatchRun]:
        """The first and the last that it is still to run, in any context, before the instant.

        The first is the likeliest to be stuck. Waiting on the last spares a look after each one.
        """
        runs = self._owed_by_job.get(job.name, [])
        before = range(bisect_right(runs, instant, key=attrgetter("end")))
        ends = (
            next((runs[n] for n in order if self.why_inactive(job, runs[n]) is None), None)
            for order in (before, reversed(before))
        )
        return list(dict.fromkeys(filter(None, ends)))

    def covered(self, job: Job, run: BatchRun) -> Covered | None:
        found = self._covered.get(job.name, {}).get(run.context) if run.business_date else None
        return Covered(*found) if found else None

    def why_inactive(self, job: Job, run: BatchRun) -> str | None:
        settings = job.settings
        if self._covered and (covered := self.covered(job, run)) and run.end <= covered.until:
            cell = self.cell(job.name, run)
            if not (cell.in_tables or cell.redo or cell.started_at):
                return f"its earlier work in the batch `{covered.batch}` covers this date"
        if settings.active and not settings.days and settings.run_plan == "normal":
            return None
        cell = self.cell(job.name, run)
        if cell.status is Status.RUNNING:
            return None
        if reason := why_off(job, run):
            return reason
        if settings.run_plan != "normal" and cell.redo not in (Redo.RERUN, Redo.REBUILD):
            return "it is out of sequence, and runs only when asked for"
        return None

    def record_statuses(self, now: float) -> None:
        changed, self.changed_runs = self.changed_runs, {}
        for run in changed.values():
            self._record_status(run, now)
            if run.id in self._earlier_times:
                run.started_at, run.ended_at = self._earlier_times.pop(run.id)
                self.state.touch(run)

    def put_times_back(self, run: BatchRun, started: float | None, ended: float | None) -> None:
        """They are set after its status is next recorded, as closing it would say it ended now."""
        self._earlier_times[run.id] = started, ended
        self.changed_runs[run.id] = run

    def _record_status(self, run: BatchRun, now: float) -> None:
        batch, tallies = self.catalog.batches[run.batch], self.tallies(run)
        stages = {}
        for stage, tally in zip(batch.stages, tallies, strict=True):
            stopped = run.stopped.get(stage.name)
            holds = stopped == BatchStatus.ABORTED or (stopped and tally.owed)
            stages[stage.name] = stopped if stopped and holds else tally.status.value
        status = BatchStatus(min(stages.values(), key=_PRECEDENCE.index))
        still_open = self.is_open(run)
        if status is BatchStatus.ABORTED and still_open:
            status = BatchStatus.OPEN
        if batch.event and status is BatchStatus.WARNING and tallies[0].counts[Status.FAILED]:
            status = BatchStatus.FAILED
        stale = sum(tally.counts[Status.STALE] for tally in tallies)
        active = still_open or not (batch.calendar or batch.event)
        if (status, stages, stale, active) == (run.status, run.stages, run.stale, run.active):
            return
        if status in (BatchStatus.OPEN, BatchStatus.RUNNING):
            run.ended_at = None
        elif run.status in OPEN_STATUSES and status is not run.status:
            run.ended_at = now
        run.status, run.stages, run.stale, run.active = status, stages, stale, active
        run.closed_once |= not active
        self.state.touch(run)


_PRECEDENCE = ("RUNNING", "FAILED", "ABORTED", "OPEN", "WARNING", "SUCCESS")


def why_off(job: Job, run: BatchRun) -> str | None:
    """Why the job may not run for the date even when it is asked for."""
    if not job.settings.active:
        return "it is switched off"
    if not job.settings.days:
        return None
    day = date.fromisoformat(run.business_date[:10]) if run.business_date else _utc_day(run.due)
    names = {WEEKDAYS[day.weekday()][:3], str(day.day)}
    if job.calendar and run.business_date:
        names |= job.calendar.days_of_month(day)
    elif day.day == monthrange(day.year, day.month)[1]:
        names |= month_end_names(day)
    return f"{day} is not among its `days`" if names.isdisjoint(job.settings.days) else None


def _utc_day(instant: float) -> date:
    return date.fromordinal(date(1970, 1, 1).toordinal() + int(instant // 86400))


_date = attrgetter("at", "id")


def _remove(runs: list[BatchRun], run: BatchRun) -> None:
    del runs[bisect_left(runs, _date(run), key=_date)]
