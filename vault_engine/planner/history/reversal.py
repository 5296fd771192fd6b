"""`qvault undo --last`: puts cells and tables back as the journal remembers them."""

from typing import Any

from vault_engine.catalog.model import Job
from vault_engine.common.errors import Refusal
from vault_engine.planner.dependents import dependents
from vault_engine.planner.history import checkpoints, journal
from vault_engine.planner.history.away import away_of, put_away, send_back
from vault_engine.planner.history.going_back import touched
from vault_engine.planner.history.journal import TableBefore
from vault_engine.planner.history.model import checkpoint_from, state_from
from vault_engine.planner.history.trails import Write
from vault_engine.planner.news import ReplayOutline
from vault_engine.planner.staleness import mark_stale
from vault_engine.planner.state import Cell, Head, Status, cell_from, watch_from
from vault_engine.planner.view import View

_INSTEAD = "To go back to before a date: qvault undo --date D"


def reverse_last(view: View) -> None:
    """The reversal is journalled in its turn, so a second one does the replay's work again."""
    last = journal.last_replay(view)
    if last is None:
        raise Refusal("There has been no replay or undo to reverse.", _INSTEAD)
    if last.closed_by:
        cause = f"The last replay or undo cannot be reversed, as {last.closed_by} has run since."
        raise Refusal(cause, _INSTEAD)
    entries: dict[str, dict[str, Any]] = {}
    for (kind, key), value in view.state.journal().items():
        entries.setdefault(kind, {})[key] = value
    members = _cells(view, entries.get(journal.MEMBER, {}))
    tables = {name: TableBefore(*row) for name, row in entries.get(journal.TABLE, {}).items()}
    _check(view, members, tables)
    heads = {
        (job, context): _head_after(view, view.jobs[job], context, Head(*head))
        for job, context, head in entries.get(journal.HEAD, {}).values()
    }

    journal.open_or_continue(view)
    for job, run in members:
        journal.enrol(view, job, run)
    for name, before in tables.items():
        _restore_table(view, name, before)
    for (name, context), head in heads.items():
        view.state.put_head(name, context, head)
    for row in entries.get(journal.WATCH, {}).values():
        view.state.put_watch(watch_from(row))
    for (job, run), cell in members.items():
        view.board.put(job, run, _as_it_was(cell, view.board.cell(job.name, run)))
    for (job, run), cell in _cells(view, entries.get(journal.BYSTANDER, {})).items():
        if (job, run) not in members and view.board.cell(job.name, run).attempt == cell.attempt:
            view.board.put(job, run, cell)
    for run_id, times in entries.get(journal.TIMES, {}).items():
        view.board.put_times_back(view.state.run(int(run_id)), *times)
    built_since = [
        (child, theirs)
        for job, run in members
        for child, theirs in dependents(view, job, run)
        if (child, theirs) not in members
        and view.board.cell(child.name, theirs).attempt > last.attempt
    ]
    mark_stale(view, built_since, "it was built on a replay that has been reversed")
    cells = [touched(job, run) for job, run in sorted(members, key=lambda m: m[1].end)]
    outline = ReplayOutline("reversal", cells, [], sorted(tables), sorted(tables), [], [])
    view.state.changes.news.append(outline)


def _cells(view: View, entries: dict[str, Any]) -> dict[Write, Cell]:
    cells = {}
    for key, fields in entries.items():
        name, run = journal.cell_at(view, key)
        if (
            name not in view.jobs
            or view.jobs[name].batch != run.batch
            or not view.board.covers(run)
        ):
            cause = f"The last replay or undo cannot be reversed, as {name} has left its batch."
            raise Refusal(cause, _INSTEAD)
        cells[view.jobs[name], run] = cell_from(fields)
    return cells


def _check(view: View, members: dict[Write, Cell], tables: dict[str, TableBefore]) -> None:
    for job, run in members:
        if view.board.cell(job.name, run).status is Status.RUNNING:
            who = run.describe(job.name)
            raise Refusal(f"{who} is running.", "Let it end, or use `qvault batch stop`.")
    for name, before in tables.items():
        if before.state is None:
            raise Refusal(
                f"The last replay or undo cannot be reversed: what {name} held was not kept, "
                "because of its `history`, its `history_max_rows` or the kind of table that it is.",
                _INSTEAD,
            )


def _head_after(view: View, job: Job, context: str, old: Head) -> Head:
    """Tables go back, but a file that the job overwrites still holds what it last wrote."""
    now = view.board.head(job, context)
    back = old._replace(furthest=now.furthest, durations=now.durations)
    whole = [table for table in view.shapes.targets(job) if table.whole]
    stays = [each for each in view.shapes.left_by(job) if each.whole]
    stays += (table for table in whole if table.outside)
    if not stays:
        return back
    in_step = old.run_id == now.run_id and len(view.catalog.batches[job.batch].contexts) == 1
    for table in () if in_step else whole:
        if not (table.outside or table.history):
            raise Refusal(
                f"The last replay or undo cannot be reversed: {job.name} wrote both {table.name}, "
                f"which would go back, and {stays[0].name}, which cannot.",
                _INSTEAD,
            )
    return back._replace(run_id=now.run_id, attempt=now.attempt)


def _restore_table(view: View, name: str, before: TableBefore) -> None:
    if away := away_of(view, name):
        unchecked = tuple(keep._replace(expected=()) for keep in away.saves)
        put_away(view, name, away._replace(saves=unchecked, fault=""))
    checks = before.left and not view.scope.discard_changes
    send_back(view, name, state_from(before.state), (before.left,) if checks else ())
    checkpoints.drop(view, view.state.trail(name))
    for row in before.trail:
        view.state.put_checkpoint(checkpoint_from(row))


def _as_it_was(cell: Cell, now: Cell) -> Cell:
    """What would run by itself is held, or it would at once undo the reversal."""
    cell = cell._replace(held=cell.owed or cell.status is Status.STALE)
    if cell.execution and now.attempt != cell.attempt:
        # The log may show more of this execution than the tables now hold.
        return cell._replace(attempt=now.attempt, since=now.attempt + 1)
    return cell
