"""Runs each file in setup/ once for a warehouse, resuming one that failed."""

import time
from collections.abc import Callable, Container
from typing import NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.job_settings import JobSettings
from vault_engine.catalog.model import Job, JobKind, SetupFile
from vault_engine.common.errors import JobError
from vault_engine.planner.state import BatchRun, Redo, Status
from vault_engine.planner.work import Work
from vault_engine.runner.events import Listener, Notice
from vault_engine.runner.moving import digests_of
from vault_engine.runner.sql_job import run_sql_job
from vault_engine.runner.task import Task
from vault_engine.sql.model import Traits
from vault_engine.warehouse.base import NO_ROWS, Purpose, Warehouse
from vault_engine.warehouse.setup_log import FINISHED, LOG, SetupStanding, setup_standings
from vault_engine.warehouse.statement_log import StatementLog


class SetupChange(NamedTuple):
    table: str
    file: str
    before: str
    after: str
    """The table's digests."""


def pending_setup(catalog: Catalog, warehouse: Warehouse) -> list[SetupStanding]:
    """The files that are yet to run, that the log knows by another name, or that were edited."""
    if not catalog.setup:
        return []
    with warehouse.session(Purpose("setup")) as session:
        standings = setup_standings(catalog.setup, session)
    return [s for s in standings if not s.finished or s.edited or s.logged_as != s.setup.file]


def run_pending_setup(
    catalog: Catalog,
    warehouse: Warehouse,
    task_for: Callable[[Work], Task],
    post: Listener,
    watched: Container[str] = (),
    changed: Callable[[SetupChange], None] = lambda change: None,
) -> None:
    """`changed` hears what each file did to the `watched` tables, also if the file fails."""
    with warehouse.exclusively("setup"):
        pending = pending_setup(catalog, warehouse)
        _refuse_repeats(pending)
        for standing in pending:
            setup = standing.setup
            if standing.finished:
                _pass_over(task_for(_work(catalog, standing)), standing, post)
                continue
            tables = {
                table for each in setup.statements for table in each.writes if table in watched
            }
            before = digests_of(warehouse, tables)
            try:
                _run_file(task_for(_work(catalog, standing)), setup)
            finally:
                for table, after in digests_of(warehouse, tables).items():
                    changed(SetupChange(table, setup.file, before[table], after))
            post(Notice(f"Ran {setup.file}."))


def _refuse_repeats(pending: list[SetupStanding]) -> None:
    for standing in pending:
        if standing.repeats:
            statement, old = standing.repeats
            raise JobError(
                f"{statement.file}:{statement.line} has already run as part of {old}, which is "
                f"gone. Put {old} back, and keep only what is new in {statement.file}."
            )


def _pass_over(task: Task, standing: SetupStanding, post: Listener) -> None:
    """The log gets the file's new name, so that it is still known after a later edit."""
    file = standing.setup.file
    if standing.edited:
        post(
            Notice(
                f"Warning: {file}, or a param that it uses, has changed since it ran here, and it "
                "does not run again. Put it back as it was, and make the change in a new file."
            )
        )
        return
    merged = () if standing.logged_as else (s for s in standing.setup.statements if s.enabled)
    rows = [task.log_row(each, "SUCCESS", task.clock(), NO_ROWS) for each in merged]
    with task.warehouse.session(task.purpose) as session:
        rows.append(task.log_row(None, FINISHED, task.clock(), NO_ROWS))
        session.record(StatementLog(session, LOG).insert_sql(rows))
    post(Notice(f"{file} has already run, as {standing.logged_as or 'part of other files'}."))


def _run_file(task: Task, setup: SetupFile) -> None:
    with task.warehouse.session(task.purpose) as session:
        result = run_sql_job(task, session, LOG)
        if result.status is Status.IN_DOUBT:
            raise JobError(
                f"{setup.file} cannot go on: {result.note}. Put that statement back as it was, "
                "or move what is left to do into a file with a new name."
            )
        if result.status is not Status.SUCCESS:
            raise JobError(f"{setup.file} failed at {result.note}")
        row = task.log_row(None, FINISHED, task.clock(), NO_ROWS)
        session.record(StatementLog(session, LOG).insert_sql([row]))


def _work(catalog: Catalog, standing: SetupStanding) -> Work:
    setup = standing.setup
    job = Job(
        name=setup.file,
        file=setup.file,
        line=1,
        kind=JobKind.SQL,
        group="",
        batch="",
        stage=0,
        settings=JobSettings(repeatable=False),
        targets=(),
        sources={},
        traits=Traits(repeatable=False, why_not_repeatable="a setup file runs once"),
        fingerprint="",
        statements=setup.statements,
    )
    return Work(
        job,
        BatchRun(0, "", None, "", at=0, start=0, end=0, due=0, batch_id=0, opened_at=0),
        # The ledger does not count these attempts; they only have to rise.
        attempt=time.time_ns() // 1000,
        execution=standing.execution,
        resumes=True,
        since=0,
        values={"params": catalog.project.settings.params},
        inputs={},
        files={},
        pattern="",
        redo=Redo.NO,
        reason="",
    )
