"""When a job's sources, and the jobs ordered before it, let it start."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from vault_engine.catalog.model import Edge, Handover, Job, Link
from vault_engine.planner import reasons
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import REPLAYED, BatchRun, Cell, Status
from vault_engine.planner.view import ENTITY, View
from vault_engine.planner.waits import Cause, Grip, Settlement, Wait
from vault_engine.planner.wording.waits import ordered_parent
from vault_engine.sql.model import DateFilter


@dataclass(slots=True)
class _Supply:
    """How one source stands for one reader and date."""

    lacking: list[Wait] = field(default_factory=list)
    """What must happen before it has a version."""
    pending: list[Wait] = field(default_factory=list)
    """What to wait for even if the reader can do without it."""
    missed: str | None = None
    spoiled: bool = False
    """It holds rows that failed a blocking check, so no reader can simply do without it."""


_DELIVERED = _Supply()


def source_waits(view: View, job: Job, run: BatchRun) -> list[Wait | Settlement]:
    either = job.settings.dependency_logic == "or"
    found: list[Wait | Settlement] = []
    choices: list[_Supply] = []
    for name in view.shapes.tracked(job):
        supply = _supply(view, job, run, name)
        required = job.sources[name].required
        if (required and not either) or supply.spoiled:
            if supply.missed:
                found.append(Settlement(Status.MISSED, supply.missed))
            found += supply.lacking
        else:
            found += (Wait(w.cause, w.reason, w.on, Grip.SOFT) for w in supply.lacking if w.on)
            choices += [supply] * required
        found += supply.pending
    if choices and all(supply.lacking or supply.missed for supply in choices):
        possible = [supply.lacking[0] for supply in choices if not supply.missed]
        if not possible:
            found.append(Settlement(Status.MISSED, "none of its sources was delivered"))
        for wait in possible[:1]:
            why = reasons.NeedsOneOf(view.shapes.required(job), wait.reason)
            found.append(Wait(wait.cause, why, wait.on, Grip.LAST_RESORT, subject=wait.subject))
    return found


def next_source(view: View, job: Job, run: BatchRun) -> Wait | None:
    """One of `source_waits` that is quickly seen, if there is such a one."""
    for table, writer in view.ties[job].needs:
        if view.board.cell(writer, run).owed:
            why = reasons.SourceOwed(writer, table, run)
            return Wait(Cause.SOURCE, why, on=(writer, run.context))
    return None


def order_waits(view: View, job: Job, run: BatchRun) -> Iterator[Wait | Settlement]:
    for edge in view.ties[job].ordered_after:
        if view.jobs[edge.parent].batch != job.batch:
            yield from _other_batch_waits(view, job, run, edge)
            continue
        parent, cell = view.jobs[edge.parent], view.board.cell(edge.parent, run)
        loose = edge.link is Link.ORDER and (
            view.shapes.is_dispensable(parent)
            or any(not job.sources[t].required for t in parent.targets if t in job.sources)
        )
        why = reasons.OrderedAfter(parent.name, edge.table, edge.link)
        if cell.owed:
            grip = Grip.SOFT if loose else Grip.HARD
            yield Wait(Cause.ORDER, why, on=(parent.name, run.context), grip=grip)
        elif not loose and _is_lost(cell):
            yield Settlement(Status.MISSED, f"{ordered_parent(why)}, was not delivered")


def _other_batch_waits(
    view: View, job: Job, run: BatchRun, edge: Edge
) -> Iterator[Wait | Settlement]:
    """Periods and contexts are matched as they are for a table."""
    name = edge.table or f"the output of {edge.parent}"
    handover = Handover(name, (edge.parent,), (job.name,), shared=False, overwritten=True)
    supply = _written_supply(view, job, run, view.shapes.stand_in(handover))
    if supply.missed:
        yield Settlement(Status.MISSED, supply.missed)
    for wait in (*supply.lacking, *supply.pending):
        if isinstance(wait.reason, reasons.SourceOwed):
            wait.cause = Cause.ORDER
            wait.reason = reasons.OrderedAfter(edge.parent, edge.table, edge.link)
        yield wait


def _is_lost(cell: Cell) -> bool:
    return not cell.ran and cell.status is not Status.SKIPPED


def _supply(view: View, job: Job, run: BatchRun, name: str) -> _Supply:
    if name in view.catalog.entities:
        if view.state.signal(ENTITY, name, run.business_date):
            return _DELIVERED
        return _Supply([Wait(Cause.ENTITY, reasons.EntityUnannounced(name), subject=name)])
    table = view.shapes.table(name)
    return _DELIVERED if _is_delivered(view, run, table) else _written_supply(view, job, run, table)


def _is_delivered(view: View, run: BatchRun, table: TableShape) -> bool:
    """The usual case: its writers have succeeded in this batch run, and owe no earlier one."""
    board = view.board
    for writer in table.writers:
        owed = board.owed.get((writer.name, run.context))
        if writer.batch != run.batch or (owed and owed[0].start < run.end):
            return False
        if board.cell(writer.name, run).status is not Status.SUCCESS:
            return False
    return True


def _written_supply(view: View, job: Job, run: BatchRun, table: TableShape) -> _Supply:
    name = table.name
    if not view.coverage.aligned(run, table.batch):
        latest = _latest_supply(view, run, table)
        if job.only_views:
            # A view holds no rows, so it need not wait for dates that its own readers hold back.
            latest.pending.clear()
        return latest
    supply, cover = _Supply(), view.coverage.cover(run, table.batch)
    if cover.gap:
        supply.lacking.append(gap_wait(view, cover.gap, table=name))
    for writer in table.writers:
        for theirs in cover.runs:
            cell = view.board.cell(writer.name, theirs)
            supply.spoiled |= cell.rejected and cell.status is not Status.SKIPPED
            if cell.owed:
                why = reasons.SourceOwed(writer.name, name, theirs)
                supply.lacking.append(Wait(Cause.SOURCE, why, on=(writer.name, theirs.context)))
            elif _is_lost(cell):
                supply.missed = f"it needs {name}, which {writer.name} did not deliver"
        supply.pending += _unfinished_dates(view, job, run, table, writer)
    return supply


def _unfinished_dates(
    view: View, job: Job, run: BatchRun, table: TableShape, writer: Job
) -> Iterator[Wait]:
    """A writer that owes this date or an earlier one."""
    for context in view.coverage.contexts(run, table.batch):
        owed = view.board.first_owed(writer, context)
        if owed is None or owed.start >= run.end:
            continue
        apart = table.by_date and table.filter_of(job) is DateFilter.EXACT and owed.end <= run.start
        # In a replay the table holds another date, or half of one: no reader may go without.
        cell = view.board.cell(writer.name, owed)
        unsound = cell.rejected or cell.redo in REPLAYED
        grip = Grip.HARD if unsound and not apart else Grip.SOFT
        why = reasons.SourceOwed(writer.name, table.name, owed)
        yield Wait(Cause.SOURCE, why, on=(writer.name, context), grip=grip)


def _latest_supply(view: View, run: BatchRun, table: TableShape) -> _Supply:
    """A source with no dates in common with its reader counts in its latest state."""
    supply = _Supply()
    for writer in table.writers:
        for context in view.coverage.contexts(run, table.batch):
            owed = view.board.first_owed(writer, context)
            present = view.board.head(writer, context).version or not writer.settings.active
            why = reasons.SourceOwed(writer.name, table.name, None)
            if owed:
                cell = view.board.cell(writer.name, owed)
                supply.spoiled |= cell.rejected
                unsound = cell.failed or cell.redo in REPLAYED or view.on_request(table.batch)
                if unsound or not present:
                    supply.lacking.append(Wait(Cause.SOURCE, why, on=(writer.name, context)))
                else:
                    wait = Wait(Cause.SOURCE, why, on=(writer.name, context), grip=Grip.SOFT)
                    supply.pending.append(wait)
            elif not present:
                never = reasons.SourceNeverWritten(writer.name, table.name, table.batch.name)
                supply.lacking.append(Wait(Cause.NOT_OPEN, never))
    return supply


def gap_wait(view: View, gap: reasons.Gap, *, table: str | None = None, stage: str = "") -> Wait:
    """For a job that reads `table` from another batch, or comes after its `stage`."""
    calendar, opens_at = view.catalog.batches[gap.batch].calendar, None
    if gap.period and calendar and calendar.settings.auto_init and gap.period.due > view.now:
        opens_at = gap.period.due
    return Wait(Cause.NOT_OPEN, reasons.NotOpened(gap, table, stage, opens_at))
