"""Keeps each table's trail: a checkpoint before every write, and the digest after it."""

from collections.abc import Collection, Mapping

from vault_engine.catalog.model import Job
from vault_engine.planner.history import journal
from vault_engine.planner.history.away import new_snapshot, tables_away
from vault_engine.planner.history.model import NO_TABLE, Arrival, Checkpoint, Move
from vault_engine.planner.history.trails import later_writes, own_checkpoints, setup_statements
from vault_engine.planner.news import NotKeepable, TooLarge
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import BatchRun, Control, Status
from vault_engine.planner.view import View
from vault_engine.sql.model import Kind


def add_checkpoints(view: View, job: Job, run: BatchRun, moves: dict[str, Move]) -> None:
    """Call it before the cell is marked as running."""
    cell = view.board.cell(job.name, run)
    continues = cell.in_tables and bool(cell.execution or run.business_date)
    for table in (table for table in view.shapes.written(job) if table.history):
        move = moves.get(table.name, Move(table.name))
        move = move._replace(may_be_view=view.shapes.may_be_view(table.name))
        own = own_checkpoints(view, table.name, job, run) if continues else []
        if cell.inexact or (continues and not own) or _holds_later_dates(view, table, job, run):
            if own and cell.undone:
                moves[table.name] = move._replace(measure=True)
        elif own and own[-1] == view.state.trail(table.name)[-1]:
            moves[table.name] = move._replace(measure=True, continues=True)
        else:
            keep = new_snapshot(view, table.name, table.max_rows)
            spare = Checkpoint(keep.name, table.name, job=job.name, run_id=run.id)
            view.state.put_checkpoint(spare)
            moves[table.name] = move._replace(
                checkpoint=keep, continues=continues, only_added_to=table.only_appends
            )


def note_start(
    view: View,
    job: Job,
    run: BatchRun,
    moves: Mapping[str, Move],
    arrival: Arrival,
    files: Collection[str],
) -> None:
    """The job is about to write. A table that got no checkpoint loses its whole trail."""
    execution = view.board.cell(job.name, run).execution
    for table in view.shapes.written(job):
        journal.note_digest(view, table.name, "")
        move = moves.get(table.name, Move(table.name))
        kept = arrival.kept.get(move.checkpoint.name) if move.checkpoint else None
        if kept and kept.digest == NO_TABLE and table.out_of_reach:
            drop(view, view.state.trail(table.name))
        elif move.checkpoint and kept:
            _note_found(view, table, kept.digest)
            position = view.state.next("checkpoint")
            new = Checkpoint(move.checkpoint.name, table.name, position, job.name, run.id, run.at)
            view.state.put_checkpoint(
                new._replace(
                    execution=execution,
                    rows=kept.rows,
                    bytes=kept.bytes,
                    before=kept.digest,
                    midway=move.continues,
                    files=tuple(files),
                )
            )
            _prune(view, table)
            _note_size(view, table, too_large=False)
            if kept.digest != NO_TABLE:
                _note_within_reach(view, table)
        elif move.continues and not move.checkpoint:
            _note_found(view, table, arrival.digests.get(table.name, ""), resumed=True)
            for last in view.state.trail(table.name)[-1:]:
                taken = tuple(dict.fromkeys([*last.files, *files]))
                view.state.put_checkpoint(last._replace(execution=execution, after="", files=taken))
        else:
            drop(view, view.state.trail(table.name))
            if move.checkpoint and table.name not in arrival.out_of_reach:
                _note_size(view, table, too_large=True)


def note_end(
    view: View, job: Job, run: BatchRun, digests: Mapping[str, str], *, succeeded: bool
) -> None:
    for table in view.shapes.written(job) if digests else ():
        digest = digests.get(table.name, "")
        journal.note_digest(view, table.name, digest)
        for last in view.state.trail(table.name)[-1:]:
            if (last.job, last.run_id) == (job.name, run.id):
                view.state.put_checkpoint(last._replace(after=digest))
        by_commands = all(writer.command for writer in table.all_writers)
        if succeeded and digest and by_commands and table.outside != (digest == NO_TABLE):
            view.state.set_control(Control.NOT_A_TABLE, table.name, digest == NO_TABLE or None)
            view.forget_shapes()
        if digest not in ("", NO_TABLE):
            _note_within_reach(view, table)


def left_unmeasured(view: View, job: Job, execution: str) -> list[Checkpoint]:
    """The execution's checkpoints of carried tables, where it died before it could end."""
    carried = (table.name for table in view.shapes.written(job) if table.carried)
    last = (each for name in carried for each in view.state.trail(name)[-1:])
    return [
        each
        for each in last
        if each.execution == execution
        and each.before
        and not (each.after or each.midway or each.setup or each.table in tables_away(view))
        and not view.board.running.get(job.name)
    ]


def note_out_of_reach(view: View, name: str) -> None:
    """People hear of it once, and only of a table that was meant to have checkpoints."""
    table = view.shapes.table(name)
    if all(writer.command for writer in table.all_writers) and not table.carried:
        return
    drop(view, view.state.trail(name))
    if name not in view.state.controls(Control.OUT_OF_REACH):
        view.state.set_control(Control.OUT_OF_REACH, name, True)
        view.state.changes.news += [NotKeepable(name)] * bool(table.history)
        view.forget_shapes()


