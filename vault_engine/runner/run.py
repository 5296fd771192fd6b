"""One run: asks the planner, hands work to the crew, and records what comes back."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from vault_engine.common.errors import JobError, Refusal, VaultError
from vault_engine.ledger import checkpoint_store, leases, log_store
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.log_row import LogRow
from vault_engine.ledger.planning import Planning
from vault_engine.planner.beginning import begin
from vault_engine.planner.explanations import unfinished_work
from vault_engine.planner.history import checkpoints
from vault_engine.planner.history.away import tables_away
from vault_engine.planner.outcomes import resume_interrupted
from vault_engine.planner.planner import Planner
from vault_engine.planner.requests import finish_requests
from vault_engine.planner.reruns import Beginning
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import Attempt, Changes, Control, Status
from vault_engine.planner.view import View
from vault_engine.planner.wording.news import word_news
from vault_engine.planner.work import Work
from vault_engine.runner import moving
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.crew import Crew, ErrandEnded, Finished, Prepared
from vault_engine.runner.events import (
    Event,
    JobEnded,
    JobPutBack,
    JobStarted,
    Listener,
    Notice,
    StatementsEnded,
    StreamsFound,
    WorkOwed,
)
from vault_engine.runner.gates import ask_gate
from vault_engine.runner.hooks import Hook
from vault_engine.runner.ledger_copy import LedgerCopy
from vault_engine.runner.log_upkeep import prune_logs
from vault_engine.runner.lost_work import account_for_lost_work
from vault_engine.runner.mirror import Mirror
from vault_engine.runner.old_dates import check_old_dates
from vault_engine.runner.report import RunReport
from vault_engine.runner.setup_files import SetupChange, pending_setup, run_pending_setup
from vault_engine.runner.standby import LINGER_SECONDS, LINGERS_WITHIN_SECONDS, Standby
from vault_engine.runner.task import Schemas, Task
from vault_engine.runner.texts import Texts
from vault_engine.runner.worker import perform
from vault_engine.warehouse.base import Warehouse

WAKE_SECONDS = 0.05
GATHER_SECONDS = 0.012
LOOK_SECONDS = 0.5
MIRROR_SECONDS = 10.0

AroundPlan = Callable[[Transaction, View], AbstractContextManager[None]]


@dataclass(frozen=True)
class RunOptions:
    selection: Selection
    workers: int
    listener: Listener
    stop: Cancellation
    owner: str
    """Names the run in the ledger's leases and attempts."""
    instead: Callable[[View], None] | None = None
    """For a command that only goes back: what it asks of the planner, in place of the selection."""
    standby: Standby | None = None
    keeps_copies: bool = True
    """False in a sandbox, whose ledger is not worth copying to its warehouse."""
    around_plan: AroundPlan | None = None
    """Encloses the planning of what was asked for, in its transaction. It may refuse the plan."""


