"""Finds the writes that lie after a point in a table's past, and the state before them."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.planner.history.date_rows import removal
from vault_engine.planner.history.model import Checkpoint, TableState
from vault_engine.planner.repeats import repeats
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import FOREVER, BatchRun, Cell, Control
from vault_engine.planner.view import View
from vault_engine.sql.model import Statement
from vault_engine.sql.placeholders import render

Write = tuple[Job, BatchRun]
"""A cell whose rows are in a table."""


class Cut(NamedTuple):
    """A point in a table's past."""

    state: TableState
    later: Sequence[Checkpoint] = ()
    """The rest of the trail, from that point on."""


def writes_since(
    view: View, table: TableShape, instant: float, contexts: Collection[str]
) -> list[Write]:
    """Those for the periods that start at `instant` or later, in the order of a plain loop."""
    writers = [job for job in table.all_writers if job.batch == table.batch.name]
    furthest = max((view.board.furthest(job, contexts) for job in writers), default=-FOREVER)
    found: list[Write] = []
    for run in view.board.runs_after(table.batch.name, instant) if furthest >= instant else ():
        if run.at > furthest:
            break
        if run.start >= instant and run.context in contexts:
            found += ((job, run) for job in writers if view.board.cell(job.name, run).in_tables)
    return found


def later_writes(view: View, table: TableShape, job: Job, run: BatchRun) -> list[Write]:
    """Those that a plain loop would make after this job's, and that have been made."""
    if not run.business_date or run.batch != table.batch.name:
        return []
    following = table.all_writers[table.all_writers.index(job) + 1 :]
    same_date = [
        (other, run)
        for other in following
        if other.batch == run.batch and view.board.cell(other.name, run).in_tables
    ]
    return same_date + writes_since(view, table, run.end, table.contexts(run.context))


def unseen_writes(
    view: View, table: TableShape, reader: Job, run: BatchRun, *, replayed: bool
) -> list[Write]:
    """Those that are in the table, and that the reader would not have seen on its date."""
    if table.keeps_dates_apart(reader) or not (table.carried or table.by_date or table.history):
        return []
    if table.name in reader.ignored and view.on_request(table.batch):
        return _writes_that_followed(view, table, reader, run)
    if not table.batch.calendar or not view.coverage.aligned(run, table.batch):
        return []
    if not replayed and any(writer.settings.run_ahead for writer in table.writers):
        return []
    contexts = table.batch.contexts if table.shared else view.coverage.contexts(run, table.batch)
    lags = table.name in reader.ignored
    found = writes_since(view, table, run.start if lags else run.end, contexts)
    if table.takes_turns and run.batch == table.batch.name and not lags:
        trail = view.state.trail(table.name)
        own = next((n for n in reversed(range(len(trail))) if trail[n].run_id == run.id), None)
        if own is not None:
            found += writes_of(view, trail[own + 1 : own + 2])
        elif not table.whole or trail:
            found += _later_turns(view, table, run)
    return found


def _writes_that_followed(view: View, table: TableShape, reader: Job, run: BatchRun) -> list[Write]:
    """Without a calendar: those made further downstream, since the work that is to be done over."""
    cell = view.board.cell(reader.name, run)
    if run.batch != table.batch.name or not repeats(view, reader, run, cell.redo):
        return []

    def followed(theirs: Cell) -> bool:
        half_done = theirs.execution and theirs.attempt > cell.attempt
        first, their_first = (each.first_version or each.version for each in (cell, theirs))
        return theirs.in_tables and bool(half_done or their_first > first)

    return [(job, run) for job in table.writers if followed(view.board.cell(job.name, run))]


def _later_turns(view: View, table: TableShape, run: BatchRun) -> list[Write]:
    """What other contexts have written for the date since this one did."""
    own = max(view.board.cell(job.name, run).attempt for job in table.writers)
    return [
        (job, other)
        for other in view.board.siblings(run)
        for job in table.writers
        if (cell := view.board.cell(job.name, other)).in_tables and cell.attempt > own > 0
    ]


