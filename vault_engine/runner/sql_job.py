"""Runs a job's statements, each in one transaction with its log row."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from vault_engine.catalog.model import Job
from vault_engine.catalog.publish_rules import prelude_length
from vault_engine.common.errors import JobError
from vault_engine.ledger.log_row import UNSETTLED, LogRow
from vault_engine.planner.state import Status
from vault_engine.planner.work import Result
from vault_engine.runner.consumed import what_was_consumed, why_not_from_the_top, with_streams
from vault_engine.runner.date_checks import strayed_from
from vault_engine.runner.events import Notice, StatementsEnded, StreamsFound
from vault_engine.runner.resume import (
    Start,
    choose_start,
    clears_what_it_wrote,
    why_rebuilt_differently,
)
from vault_engine.runner.task import UNCOMMITTED_NOTE, UNSETTLED_NOTE, Task, total_rows
from vault_engine.sql.model import Kind, Statement
from vault_engine.sql.placeholders import render
from vault_engine.warehouse.base import (
    NO_ROWS,
    Counts,
    NeedsOwnTransaction,
    OutcomeUnknown,
    Session,
    WarehouseError,
)
from vault_engine.warehouse.statement_log import StatementLog

_BOUNDS = (Kind.BEGIN, Kind.COMMIT, Kind.ROLLBACK)
_CAME_BACK_EMPTY = (
    "It gave rows before, and gives none now, as when it has consumed a stream. Put its input "
    "back and run again; or if none is right, start from the top with: qvault run --restart"
)
_CHANGES_SCHEMAS = re.compile(r"(CREATE(\s+OR\s+REPLACE)?|DROP)\s+SCHEMA\b", re.IGNORECASE)
_CANNOT_WAIT = (
    "It may commit by itself, so its rows cannot wait for the checks. "
    "Move it to a job of its own, or set `publish: at_once`."
)


def run_sql_job(task: Task, session: Session, log_name: str = "statement_log") -> Result:
    work, log = task.work, StatementLog(session, log_name)
    earlier = log.rows([work.execution]) if work.resumes else []
    if work.resumes:
        task.post(StatementsEnded(tuple(earlier)))
    task = _knowing_streams(task, session)
    start = choose_start(task.work, earlier, task.input_key)
    from_the_top = not (start.committed or start.in_doubt)
    if from_the_top and (why := why_not_from_the_top(work, task.work.job, log, earlier)):
        return Result(Status.IN_DOUBT, why)
    if start.in_doubt:
        return Result(Status.IN_DOUBT, start.says, start_over=start.start_over)
    if start.says:
        task.post(Notice(f"{work.batch_run.describe(work.job.name)} {start.says}."))
    for sql in work.leftovers if from_the_top else ():
        session.query(sql)
    return _Pass(task, log, start).run()


def _knowing_streams(task: Task, session: Session) -> Task:
    """Asks the warehouse which of the job's sources are streams, and tells the planner."""
    job = task.work.job
    streams = session.streams_among(job.reads)
    if not (streams or any(statement.stream for statement in job.statements)):
        return task
    task.post(StreamsFound({name: name in streams for name in job.reads}))
    return replace(task, work=replace(task.work, job=with_streams(job, streams)))


def units(job: Job, after: int, prelude: int = 0) -> Iterator[list[Statement]]:
    """The statements that must commit together: the user's own transaction, or an atomic job.

    The first `prelude` statements of an atomic job stay outside its transaction.
    """
    unit: list[Statement] = []
    inside = False
    for statement in job.statements[after:]:
        if not statement.enabled and statement.kind not in _BOUNDS:
            continue
        unit.append(statement)
        if statement.kind in _BOUNDS:
            inside = statement.kind is Kind.BEGIN
        if not inside and (statement.number <= prelude or not job.settings.is_one_transaction):
            yield unit
            unit = []
    if unit:
        yield unit


class _RunAlone(Exception):
    """The statement turned out not to share a commit with its log row."""


class _Strayed(JobError):
    """A statement touched other dates than the job's own, and was rolled back."""


