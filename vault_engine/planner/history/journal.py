"""Remembers how cells and tables stood before the last replay or undo, to reverse it.

The journal closes, and its snapshots go, once other work writes to one of its tables.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.planner.arrivals import watch_of
from vault_engine.planner.history.away import away_of, new_snapshot, put_away
from vault_engine.planner.history.model import Away, TableState, checkpoint_from, state_from
from vault_engine.planner.history.trails import setup_sql
from vault_engine.planner.state import BatchRun, Control, Status
from vault_engine.planner.view import View

MEMBER, BYSTANDER, HEAD, WATCH, TABLE = "member", "bystander", "head", "watch", "table"
"""The kinds of entry. A bystander is a cell that the replay only made STALE."""
TIMES = "times"
"""One more kind: when a member's batch run had started and ended."""


class LastReplay(NamedTuple):
    number: int
    began_at: float
    attempt: int
    """The last attempt before it."""
    closed_by: str = ""
    """The work that has run since, so that it can no longer be reversed."""


class TableBefore(NamedTuple):
    state: Any
    """A TableState, or None if what the table held could not be kept."""
    trail: Any
    left: str = ""
    """Its digest as the replay left it, if that is known."""


def last_replay(view: View) -> LastReplay | None:
    row = view.state.controls(Control.LAST_REPLAY).get("")
    return LastReplay(*row) if row else None


def is_open(view: View) -> bool:
    last = last_replay(view)
    return last is not None and not last.closed_by


def open_journal(view: View) -> int:
    number = view.state.next("replay")
    view.state.clear_journal()
    header = LastReplay(number, view.now, view.state.counters.get("attempt", 0))
    view.state.set_control(Control.LAST_REPLAY, "", header)
    return number


def open_or_continue(view: View) -> None:
    """What one command asks for is one replay. So is all that it turns out to need."""
    last = last_replay(view)
    if last and not last.closed_by:
        if view.scope.replay == last.number:
            return
        if not view.scope.asking and any(_is_unfinished(view, *cell) for cell in members(view)):
            return
    number = open_journal(view)
    if view.scope.asking:
        view.scope.replay = number


def members(view: View) -> Iterator[tuple[str, BatchRun]]:
    for kind, key in list(view.state.journal()):
        if kind == MEMBER:
            yield cell_at(view, key)


def cell_at(view: View, key: str) -> tuple[str, BatchRun]:
    run_id, _, job = key.partition(" ")
    return job, view.state.run(int(run_id))


def enrol(view: View, job: Job, run: BatchRun) -> None:
    """Call it before the cell changes. Its tables are kept before they are next touched."""
    if view.is_rehearsal or not is_open(view):
        return
    journal, key = view.state.journal(), _key(job.name, run)
    before = journal.get((BYSTANDER, key)) or view.board.cell(job.name, run)._asdict()
    _remember(view, MEMBER, key, before)
    _remember(view, TIMES, str(run.id), [run.started_at, run.ended_at])
    _remember(
        view,
        HEAD,
        f"{run.context} {job.name}",
        [job.name, run.context, view.board.head(job, run.context)],
    )
    if job.load and (watch := watch_of(view.state, job, run)):
        _remember(view, WATCH, " ".join(watch[:3]), watch)
    for table in view.shapes.written(job):
        if (TABLE, table.name) in view.state.journal() or not is_open(view):
            continue
        if running := next((w for w in table.all_writers if view.board.running.get(w.name)), None):
            _close(view, view.board.running[running.name][0].describe(running.name))
        else:
            kept = not (table.keeps_nothing or table.out_of_reach)
            state = _as_it_is(view, table.name, table.max_rows) if kept else None
            _remember(view, TABLE, table.name, TableBefore(state, view.state.trail(table.name)[:]))


def note_start(view: View, job: Job, run: BatchRun) -> None:
    """Work that writes to the journal's tables joins the replay, or else ends it."""
    last = last_replay(view)
    if last is None or last.closed_by:
        return
    journal = view.state.journal()
    if (MEMBER, _key(job.name, run)) in journal:
        enrol(view, job, run)
    elif any((TABLE, table.name) in journal for table in view.shapes.written(job)):
        if view.scope.replay == last.number:
            enrol(view, job, run)
        else:
            _close(view, run.describe(job.name))


def table_before(view: View, table: str) -> TableBefore | None:
    row = view.state.journal().get((TABLE, table)) if is_open(view) else None
    return TableBefore(*row) if row else None


def note_digest(view: View, table: str, digest: str) -> None:
    if before := table_before(view, table):
        view.state.put_journal(TABLE, table, before._replace(left=digest))


def note_setup(view: View, table: str, file: str, before: str, after: str) -> None:
    """A setup file runs only once, so a reversal must do again what it did to the table."""
    was = table_before(view, table)
    if was is None or was.state is None:
        return
    state = state_from(was.state).and_then(TableState(then=setup_sql(view, table, [file])))
    trail = [checkpoint_from(row) for row in was.trail]
    trail[-1:] = (last._replace(after="", setup=(*last.setup, file)) for last in trail[-1:])
    left = after if was.left == before else was.left
    view.state.put_journal(TABLE, table, TableBefore(state, trail, left))


def note_too_large(view: View, table: str, snapshot: str) -> None:
    before = table_before(view, table)
    if before and before.state and before.state[0] == snapshot:
        view.state.put_journal(TABLE, table, before._replace(state=None))


@contextmanager
def noting_bystanders(view: View, job: Job, run: BatchRun) -> Iterator[None]:
    """While a member's result is recorded, which may make other cells STALE."""

    def remember(other: Job, theirs: BatchRun) -> None:
        key = _key(other.name, theirs)
        if (MEMBER, key) not in view.state.journal():
            _remember(view, BYSTANDER, key, view.board.cell(other.name, theirs)._asdict())

    if is_open(view) and (MEMBER, _key(job.name, run)) in view.state.journal():
        view.board.before_put = remember
    try:
        yield
    finally:
        view.board.before_put = None


def snapshots_needed(view: View) -> Iterator[str]:
    for (kind, _), row in view.state.journal().items() if is_open(view) else ():
        if kind == TABLE:
            before = TableBefore(*row)
            yield from (checkpoint[0] for checkpoint in before.trail)
            if before.state and before.state[0]:
                yield before.state[0]


def _as_it_is(view: View, table: str, max_rows: int | None) -> TableState:
    away = away_of(view, table) or Away()
    if away.home.snapshot:
        return away.home
    keep = new_snapshot(view, table, max_rows)
    put_away(view, table, away._replace(saves=(*away.saves, keep), urgent=True))
    return away.home._replace(snapshot=keep.name)


def _remember(view: View, kind: str, key: str, value: object) -> None:
    if (kind, key) not in view.state.journal():
        view.state.put_journal(kind, key, value)


def _close(view: View, by: str) -> None:
    if last := last_replay(view):
        view.state.clear_journal()
        view.state.set_control(Control.LAST_REPLAY, "", last._replace(closed_by=by))


def _is_unfinished(view: View, job: str, run: BatchRun) -> bool:
    cell = view.board.cell(job, run)
    return cell.owed and cell.status is not Status.FAILED and not cell.held


def _key(job: str, run: BatchRun) -> str:
    return f"{run.id} {job}"
