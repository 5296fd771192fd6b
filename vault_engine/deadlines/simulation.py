"""Plays the planner forward in imagined time, on a state that is never saved."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice, takewhile

from vault_engine.catalog.calendars import Period
from vault_engine.catalog.model import Batch, Job
from vault_engine.deadlines.arrivals import DAY, FILE, ImaginedLanding, Span, UsualArrivals
from vault_engine.deadlines.model import Place
from vault_engine.deadlines.suppositions import RESUMES, Supposing
from vault_engine.planner import outcomes
from vault_engine.planner.explanations import explain, root_of
from vault_engine.planner.opening import open_periods
from vault_engine.planner.planner import Planner
from vault_engine.planner.priorities import past_durations, usual_duration
from vault_engine.planner.requests import start_request
from vault_engine.planner.state import BatchRun, Status
from vault_engine.planner.view import ENTITY, FLAG
from vault_engine.planner.waits import Cause, Settlement
from vault_engine.planner.work import Result, Work

MOST_JOBS = 20_000
MOST_DATES_AHEAD = 100
GUESSED_SPREAD = 0.25
"""The range around a duration that has fewer than three samples."""
LEAST_PATIENCE = 900.0
"""How much later than its usual range an arrival is still expected at any moment."""

AWAITED = (Cause.FILE, Cause.FLAG, Cause.ENTITY, Cause.GATE, Cause.NOT_OPEN, Cause.NOT_REQUESTED)


@dataclass(eq=False, slots=True)
class ForecastStep:
    """A job's run or an arrival, with the step that let it start."""

    label: str
    start: float
    end: Span
    after: "ForecastStep | None" = None
    arrival: bool = False
    running: bool = False
    usual: float = 0.0
    """How long the job takes, or is kept waiting by the arrival."""


@dataclass(slots=True)
class Hold:
    """Why a job has no time."""

    reason: str
    fix: str = ""
    cause: Cause | None = None
    late: bool = False
    """It is broken or overdue, and not merely waiting for something with no usual time."""
    best_end: float | None = None
    """When it would end if all that is awaited came now."""
    missed: bool = False


@dataclass
class Future:
    steps: dict[Place, list[ForecastStep]] = field(default_factory=lambda: defaultdict(list))
    """In order. A job runs twice if its data comes late, or it has no calendar."""
    holds: dict[Place, Hold] = field(default_factory=dict)
    arrivals: dict[Place, tuple[float, str]] = field(default_factory=dict)
    """When the last thing that a job awaits from outside is expected, and what that is."""


def play(
    planner: Planner, arrivals: UsualArrivals, workers: int, supposing: Supposing | None = None
) -> Future:
    """Every job is taken to succeed. The planner's state is of no further use afterwards."""
    return _Simulation(planner, arrivals, workers, supposing or Supposing()).play()


def next_period(batch: Batch, now: float) -> Period | None:
    return next(_periods_to_come(batch, now), None)


def _periods_to_come(batch: Batch, now: float) -> Iterator[Period]:
    if batch.calendar:
        latest = batch.calendar.latest_due(now)
        yield from batch.calendar.periods(latest.at + 0.5 if latest else float("-inf"))