class _Pass:
    """One attempt's way through the statements."""

    def __init__(self, task: Task, log: StatementLog, start: Start) -> None:
        self.task = task
        self.job = task.work.job
        self.log = log
        self.session = log.session
        self.start = start
        self.committed = list(start.committed)
        self.first_attempt = start.committed[0].first_attempt if start.committed else None
        self.current = self.job.statements[0]
        self.current_started = task.clock()
        self.strays: list[str] = []
        self.unlogged: list[LogRow] = []
        self.may_have_written = False
        self.withholds = self.job.settings.publishes_after_checks
        dialect = self.session.dialect
        self.prelude = prelude_length(self.job.statements, dialect) if self.withholds else 0

    def run(self) -> Result:
        remaining = list(units(self.job, self.start.after, self.prelude))
        unit: Sequence[Statement] = ()
        try:
            for statement in self.start.session if remaining else ():
                counts = self._execute(statement)
                if why := why_rebuilt_differently(self.job, self.start, statement, counts):
                    return Result(Status.IN_DOUBT, why, start_over=True)
                if self._came_back_empty(statement, counts):
                    return replace(self._failure(_CAME_BACK_EMPTY), may_retry=False)
            for unit in remaining:
                try:
                    self._run_unit(unit, together=all(map(self.session.shares_commit, unit)))
                except _RunAlone:
                    self._run_unit(unit, together=False)
        except _Strayed as strayed:
            return Result(Status.IN_DOUBT, str(strayed), start_over=True, strays=tuple(self.strays))
        except OutcomeUnknown as error:
            self.may_have_written = True
            return self._settle(unit, error) if unit else self._failure(str(error))
        except JobError as error:
            return self._failure(str(error))
        finally:
            with suppress(WarehouseError):
                if self.unlogged:
                    self._write([], settles=False)
        return Result(Status.SUCCESS, rows=total_rows(self.committed), strays=tuple(self.strays))

    def _came_back_empty(self, statement: Statement, counts: Counts) -> bool:
        """A stream behind a view or a function shows in no other way."""
        had_rows = any(r.rows_inserted for r in self.committed if r.statement == statement.number)
        return self.session.dialect.stages and had_rows and counts.inserted == 0

    def _failure(self, error: str) -> Result:
        at = self.current
        note = f"statement {at.number} ({at.file}:{at.line}): {error}"
        done = (self.job.statements[row.statement - 1] for row in self.committed)
        wrote = self.may_have_written or any(each.writes or each.unresolved for each in done)
        wrote |= bool(what_was_consumed(self.job, self.committed))
        rows = total_rows(self.committed)
        return Result(Status.FAILED, note, rows, wrote=wrote, strays=tuple(self.strays))

    def _settle(self, unit: Sequence[Statement], error: OutcomeUnknown) -> Result:
        """The connection broke. The warehouse's log, read on a new one, says what happened."""
        task, work = self.task, self.task.work
        try:
            self.session.reconnect()
            rows = self.log.rows([work.execution])
        except WarehouseError as failure:
            return self._failure(f"{error}\n{failure}\n{UNSETTLED_NOTE}")
        numbers = {statement.number for statement in unit}
        ours = [row for row in rows if row.attempt == work.attempt and row.statement in numbers]
        task.post(StatementsEnded(tuple(ours)))
        start = choose_start(work, rows, task.input_key)
        if not ours:
            self._log_failure(unit, f"{error}\n{UNCOMMITTED_NOTE}", uncertain=False)
            return self._failure(f"{error}\n{UNCOMMITTED_NOTE}")
        # Starting over at once could lose the connection at the same statement for ever.
        if start.in_doubt and not (start.start_over and work.can_go_back):
            return Result(Status.IN_DOUBT, f"its connection was lost: {start.says}")
        if start.after != unit[-1].number:
            return self._failure(f"{error}\nRun it again: it can safely be repeated.")
        name = work.batch_run.describe(self.job.name)
        task.post(Notice(f"{name} lost its connection, but statement {start.after} had committed."))
        return _Pass(task, self.log, start).run()

    def _run_unit(self, unit: Sequence[Statement], *, together: bool) -> None:
        self.current, self.current_started = unit[0], self.task.clock()
        rows: list[LogRow] = []
        begun = False
        withheld = self.withholds and unit[-1].number > self.prelude
        try:
            if withheld and not together:
                self.current = next(s for s in unit if not self.session.shares_commit(s))
                raise JobError(_CANNOT_WAIT)
            self._make_schemas(unit)
            if not together:
                intents = [self._row(s, UNSETTLED, Counts()) for s in unit if s.kind not in _BOUNDS]
                self._write(intents, settles=False)
            begun = True
            self.may_have_written |= not together
            if unit[0].kind is Kind.BEGIN:
                self.session.begin_as(unit[0].text)
            elif together or len(unit) > 1:
                self.session.begin()
            for statement in unit:
                counts = self._execute(statement)
                rows.append(self._row(statement, "SUCCESS", counts, unit[-1]))
                self._check_dates(rows, can_roll_back=together)
            if withheld:
                self.task.before_commit(self.session, [*self.committed, *rows])
            if together and self._row_may_wait(rows):
                self.session.commit()
                self.committed, self.unlogged = [*self.committed, *rows], [*self.unlogged, *rows]
                return
            rows = self._commit(unit, rows, together)
        except JobError as error:
            self.session.rollback()
            if isinstance(error.__cause__, OutcomeUnknown):
                # A cancellation must not hide that the connection broke too.
                raise OutcomeUnknown(str(error)) from error
            alone = together and len(unit) == 1 and not self.job.settings.is_one_transaction
            if alone and isinstance(error, NeedsOwnTransaction):
                raise _RunAlone from error
            if not together and len(rows) == len(unit):
                # Only the log's row failed. Calling the statement failed would have it run twice.
                raise
            if not isinstance(error, OutcomeUnknown | _Strayed):
                self._log_failure(unit, str(error), uncertain=begun and not together)
            raise
        self.committed += rows
        self.task.post(StatementsEnded(tuple(rows)))

    def _row_may_wait(self, rows: Sequence[LogRow]) -> bool:
        """Whether it is a date's DELETE that found nothing, as on every first run of a date.

        Its row then commits with the next one, which spares a brief job half its writes to disk.
        A kill in between leaves things as one just before the DELETE would.
        """
        work, statement = self.task.work, self.current
        return (
            work.is_brief
            and not self.session.may_have_triggers()
            and [row.rows_deleted for row in rows] == [0]
            and any(check.delete == statement.number for check in work.date_checks)
            and any(each.enabled for each in self.job.statements[statement.number :])
            and not self.job.settings.is_one_transaction
        )

    def _check_dates(self, rows: list[LogRow], *, can_roll_back: bool) -> None:
        if self.task.work.date_checks:
            found = strayed_from(self.task, [*self.committed, *rows], self.session)
            if found and can_roll_back and not self.strays:
                self.strays = found
                raise _Strayed(
                    f"statement {self.current.number} changes other dates of {found[0]} than its "
                    "own, so that table is kept with checkpoints from now on"
                )
            self.strays += found

    def _commit(
        self, unit: Sequence[Statement], rows: list[LogRow], together: bool
    ) -> list[LogRow]:
        if unit[-1].kind is Kind.ROLLBACK:
            self.session.rollback()
            rows = [replace(r, rows_inserted=0, rows_updated=0, rows_deleted=0) for r in rows]
        elif together:
            self.session.commit(self.log.insert_sql([*self.unlogged, *rows]))
            self._note_logged()
            return rows
        elif len(unit) > 1:
            self.session.commit()
        self._write(rows)
        return rows

    def _execute(self, statement: Statement) -> Counts:
        self.current, self.current_started = statement, self.task.clock()
        if statement.kind in _BOUNDS:
            return NO_ROWS
        sql = render(statement.text, self.task.work.values, self.session.dialect)
        with self.task.cancellation.interruptible(self.session.cancel):
            return self.session.run(statement, sql)

    def _make_schemas(self, unit: Sequence[Statement]) -> None:
        if any(_CHANGES_SCHEMAS.match(statement.text) for statement in unit):
            return
        for statement in unit:
            tables = self.job.targets if statement.unresolved else statement.writes
            # The statement will say more clearly than this could why it has no schema.
            with suppress(WarehouseError):
                self.task.schemas.ensure(self.session, tables)

    def _log_failure(self, unit: Sequence[Statement], error: str, *, uncertain: bool) -> None:
        row = self._row(self.current, "FAILED", Counts(), error=error)
        one_step = len(unit) == 1 and self.current.kind is not Kind.PROCEDURAL
        if uncertain and not one_step:
            row = replace(row, uncertain=True)
        with suppress(WarehouseError):
            # The rows of a unit's other statements stay unsettled, as each may have committed.
            self._write([row], settles=uncertain and len(unit) == 1)
        self.task.post(StatementsEnded((row,)))

    def _write(self, rows: Sequence[LogRow], *, settles: bool = True) -> None:
        settles = settles and self.session.deletes_from_log
        clear = [self.log.clear_unsettled_sql(self.task.work.execution)] if settles else []
        self.session.record(self.log.insert_sql([*self.unlogged, *rows]), *clear)
        self._note_logged()

    def _note_logged(self) -> None:
        if self.unlogged:
            self.task.post(StatementsEnded(tuple(self.unlogged)))
            self.unlogged = []

    def _row(
        self,
        statement: Statement,
        status: str,
        counts: Counts,
        through: Statement | None = None,
        error: str | None = None,
    ) -> LogRow:
        work = self.task.work
        repeatable = work.starts_afresh or bool(
            through and clears_what_it_wrote(work, through.number)
        )
        return self.task.log_row(
            statement,
            status,
            self.current_started,
            counts,
            error=error,
            first_attempt=self.first_attempt,
            repeatable=repeatable,
        )
