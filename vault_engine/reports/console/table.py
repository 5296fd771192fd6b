"""One table: who writes and reads it, what each date did to it, its checks, and what SQL ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from typing import NamedTuple

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.check_rules import checked_table
from vault_engine.catalog.check_settings import CheckSettings
from vault_engine.catalog.model import Job
from vault_engine.catalog.project import Project
from vault_engine.checks.findings import CheckFinding
from vault_engine.ledger import row_count_store, text_store
from vault_engine.ledger.database import Ledger
from vault_engine.ledger.log_row import LogRow
from vault_engine.ledger.lookups import attempts
from vault_engine.ledger.lookups.batch_runs import BatchRunKey
from vault_engine.ledger.text_store import JobText
from vault_engine.planner.shapes import Shapes, TableShape
from vault_engine.planner.state import Attempt, Control, Status
from vault_engine.reports.checks import checks_of
from vault_engine.reports.console.batch_runs import BatchRunRow, BatchRuns
from vault_engine.reports.console.job import since_the_top
from vault_engine.runner.texts import text_of
from vault_engine.sql.model import SqlContext, SqlPart, Statement

MOST_DATES = 60


class TableUse(NamedTuple):
    writers: list[Job]
    readers: list[Job]


class Write(NamedTuple):
    """What one job did to the table for one date."""

    job: Job
    """As it is today."""
    attempt: Attempt
    text: JobText | None
    """None if it ran before texts were kept."""
    log: list[LogRow]
    """Of the statements that write the table."""
    logged: bool
    """False once its log has been removed, or if a person recorded it as done."""

    @property
    def edited(self) -> bool:
        return self.text is not None and self.text.key != self.job.text_key

    @property
    def difference(self) -> list[str]:
        """From the text that ran to today's. An edit of a param alone leaves it empty."""
        if self.text is None:
            return []
        then, now = _lines(self.text.statements, self.text.switched_off), _lines(*text_of(self.job))
        return list(unified_diff(then, now, lineterm=""))[2:]


class DateWrites(NamedTuple):
    run: BatchRunRow
    writes: list[Write]

    @property
    def rows(self) -> list[int | None]:
        """Inserted, updated and deleted; None where that is not known."""
        log = [row for each in self.writes for row in each.log if row.status == "SUCCESS"]
        known = all(each.logged for each in self.writes)
        counts = ([getattr(row, name) for row in log] for name in _COUNTS)
        return [sum(each) if known and None not in each else None for each in counts]


class CheckRecord(NamedTuple):
    job: str
    check: CheckSettings
    findings: list[tuple[str, CheckFinding]]
    """With their dates, oldest first."""


_COUNTS = ("rows_inserted", "rows_updated", "rows_deleted")


def table_uses(catalog: Catalog) -> dict[str, TableUse]:
    """By name: every lasting table that a job writes or reads."""
    found: dict[str, TableUse] = {}
    for job in catalog.jobs.values():
        for name in {*job.targets, *job.scratch}:
            found.setdefault(name, TableUse([], [])).writers.append(job)
        for name in {*job.sources, *job.ignored}:
            found.setdefault(name, TableUse([], [])).readers.append(job)
    return found


def table_shape(runs: BatchRuns, table: str) -> TableShape:
    """For one that a job writes."""
    learnt = (Control.STRAY_ROWS, Control.NOT_A_TABLE, Control.OUT_OF_REACH)
    return Shapes(runs.catalog, *(runs.controls[kind] for kind in learnt)).table(table)


def row_count(runs: BatchRuns, table: str) -> int | None:
    """As it was at the end of the last run that changed it."""
    return row_count_store.read(runs.transaction).get(table)


def latest_writes(runs: BatchRuns, table: str, writers: Iterable[Job]) -> list[DateWrites]:
    """Oldest first: what stands in the table of each of the latest dates."""
    found: dict[BatchRunKey, DateWrites] = {}
    for job in writers:
        batch = runs.catalog.batches[job.batch]
        latest = runs.latest(batch, max(MOST_DATES // len(batch.contexts), 1))
        for run, write in _writes(runs, table, job, latest):
            found.setdefault(run.key, DateWrites(run, [])).writes.append(write)
    return sorted(found.values(), key=lambda each: (each.run.end, each.run.context))


def _writes(
    runs: BatchRuns, table: str, job: Job, some: Iterable[BatchRunRow]
) -> Iterator[tuple[BatchRunRow, Write]]:
    by_id, transaction = {run.id: run for run in some if run.id}, runs.transaction
    tries = attempts.standing(transaction, job.name, by_id)
    tries = [each for each in tries if each.status not in (Status.SKIPPED, Status.MISSED)]
    logged: dict[str, list[LogRow]] = defaultdict(list)
    for row in attempts.log_rows(transaction, job.name, *(each.execution for each in tries)):
        logged[row.execution].append(row)
    numbers = {each.id for each in tries} | {row.attempt for r in logged.values() for row in r}
    texts = {n: text for n, (_, text) in text_store.of_attempts(transaction, numbers).items()}
    writes_it = _WriteFinder(job, table, runs.catalog.project.sql_context)
    for each in tries:
        rows = since_the_top(logged[each.execution]).values()
        own = [row for row in rows if writes_it(row, texts.get(row.attempt))]
        # A load whose file had not changed has no log, and is known to have written nothing.
        known = bool(rows) or (bool(job.load) and each.rows_inserted == 0)
        yield by_id[each.run_id], Write(job, each, texts[each.id], own, known)


class _WriteFinder:
    """Says whether a logged statement wrote the table, going by the text that then ran."""

    def __init__(self, job: Job, table: str, context: SqlContext) -> None:
        self._job, self._table, self._context = job, table, context
        self._scripts: dict[str, Sequence[Statement]] = {job.text_key: job.statements}

    def __call__(self, row: LogRow, text: JobText | None) -> bool:
        if not self._job.statements:
            return self._job.targets == (self._table,)
        if text is None:
            same = [s for s in self._job.statements if s.fingerprint == row.statement_key]
        else:
            same = [s for s in self._statements(text) if s.number == row.statement]
        return any(self._table in each.writes for each in same)

    def _statements(self, text: JobText) -> Sequence[Statement]:
        if text.key not in self._scripts:
            from vault_engine.sql.script import read_script

            parts = [SqlPart(each, self._job.file) for each in text.statements]
            self._scripts[text.key] = read_script(parts, self._context).statements
        return self._scripts[text.key]


def table_checks(
    ledger: Ledger, project: Project, table: str, jobs: Iterable[Job], dates: Sequence[DateWrites]
) -> list[CheckRecord]:
    """Those jobs' checks on the table, with what each found on those dates."""
    records = {
        (job.name, check.name): CheckRecord(job.name, check, [])
        for job in jobs
        for check in job.settings.checks
        if checked_table(project, job, check) == table
    }
    places = {write.attempt.id: n for n, each in enumerate(dates) for write in each.writes}
    for result in sorted(checks_of(ledger, places), key=lambda each: places[each.attempt]):
        if record := records.get((result.job, result.finding.name)):
            record.findings.append((dates[places[result.attempt]].run.label, result.finding))
    return list(records.values())


def _lines(statements: Sequence[str], switched_off: Sequence[int]) -> list[str]:
    lines = []
    for number, text in enumerate(statements, 1):
        lines += [f"-- statement {number}" + " is switched off" * (number in switched_off)]
        lines += text.splitlines()
    return lines