class Runner:
    """Carries out one run. Only the thread that calls `execute` touches the planner."""

    def __init__(
        self, planning: Planning, warehouse: Warehouse, hooks: Sequence[Hook], options: RunOptions
    ) -> None:
        self._catalog = planning.catalog()
        self._ledger = planning.ledger
        self._clock = planning.clock
        self._warehouse = warehouse
        self._hooks = hooks
        self._options = options
        self._stop = options.stop
        self._owner = options.owner
        self._crew = Crew(options.workers, options.stop, self._hear)
        self._standby = options.standby or Standby(None, lambda: None)
        self._standby.on_wake = self._crew.wake
        own_session = partial(planning.session, attended=options.selection.attended)
        self._session = (self._standby.session or own_session)()
        self._mirror = Mirror(self._catalog, self._ledger, warehouse)
        timeout = self._catalog.project.settings.heartbeat_timeout
        self._copy = LedgerCopy(self._ledger, warehouse, self._clock, timeout)
        self._schemas = Schemas()
        self._texts = Texts(self._catalog.project.root)
        self._log_rows: list[LogRow] = []
        self._streams: dict[str, bool] = {}
        self._ended: dict[tuple[str, int], Attempt] = {}
        self._faults: list[str] = []
        self._mirroring: Future[None] | None = None
        self._looked_at = self._beat_at = self._mirrored_at = time.monotonic()
        self._began_at = self._worked_at = time.monotonic()
        self.report = RunReport()

    def execute(self) -> RunReport:
        with self._session.turn:
            self._begin()
        for hook in self._hooks:
            hook.before_run(self._options.workers)
        with self._crew.pool:
            try:
                self._set_up()
                while self._step() or self._lingers():
                    self._wait()
            except BaseException:
                self._abandon()
                raise
            finally:
                self._standby.is_closing = True
                self._crew.deafen()
        self._standby.closing()
        self._end()
        options = self._options
        for hook in self._hooks:
            hook.after_jobs(self._warehouse, options.selection, self.report, options.listener)
        return self.report

    def _begin(self) -> None:
        """One ledger transaction, so a refusal here leaves everything as it was."""
        # A session that comes loaded has just been used to find that there is work.
        with self._session.writing(catch_up=not self._session.is_loaded) as (transaction, view):
            leases.beat(transaction, self._owner, view.now)
            account_for_lost_work(transaction, view, self._warehouse)
            check_old_dates(transaction, view, self._warehouse)
            before, beginning = tables_away(view), Beginning()
            around = self._options.around_plan
            with around(transaction, view) if around else nullcontext():
                if self._options.instead:
                    self._options.instead(view)
                else:
                    beginning = begin(view, self._options.selection, self._session.unopened)
            moving.check_ahead(self._warehouse, view, before)
        self.report.refused = beginning.refused
        for caution in sorted(beginning.cautions):
            self._hear(Notice(f"Caution: {caution}"))
        self._announce(self._session.saved)

    def _set_up(self) -> None:
        """Runs the new setup files, while this thread keeps the lease."""
        if self._options.instead or not pending_setup(self._catalog, self._warehouse):
            return
        # What a setup file did to a table that has yet to go back would go with it.
        while self._step(only_errands=True):
            self._wait()
        if self._faults:
            self.report.error = self._faults[0]
            return
        cancellation, changes = Cancellation(), list[SetupChange]()
        with self._session.turn, self._session.writing() as (_, view):
            watched = checkpoints.watched_in_setup(view)
        task_for = partial(self._task, post=lambda event: None, cancellation=cancellation)
        future = self._crew.pool.submit(
            run_pending_setup,
            self._catalog,
            self._warehouse,
            task_for,
            self._crew.post,
            watched,
            changes.append,
        )
        while not future.done():
            with suppress(TimeoutError):
                future.exception(WAKE_SECONDS)
            if self._stop.reason:
                cancellation.cancel(self._stop.reason)
            if self._beat_is_due():
                with self._ledger.write() as transaction:
                    leases.beat(transaction, self._owner, self._clock())
        try:
            future.result()
        except JobError as error:
            self.report.error = str(error)
        if changes:
            with self._session.turn, self._session.writing() as (_, view):
                for change in changes:
                    checkpoints.note_setup(view, *change)
        self._crew.receive(0)

    @property
    def _is_halted(self) -> bool:
        return bool(self._stop.reason or self.report.error or self._standby.is_winding_down)

    def _lingers(self) -> bool:
        now = time.monotonic()
        fresh = now - self._worked_at < LINGER_SECONDS
        young = now - self._began_at < LINGERS_WITHIN_SECONDS
        return bool(self._options.standby) and fresh and young and not self._is_halted

    def _step(self, *, only_errands: bool = False) -> bool:
        with self._session.turn:
            return self._record_and_claim(halted=only_errands or self._is_halted)

    def _record_and_claim(self, *, halted: bool) -> bool:
        """One ledger transaction: record what has ended, and claim what may start."""
        crew = self._crew
        crew.was_woken, outside = False, self._standby.look_outside.is_set() and not halted
        self._standby.look_outside.clear()
        if crew.has_outcomes:
            self._worked_at = time.monotonic()
        with self._session.writing(catch_up=outside) as (transaction, view):
            planner, now = self._session.planner, time.monotonic()
            if now - self._looked_at >= LOOK_SECONDS:
                self._looked_at = now
                self._session.fail_lost_work(transaction, sparing=self._owner)
                planner.look_outside(only_live=bool(self._options.standby))
            if self._beat_is_due():
                leases.beat(transaction, self._owner, view.now)
            log_store.copy_rows(transaction, self._log_rows)
            view.note_streams(self._streams)
            ready = self._record_outcomes(planner)
            self._cancel_what_was_taken_away()
            errand = None if crew.on_errand else planner.errand(self._owner, idle=False)
            claimed: list[Work] = []
            free = 0 if halted else self._options.workers - len(crew.tasks) - len(ready)
            while len(claimed) < free and (work := planner.take(self._owner)):
                claimed.append(work)
            self._texts.remember(transaction, (work.job for work in claimed), view.now)
            if not (errand or claimed or ready or crew.tasks or crew.on_errand):
                errand = planner.errand(self._owner, idle=True)
            # A gate's query may read any table, so all must be home.
            gates = [] if halted or planner.has_errands() else planner.gates()
            going = bool(crew.is_busy or claimed or ready or errand)
            going = going or (not halted and planner.is_busy())
        self._log_rows, self._streams = [], {}
        self._announce(self._session.saved)
        if errand:
            crew.start_errand(
                lambda: ErrandEnded(
                    errand, moving.run_errand(self._warehouse, errand, self._copy.before_work)
                )
            )
        for task in ready:
            self._launch(task)
        for work in claimed:
            self._launch(self._task(work, crew.post, Cancellation()))
        for gate in gates:
            ask = partial(ask_gate, gate, self._warehouse, self._mirror)
            crew.start_gate((gate.run.id, gate.stage), ask)
        idle = self._mirroring is None or self._mirroring.done()
        if idle and time.monotonic() - self._mirrored_at >= MIRROR_SECONDS:
            self._mirrored_at = time.monotonic()
            self._mirroring = crew.pool.submit(self._update_copies)
        return going

    def _record_outcomes(self, planner: Planner) -> list[Task]:
        """Returns the tasks whose tables are now ready."""
        ready = []
        for outcome in self._crew.take_outcomes():
            if isinstance(outcome, Finished):
                planner.finish(outcome.work, outcome.result)
            elif isinstance(outcome, Prepared):
                task, cancelled = outcome.task, bool(outcome.task.cancellation.reason)
                if work := planner.prepared(task.work, outcome.arrival, cancelled=cancelled):
                    ready.append(replace(task, work=work))
            elif isinstance(outcome, ErrandEnded):
                planner.errand_ended(outcome.errand, outcome.arrival)
                self._faults += filter(None, [outcome.arrival.fault])
            else:
                planner.answer(outcome.gate, outcome.is_open, outcome.error)
        return ready

    def _launch(self, task: Task) -> None:
        if task.work.moves:
            self._crew.start_task(task, lambda: Prepared(task, moving.prepare(task)))
        else:
            self._crew.start_task(task, lambda: Finished(task.work, perform(task, self._hooks)))
            self._hear(JobStarted(task.work))

    def _update_copies(self, *, going: bool = True) -> None:
        if self._options.keeps_copies:
            self._copy.update(going=going)
            self._mirror.update()

    def _task(self, work: Work, post: Listener, cancellation: Cancellation) -> Task:
        project = self._catalog.project
        return Task(
            work,
            project,
            self._warehouse,
            self._schemas,
            self._clock,
            post,
            cancellation,
            before_work=self._copy.before_work if self._options.keeps_copies else lambda: None,
        )

    def _wait(self) -> None:
        """Until something ends, or it is time to look at files, flags and the clock."""
        crew = self._crew
        while True:
            crew.receive(WAKE_SECONDS)
            crew.enforce_limits()
            if crew.has_outcomes:
                # Short jobs end close together, and one ledger transaction can serve several.
                crew.gather(GATHER_SECONDS)
            stirred = crew.was_woken or (self._stop.reason and not crew.is_busy)
            if crew.has_outcomes or stirred or time.monotonic() - self._looked_at >= LOOK_SECONDS:
                return

    def _beat_is_due(self) -> bool:
        now = time.monotonic()
        if due := now - self._beat_at >= self._catalog.project.settings.heartbeat_timeout / 4:
            self._beat_at = now
        return due

    def _cancel_what_was_taken_away(self) -> None:
        view = self._session.view
        for task, _ in self._crew.tasks.values():
            job, run = task.work.job, view.state.run(task.work.batch_run.id)
            cell, stage = view.board.cell(job.name, run), view.catalog.stage_of(job).name
            if cell.status is not Status.RUNNING or cell.attempt != task.work.attempt:
                task.cancellation.cancel("its lease ran out")
            elif stage in run.stopped and stage not in task.work.batch_run.stopped:
                task.cancellation.cancel("an operator stopped its batch")

    def _hear(self, event: Event) -> None:
        if isinstance(event, StreamsFound):
            self._streams |= event.answers
            return
        if isinstance(event, StatementsEnded):
            self._log_rows += event.rows
            self.report.count(row for row in event.rows if row.attempt in self._crew.tasks)
        self._options.listener(event)

    def _announce(self, changes: Changes) -> None:
        if any(kind == Control.AWAY for kind, _ in changes.controls):
            self._copy.require()
        ended = [attempt for attempt in changes.attempts.values() if attempt.ended_order]
        for attempt in sorted(ended, key=lambda attempt: attempt.ended_order or 0):
            self._ended.pop((attempt.job, attempt.run_id), None)
            self._ended[attempt.job, attempt.run_id] = attempt
            self._hear(JobEnded(attempt))
        for attempt in changes.attempts.values():
            if attempt.status is Status.WAITING:
                self._hear(JobPutBack(attempt))
        self.report.news += changes.news
        for news in changes.news:
            self._hear(Notice(word_news(news)))
        if ended or changes.news or not self._ended:
            self._hear(WorkOwed(self._session.view.board.owed_count))

    def _abandon(self) -> None:
        """The ledger or the caller failed. Stop the jobs; the next run finds them lost."""
        self._stop.cancel("the run was abandoned")
        self._crew.deafen()
        while self._crew.is_busy:
            self._crew.enforce_limits()
            self._crew.receive(WAKE_SECONDS)
        with suppress(VaultError), self._ledger.write() as transaction:
            leases.release(transaction, self._owner)

    def _end(self) -> None:
        report = self.report
        with self._session.turn:
            with self._session.writing() as (transaction, view):
                if not self._is_halted:
                    finish_requests(view)
                elif self._options.standby and self._stop.reason:
                    own = (each for each in self._ended.values() if each.owner == self._owner)
                    resume_interrupted(view, own)
                if not self._options.standby:
                    report.unfinished = unfinished_work(self._session.planner)
                unneeded = checkpoints.unneeded(view)
                went_back = bool(unneeded or view.state.controls(Control.LAST_REPLAY))
                leases.release(transaction, self._owner)
            self._announce(self._session.saved)
        self._ledger.ring()
        report.stale = self._session.stale_dates()
        # Finding that another run has lost a job that this one was not asked for is no failure.
        report.attempts = [
            attempt
            for attempt in self._ended.values()
            if attempt.owner in ("", self._owner) or view.scope.has_job(view.jobs[attempt.job])
        ]
        report.cancelled = bool(self._stop.reason)
        report.error = report.error or next(iter(self._faults), None)
        try:
            self._update_copies(going=False)
            prune_logs(view.catalog, self._ledger, self._warehouse, view.now)
            for caution in moving.mend_keys(self._warehouse) if went_back else ():
                self._hear(Notice(caution))
            if unneeded:
                moving.forget(self._warehouse, unneeded)
                with self._ledger.write() as transaction:
                    checkpoint_store.delete_spares(transaction, [each.name for each in unneeded])
        except (JobError, Refusal) as error:
            self._hear(Notice(f"The warehouse's control tables are not up to date: {error}"))
