"""The rules that keep a catch-up equal to running its dates one at a time."""

from collections.abc import Iterator, Sequence

from vault_engine.catalog.model import Job
from vault_engine.planner import reasons
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import REPLAYED, BatchRun
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Wait


def date_waits(view: View, job: Job, run: BatchRun) -> Iterator[Wait]:
    ties = view.ties[job]
    if ties.takes_turns:
        yield from _other_context(view, run)
    for written, writer in ties.fellow_writers:
        for owed in _owed_before(view, writer, run, None if written.shared else [run.context]):
            why = reasons.WriterBehind(writer.name, owed)
            yield Wait(Cause.EARLIER_DATE, why, on=(writer.name, owed.context))
    for table, reader in ties.followers:
        yield from _reader_behind(view, job, run, table, reader)


def _owed_before(
    view: View, job: Job, run: BatchRun, contexts: Sequence[str] | None
) -> list[BatchRun]:
    """Periods before the batch run's that the job owes, in those contexts or with None in any."""
    if contexts is None or len(contexts) == len(view.catalog.batches[job.batch].contexts) > 1:
        return view.board.owed_anywhere(job, run.start)
    firsts = (view.board.first_owed(job, context) for context in contexts)
    return [owed for owed in firsts if owed and owed.end <= run.start]


def _reader_behind(
    view: View, job: Job, run: BatchRun, table: TableShape | None, reader: Job
) -> Iterator[Wait]:
    """Without a table, `reader` follows the job by `order` or `after`."""
    batch = view.catalog.batches[reader.batch]
    if not view.coverage.aligned(run, batch):
        return
    contexts = None if table and table.shared else view.coverage.contexts(run, batch)
    for owed in _owed_before(view, reader, run, contexts):
        if job.settings.run_ahead and view.board.cell(reader.name, owed).redo not in REPLAYED:
            continue
        why = reasons.ReaderBehind(table.name if table else None, reader.name, owed)
        yield Wait(Cause.HELD_BACK, why, on=(reader.name, owed.context))


def _other_context(view: View, run: BatchRun) -> Iterator[Wait]:
    """One context at a time may use the tables that all share.

    The turn covers all of a batch's shared tables: with a turn for each, two contexts could
    each hold one that the other needs.
    """
    if turn := whose_turn(view, run):
        holder, why = turn
        if holder is not run:
            yield Wait(Cause.HELD_BACK, why, on=(why.user, why.run.context))


def whose_turn(view: View, run: BatchRun) -> tuple[BatchRun, reasons.OtherContextsTurn] | None:
    """The context that is using the batch's shared tables for the batch run's date, if any is."""
    claims = []
    for table in view.shapes.shared_tables.get(run.batch, ()):
        # A writer whose tables are still being made ready is not yet the holder.
        running = (theirs for w in table.writers for theirs in view.board.running.get(w.name, ()))
        holder = next(running, None) or view.coverage.holder(table, run.context)
        if holder and holder.at == run.at and (user := _still_using(view, table, holder)):
            claims.append((holder, reasons.OtherContextsTurn(table.name, user[0].name, user[1])))
    return min(claims, key=lambda claim: claim[0].id, default=None)


def _still_using(view: View, table: TableShape, holder: BatchRun) -> tuple[Job, BatchRun] | None:
    for writer in table.writers:
        if view.board.cell(writer.name, holder).owed and not view.board.why_inactive(
            writer, holder
        ):
            return writer, holder
    columns = table.batch.settings.context.keys()
    for reader, theirs in view.coverage.owing_readers(table, holder):
        # A reader of several contexts or periods cannot start until this turn is given up.
        if columns <= view.batch(theirs).settings.context.keys() and theirs.end <= holder.end:
            return reader, theirs
    return None


def overlap_waits(view: View, job: Job, run: BatchRun) -> Iterator[Wait]:
    """No table is written by two jobs at once, or read while its rows are being replaced."""
    if not (running := view.board.running):
        return
    for name in (*job.targets, *job.scratch):
        others = view.shapes.scratch_users.get(name) or view.shapes.table(name).writers
        for other in others:
            yield from (_overlap(other, r, name, writes=True) for r in running.get(other.name, ()))
    for table in view.shapes.left_by(job):
        for other in table.writers:
            for theirs in running.get(other.name, ()):
                if table.shared or theirs.context == run.context:
                    yield _overlap(other, theirs, table.name, writes=True)
    for table in [*view.shapes.targets(job), *view.shapes.left_by(job)]:
        for reader in table.readers:
            for theirs in running.get(reader.name, ()):
                if _same_rows(view, table, run, reader, theirs):
                    yield _overlap(reader, theirs, table.name, writes=False)
    for table in [*view.shapes.written_sources(job), *view.shapes.taken_by(job)]:
        for writer in table.writers:
            for theirs in running.get(writer.name, ()):
                if _same_rows(view, table, theirs, job, run):
                    yield _overlap(writer, theirs, table.name, writes=True)


def _same_rows(
    view: View, table: TableShape, written: BatchRun, reader: Job, read: BatchRun
) -> bool:
    if not table.shared and written.context not in view.coverage.contexts(read, table.batch):
        return False
    later = view.coverage.aligned(read, table.batch) and written.start >= read.end
    return not (later and table.keeps_dates_apart(reader))


def _overlap(other: Job, theirs: BatchRun, table: str, *, writes: bool) -> Wait:
    why = reasons.TableInUse(table, other.name, theirs, writes)
    return Wait(Cause.OVERLAP, why, on=(other.name, theirs.context))