class _Simulation:
    def __init__(
        self, planner: Planner, arrivals: UsualArrivals, workers: int, supposing: Supposing
    ) -> None:
        self.planner, self.view, self.board = planner, planner.view, planner.board
        self.view.is_rehearsal = True
        self.arrivals, self.supposing = arrivals, supposing
        self.free = workers
        self.began = self.view.now
        self.view.landing = self.landing = ImaginedLanding(self.view.landing)
        self.landing.withholds = supposing.afresh
        self.durations = {name: self._duration(job) for name, job in self.view.jobs.items()}
        self.future = Future()
        self.budget = MOST_JOBS
        self.agenda: list[tuple[float, int, ForecastStep | None, Callable[[], None]]] = []
        self.order = count()
        self.trigger: ForecastStep | None = None
        self.unexpected: list[Callable[[], None]] = []
        self.overdue: set[tuple[str, int]] = set()
        self.root_causes: dict[tuple[str, int], Hold] = {}
        self.owed: list[tuple[Job, BatchRun]] = []

    def play(self) -> Future:
        for run in self.board.runs():
            self._take_on(run)
        self._plan_openings()
        self._run_agenda()
        self._explain_the_rest()
        self._suppose_all_comes_now()
        return self.future

    def _duration(self, job: Job) -> Span:
        past = past_durations(self.view, job)
        if len(past) >= 3:
            return Span.of(past)
        usual = usual_duration(job, past)
        return Span(usual, usual * (1 - GUESSED_SPREAD), usual * (1 + GUESSED_SPREAD))

    def _at(self, instant: float, step: ForecastStep | None, action: Callable[[], None]) -> None:
        heapq.heappush(self.agenda, (instant, next(self.order), step, action))

    def _run_agenda(self) -> None:
        self._fill_workers()
        while self.agenda and self.budget > 0:
            instant = self.agenda[0][0]
            self.view.now = max(self.view.now, instant)
            while self.agenda and self.agenda[0][0] <= instant:
                _, _, self.trigger, action = heapq.heappop(self.agenda)
                action()
            self._fill_workers()

    def _fill_workers(self) -> None:
        while gates := self.planner.gates():
            for gate in gates:
                self.planner.answer(gate, "tries" not in gate.run.gates.get(gate.stage, {}))
        while self.free > 0 and (work := self.planner.take("forecast")):
            now, length = self.view.now, self.durations[work.job.name]
            length = self.supposing.length(work.job.name, work.batch_run, length) or length
            before = [step.end for step in self._awaited_steps(work)] or [Span(now, now, now)]
            low = max(self.began, *(span.low for span in before)) + length.low
            high = max(now, *(span.high for span in before)) + length.high
            end = Span(now + length.usual, min(low, now + length.usual), high)
            self._occupy(
                work, ForecastStep(work.batch_run.describe(work.job.name), now, end, self.trigger)
            )

    def _awaited_steps(self, work: Work) -> Iterator[ForecastStep]:
        if self.trigger:
            yield self.trigger
        for edge in self.view.catalog.graph.parents[work.job.name]:
            steps = self.future.steps.get(
                (edge.parent, work.batch_run.business_date, work.batch_run.context)
            )
            if steps and steps[-1].end.usual <= self.view.now:
                yield steps[-1]

    def _occupy(self, work: Work, step: ForecastStep) -> None:
        def finish() -> None:
            self.free += 1
            self.planner.finish(work, Result(Status.SUCCESS))

        self.free -= 1
        self.budget -= 1
        usual = self.durations[work.job.name]
        supposed = self.supposing.length(work.job.name, work.batch_run, usual)
        step.usual = (usual if step.running else supposed or usual).usual
        self.future.steps[
            work.job.name, work.batch_run.business_date, work.batch_run.context
        ].append(step)
        self._at(step.end.usual, step, finish)

    def _take_on(self, run: BatchRun) -> None:
        """Put on the agenda what is running for a date, and what it waits for."""
        for name in [name for tally in self.board.tallies(run) for name in tally.owed]:
            job, cell = self.view.jobs[name], self.board.cell(name, run)
            self.owed.append((job, run))
            if cell.status is Status.RUNNING:
                self._carry_on(job, run)
                continue
            if self.supposing.skips(name, run):
                skipped = Settlement(Status.MISSED, "it is supposed to be skipped")
                outcomes.settle(self.view, job, run, skipped, by_hand=True)
                continue
            if cell.status is Status.FAILED and (at := self._supposed_time(RESUMES, name, run)):
                self.board.put(job, run, cell := cell._replace(retry_at=at, failures=0))
            if cell.failed and cell.retry_at is not None:
                at = max(cell.retry_at, self.began)
                label = f"{run.describe(name)} failed, and is to be tried again"
                step = ForecastStep(
                    label, at, Span(at, at, at), arrival=True, usual=at - (cell.started_at or at)
                )
                self._at(at, step, partial(self._wake, job, run))
            if len(self.owed) <= MOST_JOBS:
                self._expect_inputs(job, run)

    def _supposed_time(self, kind: str, name: str, run: BatchRun) -> float | None:
        return self.supposing.time(kind, name, run, self.view.batch(run).zone, self.view.now)

    def _carry_on(self, job: Job, run: BatchRun) -> None:
        view, cell = self.view, self.board.cell(job.name, run)
        length, start = self.durations[job.name], cell.started_at or view.now
        supposed = self.supposing.length(job.name, run, length)
        length = supposed or length
        # The further a job has overrun, the longer it is likely to go on.
        overrun = 0.0 if supposed else max(0.0, view.now - start - length.usual)
        usual = max(start + length.usual, view.now + overrun / 2)
        low, high = max(start + length.low, view.now), max(start + length.high, usual + overrun)
        files, pattern = (
            (view.files(job, run), view.sight(job, run).pattern) if job.load else ({}, "")
        )
        work = Work(
            job=job,
            batch_run=run,
            attempt=cell.attempt,
            execution=cell.execution,
            resumes=True,
            since=cell.since,
            inputs=view.inputs(job, run),
            files=files,
            pattern=pattern,
            redo=cell.redo,
            reason="",
        )
        self._occupy(
            work, ForecastStep(run.describe(job.name), start, Span(usual, low, high), running=True)
        )

    def _expect_inputs(self, job: Job, run: BatchRun) -> None:
        view = self.view
        wanted = [(FLAG, flag) for flag in job.settings.flags]
        wanted += [(ENTITY, name) for name in job.sources if name in view.catalog.entities]
        for kind, name in wanted:
            if not view.state.signal(kind, name, run.business_date):
                label = f"The flag {name}" if kind == FLAG else f"The message for {name}"
                self._expect(kind, name, label, job, run)
        if job.load and (lacking := view.sight(job, run).lacking):
            self._expect(FILE, job.name, f"The file {lacking}", job, run)

    def _expect(self, kind: str, name: str, label: str, job: Job, run: BatchRun) -> None:
        def arrive() -> None:
            state = self.view.state
            if kind == FILE:
                self.landing.delivered.add(self.view.sight(job, run).pattern)
            elif not state.signal(kind, name, run.business_date):
                version = state.next("version")
                state.set_signal(kind, name, run.business_date or "", version, self.view.now)
            self._wake(job, run)

        delay = self.arrivals.delay(kind, name, run) if run.business_date else None
        if supposed := self._supposed_time(kind, name, run):
            delay = Span(*[supposed - run.due] * 3)
        elif delay is None and self.supposing.afresh:
            delay = Span(0, 0, 0)
        if delay is None:
            self.unexpected.append(arrive)
        elif self.began > run.due + delay.high + max(delay.high - delay.low, LEAST_PATIENCE):
            self.overdue.add((job.name, run.id))
            self.unexpected.append(arrive)
        else:
            at = Span(*(max(run.due + seconds, self.view.now) for seconds in delay))
            step = ForecastStep(
                f"{label} has not come", at.usual, at, arrival=True, usual=at.usual - run.due
            )
            self._at(at.usual, step, arrive)
            place, arrivals = (job.name, run.business_date, run.context), self.future.arrivals
            arrivals[place] = max(arrivals.get(place, (0.0, "")), (at.usual, label))

    def _wake(self, job: Job, run: BatchRun) -> None:
        self.board.changed_lanes.add((job.name, run.context))

    def _plan_openings(self) -> None:
        """Each batch's next date, and all that falls due before the last of tonight's."""
        batches, now = self.view.catalog.batches.values(), self.began
        dues = (period.due for batch in batches if (period := next_period(batch, now)))
        horizon = max((due for due in dues if due - now <= DAY + 3600), default=now)
        for batch in batches:
            if batch.calendar and batch.calendar.settings.auto_init:
                periods = _periods_to_come(batch, now)
                more = islice(takewhile(lambda p: p.due <= horizon, periods), MOST_DATES_AHEAD)
                for period in (*islice(periods, 1), *more):
                    self._at(period.due, None, partial(self._open, batch, period))
            elif batch.schedule:
                self._at(batch.schedule.after(now), None, partial(self._request, batch))

    def _open(self, batch: Batch, period: Period) -> None:
        for run in open_periods(self.view, batch, [period]):
            self._take_on(run)
        self.planner.look_outside()

    def _request(self, batch: Batch) -> None:
        for run in list(self.board.runs_after(batch.name, 0)):
            if not self.board.is_open(run):
                jobs = self.view.catalog.jobs_by_batch[batch.name]
                start_request(self.view, run, jobs, afresh=True)
                self._take_on(run)

    def _explain_the_rest(self) -> None:
        roots: dict[tuple[str, str], Hold] = {}
        too_far = Hold(f"More than {MOST_JOBS:,} jobs come first, so it is not forecast.")
        still = [(self.view.jobs[n], r) for (n, _), runs in self.board.owed.items() for r in runs]
        for job, run in dict.fromkeys([*self.owed, *still]):
            place, cell = (job.name, run.business_date, run.context), self.board.cell(job.name, run)
            if place in self.future.steps or self.board.why_inactive(job, run):
                continue
            if cell.status is Status.MISSED:
                reason = f"{run.describe(job.name)} will be missed: {cell.note}."
                self.future.holds[place] = Hold(reason, late=True, missed=True)
            elif cell.owed:
                # A lane's later dates wait for whatever holds its first.
                lane = (job.name, run.context)
                if lane not in roots:
                    roots[lane] = self._root_cause(job, run) or too_far
                hold = roots[lane]
                self.future.holds[place] = Hold(hold.reason, hold.fix, hold.cause, hold.late)

    def _root_cause(self, job: Job, run: BatchRun) -> Hold | None:
        root = root_of(self.planner, job, run)
        if root is None or (root.wait and root.wait.cause is Cause.RUNNING):
            return None
        key = (root.job.name, root.run.id)
        if key not in self.root_causes:
            found, overdue = explain(self.planner, root.job, root.run), key in self.overdue
            reason = found.reason.split("\n")[0].rstrip(".")
            reason += ", which is later than usual." if overdue and found.cause in AWAITED else "."
            late = overdue or found.cause not in AWAITED
            self.root_causes[key] = Hold(reason, found.fix, found.cause, late)
        return self.root_causes[key]

    def _suppose_all_comes_now(self) -> None:
        if not (self.unexpected and self.future.holds and self.budget > 0):
            return
        steps, self.future.steps = self.future.steps, defaultdict(list)
        self.view.now, self.trigger = self.began, None
        for arrive in self.unexpected:
            arrive()
        self._run_agenda()
        for place, hold in self.future.holds.items():
            if supposed := self.future.steps.get(place):
                hold.best_end = supposed[0].end.usual
        self.future.steps = steps
