"""Records a planned replay in the state: tables are sent back, and cells are owed again."""

import re
from collections.abc import Iterable, Mapping

from vault_engine.catalog.model import Job
from vault_engine.planner.arrivals import watch_of
from vault_engine.planner.history import checkpoints, journal
from vault_engine.planner.history.away import send_back
from vault_engine.planner.history.model import TableState
from vault_engine.planner.history.trails import (
    Write,
    cut_before,
    own_checkpoints,
    setup_sql,
    setup_statements,
)
from vault_engine.planner.news import ReplayOutline, Touched
from vault_engine.planner.obstacles import Lack
from vault_engine.planner.replay_steps import CellKey, Replay, ReplayStep, reopened, will_run
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import (
    FOREVER,
    BatchRun,
    Cell,
    Control,
    Redo,
    Status,
    context_columns,
)
from vault_engine.planner.view import View
from vault_engine.sql.model import Kind
from vault_engine.sql.names import quote_table
from vault_engine.sql.placeholders import render

_AS_A_QUERY = re.compile(r"\bAS[\s(]+(SELECT|WITH|VALUES|FROM|TABLE)\b", re.IGNORECASE)


def apply_replay(view: View, replay: Replay, *, in_scope: bool) -> None:
    """`in_scope` lets this run start the steps, whatever it was asked for."""
    cells = {key: view.board.cell(s.job.name, s.run) for key, s in replay.steps.items()}
    if replay.taken_back or any(
        cells[key].in_tables and not will_run(cells[key]) and step.run.business_date
        for key, step in replay.steps.items()
    ):
        journal.open_or_continue(view)
        for step in replay.steps.values():
            journal.enrol(view, step.job, step.run)
        if not _only_restarts(replay, cells):
            view.state.changes.news.append(_outline(view, replay))
    _turn_back_heads(view, replay)
    for key in replay.taken_back:
        _forget_files(view, replay.steps[key].job, replay.steps[key].run)
    for name in sorted(replay.writes.keys() | replay.emptied):
        if name in replay.emptied:
            _empty(view, view.shapes.table(name))
        else:
            _send_back(view, view.shapes.table(name), replay.writes[name].values())
    for key, step in replay.steps.items():
        cell = _taken_back(cells[key]) if key in replay.taken_back else cells[key]
        if step.runs:
            cell = _owed_again(view, step, cell)._replace(held=False)
            if key in replay.inexact or not will_run(cells[key]):
                cell = cell._replace(inexact=replay.inexact.get(key, ""))
        elif cell.ran or cell.owed:
            cell = _owed_again(view, step, cell)._replace(held=True, inexact="", note="")
        if cell != cells[key]:
            view.board.put(step.job, step.run, cell)
        if in_scope and step.runs:
            view.scope.extra.add(key)


def appended_files(view: View, job: Job, run: BatchRun) -> set[str]:
    """The files whose rows an `append` load loses when it goes back."""
    if not job.load or job.load.mode != "append" or not view.board.cell(job.name, run).in_tables:
        return set()
    if own := own_checkpoints(view, job.targets[0], job, run):
        return {path for each in own for path in each.files}
    watch = watch_of(view.state, job, run)
    return set(watch.files) if watch else set()


def why_no_checkpoint(view: View, table: TableShape, job: Job, run: BatchRun) -> Lack:
    if table.batch.event:
        return Lack.EVENT
    if table.out_of_reach:
        return Lack.OUT_OF_REACH
    if not table.history:
        return Lack.NO_HISTORY if table.keeps_nothing else Lack.NOT_CARRIED
    if table.name in view.too_large:
        return Lack.TOO_LARGE
    if 0 < view.board.cell(job.name, run).attempt <= view.last_attempt_without_history:
        return Lack.EARLIER_RELEASE
    dates = {each.at for each in view.state.trail(table.name)}
    return Lack.TOO_OLD if len(dates) >= table.history else Lack.NOT_KEPT


def _only_restarts(replay: Replay, cells: Mapping[CellKey, Cell]) -> bool:
    """Whether it takes out nothing but the work of one job that is half done."""
    return len(cells) == 1 and all(s.runs and cells[s.key].execution for s in replay.steps.values())


def _turn_back_heads(view: View, replay: Replay) -> None:
    """An overwritten table that goes back to a checkpoint holds an earlier date again."""
    for step in (replay.steps[key] for key in replay.taken_back):
        job, run = step.job, step.run
        head = view.board.head(job, run.context)
        whole = [table.name for table in view.shapes.targets(job) if table.whole]
        gone = whole and all(step.key in replay.writes.get(name, ()) for name in whole)
        if not gone or head.run_id != run.id or not run.business_date:
            continue
        run_id = attempt = 0
        for other in reversed(list(view.board.runs_after(run.batch, -FOREVER))):
            if other.context == run.context and (job.name, other.id) not in replay.taken_back:
                cell = view.board.cell(job.name, other)
                if cell.in_tables:
                    run_id, attempt = other.id, cell.attempt
                    break
        view.state.put_head(job.name, run.context, head._replace(run_id=run_id, attempt=attempt))