def _note_within_reach(view: View, table: TableShape) -> None:
    if table.name in view.state.controls(Control.OUT_OF_REACH):
        view.state.set_control(Control.OUT_OF_REACH, table.name, None)
        view.forget_shapes()


def note_nothing_written(view: View, job: Job, run: BatchRun) -> None:
    """The next attempt takes a new checkpoint, which keeps any repair made by hand meanwhile."""
    for table in view.shapes.written(job):
        last = view.state.trail(table.name)[-1:]
        execution = view.board.cell(job.name, run).execution
        drop(view, [each for each in last if each.execution == execution and not each.midway])


def watched_in_setup(view: View) -> set[str]:
    written = {t for setup in view.catalog.setup for s in setup.statements for t in s.writes}
    return {
        table for table in written if view.state.trail(table) or journal.table_before(view, table)
    }


def note_setup(view: View, table: str, file: str, before: str, after: str) -> None:
    """Rows that a setup file changed may be a repair, which going back would lose."""
    repairs = any(s.kind is Kind.DML for s in setup_statements(view, table, [file]))
    if before != after:
        journal.note_setup(view, table, file, before, after)
    for last in view.state.trail(table)[-1:] if before != after else ():
        disturbed = last.disturbed or repairs or last.after not in ("", before)
        changed = last._replace(after=after, disturbed=disturbed, setup=(*last.setup, file))
        view.state.put_checkpoint(changed)


def note_rows_kept(view: View, job: Job, run: BatchRun) -> None:
    """No replay would write again the rows of a job that was skipped half-way."""
    for table in view.shapes.written(job):
        for each in own_checkpoints(view, table.name, job, run) if table.carried else ():
            view.state.put_checkpoint(each._replace(disturbed=True))


def can_go_back(view: View, job: Job, run: BatchRun) -> bool:
    """Whether its carried tables can go back to its own checkpoints, with nothing else lost."""
    trails = [view.state.trail(t.name) for t in view.shapes.written(job) if t.carried]
    return bool(trails) and all(
        trail
        and (trail[-1].job, trail[-1].run_id) == (job.name, run.id)
        and not (trail[-1].midway or trail[-1].disturbed)
        for trail in trails
    )


def is_as_left(view: View, digests: Mapping[str, str]) -> bool:
    """Whether, as far as is known, nobody has changed the tables since their last writes."""
    last = (each for table in digests for each in view.state.trail(table)[-1:])
    return all(each.after in ("", digests[each.table]) and not each.disturbed for each in last)


def drop(view: View, checkpoints: Collection[Checkpoint]) -> None:
    for each in reversed(list(checkpoints)):
        view.state.put_checkpoint(Checkpoint(each.name, each.table))


def unneeded(view: View) -> list[Checkpoint]:
    """The spare snapshots that the ledger has saved, and that nothing refers to."""
    spares = view.state.archive.spare_checkpoints()
    needed = set(journal.snapshots_needed(view)) if spares else set()
    for away in tables_away(view).values():
        needed.update((keep.name for keep in away.saves), filter(None, [away.home.snapshot]))
    moving = {table for table, away in tables_away(view).items() if away.mover}
    return [
        each
        for each in spares
        if each.name not in needed and each.table not in moving and not _is_being_taken(view, each)
    ]


def _is_being_taken(view: View, spare: Checkpoint) -> bool:
    run = view.state.run(spare.run_id) if spare.run_id else None
    return run is not None and view.board.cell(spare.job, run).status is Status.RUNNING


def _holds_later_dates(view: View, table: TableShape, job: Job, run: BatchRun) -> bool:
    if table.whole and run.business_date and not view.state.trail(table.name):
        holder = view.coverage.holder(table, run.context)
        if holder and (holder.at > run.at or (holder is run and job is table.writers[0])):
            return True
    return bool(later_writes(view, table, job, run))


def _note_found(view: View, table: TableShape, digest: str, *, resumed: bool = False) -> None:
    for last in view.state.trail(table.name)[-1:] if table.carried and digest else ():
        if resumed and digest == last.before:
            # Someone has undone the job's work exactly, so going back would lose nothing.
            view.state.put_checkpoint(last._replace(disturbed=False))
        elif last.after not in ("", digest):
            view.state.put_checkpoint(last._replace(disturbed=True, after=digest))


def _prune(view: View, table: TableShape) -> None:
    trail = view.state.trail(table.name)
    if not table.batch.calendar:
        each_request = len(table.all_writers) * len(table.batch.contexts)
        drop(view, trail[: -table.history * each_request])
    elif len(trail) > table.history and trail[-1].at != trail[-2].at:
        oldest = sorted({each.at for each in trail})[-table.history :][0]
        drop(view, trail[: next(n for n, each in enumerate(trail) if each.at >= oldest)])


def _note_size(view: View, table: TableShape, *, too_large: bool) -> None:
    if too_large != (table.name in view.state.controls(Control.TOO_LARGE)):
        view.state.set_control(Control.TOO_LARGE, table.name, too_large or None)
        if too_large:
            view.state.changes.news.append(TooLarge(table.name, table.max_rows or 0))