def writes_of(view: View, checkpoints: Iterable[Checkpoint]) -> list[Write]:
    """Less those of jobs and contexts that have left the project."""
    cells = ((view.jobs.get(each.job), view.state.run(each.run_id)) for each in checkpoints)
    return [
        (job, run)
        for job, run in cells
        if job and job.batch == run.batch and view.board.covers(run)
    ]


def own_checkpoints(view: View, table: str, job: Job, run: BatchRun) -> list[Checkpoint]:
    """Those of the job's latest execution in the batch run."""
    own = [c for c in view.state.trail(table) if c.run_id == run.id and c.job == job.name]
    return [each for each in own if each.execution == own[-1].execution]


def cut_before(view: View, table: TableShape, writes: Iterable[Write]) -> Cut | None:
    """The latest point before all the writes. None if the table cannot be put back to it."""
    if table.out_of_reach:
        return None
    if table.goes_back_by_delete:
        return Cut(_without(view, table, writes))
    trail = () if table.outside else view.state.trail(table.name)
    starts: dict[tuple[str, int], int] = {}
    for index, each in enumerate(trail):
        if not each.midway:
            starts[each.job, each.run_id] = index
    index, loose = len(trail), list[Write]()
    for job, run in writes:
        if (job.name, run.id) in starts:
            index = min(index, starts[job.name, run.id])
        elif _kept_to_its_date(view, table, job, run):
            index, loose = 0, [*loose, (job, run)]
        else:
            return None
    # A job that was half done at that point loses its other half, so it goes back whole.
    for position in reversed(range(len(trail))):
        if position >= index and trail[position].midway:
            start = starts.get((trail[position].job, trail[position].run_id))
            if start is None:
                return None
            index = min(index, start)
    later = trail[index:]
    setup = setup_sql(view, table.name, [file for each in later for file in each.setup])
    state = TableState(later[0].name, then=setup) if later else TableState()
    return Cut(state.and_then(_without(view, table, loose)), later)


def cut_for_reader(view: View, table: TableShape, writes: list[Write], run: BatchRun) -> Cut | None:
    """Contexts may have written dates out of step, so that no one state suits the reader."""
    cut = cut_before(view, table, writes)
    if cut is None or table.shared:
        return cut
    contexts = view.coverage.contexts(run, table.batch)
    unseen = {(job.name, theirs.id) for job, theirs in writes}
    for each in cut.later:
        if (each.job, each.run_id) not in unseen:
            theirs = view.state.run(each.run_id)
            if theirs.context in contexts and theirs.start < run.end:
                return None
    return cut


def setup_statements(view: View, table: str, files: Collection[str]) -> list[Statement]:
    return [
        statement
        for setup in view.catalog.setup
        if setup.file in files
        for statement in setup.statements
        if statement.enabled and statement.writes == {table}
    ]


def setup_sql(view: View, table: str, files: Collection[str]) -> tuple[str, ...]:
    """A setup file runs once, so what it did to a table is done again when that goes back."""
    project = view.catalog.project
    values, dialect = {"params": project.settings.params}, project.sql_context.dialect
    return tuple(render(s.text, values, dialect) for s in setup_statements(view, table, files))


def _without(view: View, table: TableShape, writes: Iterable[Write]) -> TableState:
    return TableState(
        then=tuple(s for job, run in writes for s in removal(view, job, run, table.name))
    )


def _kept_to_its_date(view: View, table: TableShape, job: Job, run: BatchRun) -> bool:
    """For a table that was by-date until a job added rows of other dates to it."""
    through = view.state.controls(Control.STRAY_ROWS).get(table.name, 0)
    attempt = view.board.cell(job.name, run).attempt
    return table.removable and view.last_attempt_without_history < attempt <= through