def _owed_again(view: View, step: ReplayStep, cell: Cell) -> Cell:
    if cell.status is Status.RUNNING:
        return cell
    if will_run(cell) and not (cell.failed and not cell.execution):
        asked = step.redo is Redo.RERUN and cell.redo is Redo.REBUILD
        return cell._replace(redo=Redo.RERUN) if asked else cell
    if will_run(cell):
        return reopened(cell, cell.redo)
    if not view.board.is_open(step.run):
        step.run.started_at = None
    if step.redo is Redo.RERUN:
        step.run.stopped.pop(view.catalog.stage_of(step.job).name, None)
    view.state.touch(step.run)
    return reopened(cell, step.redo, step.reason)


def _taken_back(cell: Cell) -> Cell:
    """A new execution starts with an empty log, and so from the top."""
    if cell.status is Status.RUNNING:
        return cell._replace(recalled=True)
    return cell._replace(
        left_nothing=True, execution="", since=0, rejected=False, undone=False, restated={}
    )


def _send_back(view: View, table: TableShape, writes: Iterable[Write]) -> None:
    cut = cut_before(view, table, writes)
    assert cut is not None
    trail, expected = view.state.trail(table.name), tuple[str, ...]()
    if cut.later and table.carried and cut.later[-1].after and not view.scope.discard_changes:
        expected = (cut.later[-1].after, cut.later[0].before)
    send_back(view, table.name, cut.state, expected)
    if cut.later and len(cut.later) < len(trail):
        last = trail[-len(cut.later) - 1]
        setup = tuple(file for each in cut.later for file in each.setup)
        after = "" if cut.state.then else cut.later[0].before
        view.state.put_checkpoint(last._replace(after=after, setup=(*last.setup, *setup)))
    checkpoints.drop(view, cut.later or trail)


def _empty(view: View, table: TableShape) -> None:
    """Back to what the setup files left in it."""
    if view.shapes.may_be_view(table.name) and all(w.statements for w in table.all_writers):
        return
    files = [setup.file for setup in view.catalog.setup]
    statements = setup_statements(view, table.name, files)
    project = view.catalog.project
    values, dialect = {"params": project.settings.params}, project.sql_context.dialect
    then = tuple(render(s.text, values, dialect) for s in statements if s.kind is Kind.DML)
    if any(s.verb == "CREATE" and _AS_A_QUERY.search(s.text) for s in statements):
        drop = f"DROP TABLE {quote_table(table.name, dialect)}"
        then = (drop, *setup_sql(view, table.name, files))
    send_back(view, table.name, TableState(empty=True, then=then))
    checkpoints.drop(view, view.state.trail(table.name))
    if table.name in view.state.controls(Control.STRAY_ROWS):
        view.state.set_control(Control.STRAY_ROWS, table.name, view.state.counters["attempt"])


def _forget_files(view: View, job: Job, run: BatchRun) -> None:
    watch = watch_of(view.state, job, run) if job.load else None
    if watch and (gone := appended_files(view, job, run)):
        files = {path: seen for path, seen in watch.files.items() if path not in gone}
        first = min(run, view.state.run(watch.run_id), key=lambda each: each.at)
        kept = watch.fingerprint if files else ""
        view.state.put_watch(watch._replace(files=files, run_id=first.id, fingerprint=kept))


def touched(job: Job, run: BatchRun) -> Touched:
    return Touched(job.name, run.business_date, context_columns(run.context))


def _outline(view: View, replay: Replay) -> ReplayOutline:
    rank = view.catalog.graph.rank
    steps = sorted(replay.steps.values(), key=lambda s: (s.run.end, s.run.id, rank[s.job.name]))
    running = [touched(step.job, step.run) for step in steps if step.runs]
    dropped = [touched(step.job, step.run) for step in steps if not step.runs]
    undoes = replay.undoes or not steps or not next(iter(replay.steps.values())).runs
    return ReplayOutline(
        "undo" if undoes else "replay",
        dropped if undoes else running,
        running if undoes else [],
        sorted({table.name for step in steps for table in view.shapes.written(step.job)}),
        sorted(replay.writes.keys() | replay.emptied),
        sorted(replay.shown),
        sorted(set(replay.inexact.values())),
    )
