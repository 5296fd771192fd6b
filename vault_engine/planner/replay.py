"""Works out all that must go back, and run again, so that a job can run out of its turn.

A replay is not a mode. It takes rows out of tables and makes jobs owe dates again; the ordinary
rules then run them in order, and resume them after a failure.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from vault_engine.catalog.model import Job
from vault_engine.planner import may_repeat, obstacles, rebuilds
from vault_engine.planner.dependents import dependents
from vault_engine.planner.history.going_back import appended_files, why_no_checkpoint
from vault_engine.planner.history.trails import (
    Write,
    cut_before,
    cut_for_reader,
    later_writes,
    own_checkpoints,
    unseen_writes,
    writes_of,
    writes_since,
)
from vault_engine.planner.may_repeat import needed
from vault_engine.planner.repeats import repeats, resumes
from vault_engine.planner.replay_steps import CellKey, Replay, ReplayStep, will_run
from vault_engine.planner.shapes import TableShape
from vault_engine.planner.state import FOREVER, REPLAYED, BatchRun, Redo
from vault_engine.planner.view import View
from vault_engine.planner.wording.refusals import ReplayRefused


@dataclass(frozen=True)
class _Ways:
    """What is done about the tables that turned out to have no checkpoint."""

    rebuilt: frozenset[str] = frozenset()
    inexact: frozenset[str] = frozenset()
    in_any_order: bool = False
    """A table that is only added to takes in a missed date without going back."""


class _Uncovered(Exception):
    def __init__(self, step: ReplayStep, table: TableShape, *, writes: bool) -> None:
        self.step, self.table, self.writes = step, table, writes


def plan_replay(
    view: View, seeds: Iterable[ReplayStep], *, undo_from: float | None = None
) -> Replay:
    """Changes nothing. Raises ReplayRefused, naming the table, if some step cannot be exact.

    With `undo_from`, work for periods that end after that instant is taken out and not run again.
    """
    seeds, ways, scope = list(seeds), _Ways(), view.scope
    cells = (view.board.cell(seed.job.name, seed.run) for seed in seeds)
    accepted = scope.inexact or any(cell.inexact and cell.owed for cell in cells)
    while True:
        plan = _Plan(view, ways, undo_from)
        try:
            return plan.complete(seeds)
        except _Uncovered as lack:
            step, table = lack.step, lack.table
            if scope.rebuild and _may_rebuild(table) and table.name not in ways.rebuilt:
                ways = replace(ways, rebuilt=ways.rebuilt | {table.name})
            elif accepted and step.runs and table.name not in ways.inexact:
                ways = replace(ways, inexact=ways.inexact | {table.name})
            else:
                raise ReplayRefused(_no_checkpoint(view, lack)) from None
        except ReplayRefused:
            if ways.in_any_order or not plan.went_back_for_a_missed_date:
                raise
            ways = replace(ways, in_any_order=True)


def replay_for_turn(view: View, job: Job, run: BatchRun) -> Replay | None:
    """For owed work whose turn has come. None if it can simply start. Raises ReplayRefused."""
    cell = view.board.cell(job.name, run)
    if view.ties[job].keeps_to_its_date and will_run(cell):
        return None
    replay = plan_replay(view, [ReplayStep(job, run, cell.redo)])
    alone = len(replay.steps) <= 1 and not replay.taken_back
    return None if alone and (cell.inexact or not replay.inexact) else replay


def _may_rebuild(table: TableShape) -> bool:
    return table.batch.calendar is not None and not table.out_of_reach


def _no_checkpoint(view: View, lack: _Uncovered) -> obstacles.NoCheckpoint:
    job, run, table = lack.step.job, lack.step.run, lack.table
    would_double = lack.writes and view.board.cell(job.name, run).in_tables
    return obstacles.NoCheckpoint(
        needed(lack.step),
        table.name,
        why_no_checkpoint(view, table, job, run),
        table.max_rows if table.name in view.too_large else table.history,
        taken_out=not lack.step.runs,
        may_rebuild=_may_rebuild(table),
        may_be_inexact=lack.step.runs and (job.traits.repeatable or not would_double),
    )


class _Plan:
    """One try at closing a set of steps over all that they need."""

    def __init__(self, view: View, ways: _Ways, undo_from: float | None) -> None:
        self.view, self.ways, self.undo_from = view, ways, undo_from
        self.replay = Replay(undoes=undo_from is not None)
        self.went_back_for_a_missed_date = False
        self._queue: list[ReplayStep] = []
        self._dropped: set[CellKey] = set()
        self._newly_dropped: list[CellKey] = []

    def complete(self, seeds: list[ReplayStep]) -> Replay:
        for step in seeds:
            self._add(step, asked=True)
        refilled: set[tuple[str, int]] = set()
        while self._queue:
            while self._queue:
                self._visit(self._queue.pop())
            for step in [step for step in self.replay.steps.values() if not step.runs]:
                if step.key not in refilled:
                    refilled.add(step.key)
                    self._refill(step)
        self.replay.shown -= self.replay.writes.keys()
        return self.replay

    def _add(self, step: ReplayStep, *, asked: bool = False, takes_back: bool = False) -> None:
        """Work that is owed anyway is left alone, unless its rows must go."""
        replay, cell = self.replay, self.view.board.cell(step.job.name, step.run)
        takes_back |= not step.runs
        if step.key not in replay.steps and (asked or takes_back or not will_run(cell)):
            replay.steps[step.key] = step
            self._newly_dropped += [] if step.runs else [step.key]
            self._queue.append(step)
        elif takes_back and step.key not in replay.taken_back:
            self._queue.append(replay.steps[step.key])
        if takes_back:
            replay.taken_back.add(step.key)

    def _visit(self, step: ReplayStep) -> None:
        view, job, run = self.view, step.job, step.run
        cell = view.board.cell(job.name, run)
        if not step.runs:
            self._take_out(step)
            return
        if not will_run(cell):
            may_repeat.check_allowed(view, step)
            may_repeat.check_able(view, step)
            if gone := ", ".join(may_repeat.files_gone(view, job, run)):
                self.replay.drops_files = True
                self.replay.cautions.add(f"{run.describe(job.name)} no longer has {gone}.")
        for table in view.shapes.looked_at(job):
            self._look(step, table, replayed=not will_run(cell) or cell.redo in REPLAYED)
        self._add_all(rebuilds.for_handovers(view, job, run, self.replay.steps))
        over = cell.in_tables and (step.key in self.replay.taken_back or self._starts_over(step))
        if over:
            may_repeat.check_effects(view, step)
        tables = view.shapes.written(job)
        if inexact := next((t.name for t in tables if t.name in self.ways.inexact), None):
            self._write_inexactly(step, inexact, over=over)
        elif step.key in self.replay.taken_back or self._must_go_back(step, over=over):
            self._go_back(step)
        for table in view.shapes.targets(job):
            if table.by_date:
                self._add_all(rebuilds.later_writers(view, job, run, table))
            elif table.whole and step.key not in self.replay.writes.get(table.name, ()):
                self._add_all(rebuilds.for_writer(view, job, run, table, self.replay.steps))
                if over and (first := rebuilds.clearer(view, job, run, table)):
                    self._add(first)

    def _add_all(self, steps: Iterable[ReplayStep]) -> None:
        for step in steps:
            self._add(step)

    def _starts_over(self, step: ReplayStep) -> bool:
        """Whether it would write again what it has written."""
        view, job, run = self.view, step.job, step.run
        if view.board.cell(job.name, run).execution:
            return not resumes(view, job, run)
        return not view.on_request(view.batch(run)) or repeats(view, job, run, step.redo)

    def _look(self, step: ReplayStep, table: TableShape, *, replayed: bool) -> None:
        """Sees to it that the step finds a source as it stood on its date."""
        view, job, run = self.view, step.job, step.run
        unseen = unseen_writes(view, table, job, run, replayed=replayed)
        inexact = table.name in self.ways.inexact
        if unseen and table.name in self.ways.rebuilt:
            self._rebuild(table, step)
        elif unseen and not inexact and cut_for_reader(view, table, unseen, run):
            self.replay.shown.add(table.name)
        elif table.whole:
            if replayed or not any(writer.settings.run_ahead for writer in table.writers):
                self._add_all(rebuilds.for_reader(view, job, run, table, self.replay.steps))
        elif unseen and not inexact:
            raise _Uncovered(step, table, writes=False)
        elif inexact:
            self.replay.inexact[step.key] = table.name
            if unseen and table.carried and all(w.traits.repeatable for w in table.all_writers):
                self._add_all(rebuilds.for_reader(view, job, run, table, self.replay.steps))

    def _must_go_back(self, step: ReplayStep, *, over: bool) -> bool:
        view, job, run = self.view, step.job, step.run
        cell, must = view.board.cell(job.name, run), False
        for table in view.shapes.written(job):
            if table.by_date or not (table.carried or table.history):
                continue
            later = later_writes(view, table, job, run)
            if not (over or later) or (cell.undone and not (later and job.traits.repeatable)):
                continue
            covered = cut_before(view, table, [(job, run)] * cell.in_tables + later) is not None
            if table.whole:
                must |= covered
            elif table.only_appends and not over and (self.ways.in_any_order or not covered):
                continue
            elif covered or later or not (cell.execution and _is_vouched_for(job)):
                self.went_back_for_a_missed_date |= table.only_appends and not over
                must = True
        return must

    def _go_back(self, step: ReplayStep) -> None:
        """All the step's tables go back to before it, and so does whatever wrote to them since."""
        view, job, run = self.view, step.job, step.run
        self.replay.taken_back.add(step.key)
        own = [(job, run)] * view.board.cell(job.name, run).in_tables
        for table in view.shapes.written(job):
            if table.name in self.ways.rebuilt:
                self._rebuild(table, step)
                continue
            if step.key in self.replay.writes.get(table.name, ()):
                continue
            by_delete = table.goes_back_by_delete
            writes = own if by_delete else own + later_writes(view, table, job, run)
            if not writes or (table.by_date and not by_delete and step.runs):
                continue
            if (cut := cut_before(view, table, writes)) is None:
                if table.whole:
                    continue
                raise _Uncovered(step, table, writes=True)
            following = writes_of(view, cut.later)
            # Rows of a job that has left the project would not be written again either.
            foreign = len(following) < len(cut.later) or any(c.disturbed for c in cut.later)
            if foreign and table.carried and not view.scope.discard_changes:
                raise ReplayRefused(obstacles.ChangedOutside(needed(step), table.name))
            for other, theirs in following:
                if not theirs.business_date and (other, theirs) != (job, run):
                    self._check_request_can_be_repeated(step, table, other, theirs, following)
            self._take_back(table, [*writes, *following])

    def _check_request_can_be_repeated(
        self, step: ReplayStep, table: TableShape, job: Job, run: BatchRun, following: list[Write]
    ) -> None:
        """Without a calendar only a job's last work can be done over, and only on the same data."""
        view, cell = self.view, self.view.board.cell(job.name, run)
        only_the_last = following.count((job, run)) <= len(
            own_checkpoints(view, table.name, job, run)
        )
        if not (only_the_last and (cell.execution or repeats(view, job, run, Redo.REBUILD))):
            raise _Uncovered(step, table, writes=True)

    def _take_back(self, table: TableShape, writes: Iterable[Write]) -> None:
        known = self.replay.writes.setdefault(table.name, {})
        for job, run in writes:
            if (job.name, run.id) in known:
                continue
            known[job.name, run.id] = (job, run)
            step = self._step(job, run, f"bring {table.name} forward again")
            self._add(step, takes_back=True)
            if self.replay.steps[step.key].runs and job.load:
                there = self.view.sight(job, run).stats
                for path in appended_files(self.view, job, run) - there.keys():
                    raise ReplayRefused(obstacles.FileGone(needed(step), path, one_of_several=True))

    def _step(self, job: Job, run: BatchRun, reason: str) -> ReplayStep:
        """What a failed job left on a date that has closed without it is only taken out."""
        cell = self.view.board.cell(job.name, run)
        undone = self.undo_from is not None and run.business_date and run.end > self.undo_from
        runs = (cell.ran or cell.owed) and not undone
        return ReplayStep(job, run, Redo.REBUILD, reason, runs=runs)

    def _rebuild(self, table: TableShape, step: ReplayStep) -> None:
        """Its keys may come out otherwise, so all that was built on it runs again too."""
        if table.name in self.replay.emptied:
            return
        if any(writer.batch != table.batch.name for writer in table.all_writers):
            raise _Uncovered(step, table, writes=True)
        self.replay.emptied.add(table.name)
        queue = writes_since(self.view, table, -FOREVER, table.batch.contexts)
        self._take_back(table, queue)
        seen = {(job.name, run.id) for job, run in queue}
        while queue:
            for job, run in dependents(self.view, *queue.pop()):
                ran = run.business_date and self.view.board.cell(job.name, run).ran
                if ran and (job.name, run.id) not in seen:
                    seen.add((job.name, run.id))
                    queue.append((job, run))
                    self._add(self._step(job, run, f"follow {table.name}, which is rebuilt"))

    def _write_inexactly(self, step: ReplayStep, inexact: str, *, over: bool) -> None:
        """With no going back, a job runs again only if its SQL looks as if it may."""
        view, job, run = self.view, step.job, step.run
        self.replay.inexact[step.key] = inexact
        carried = [table for table in view.shapes.targets(job) if table.carried]
        for table in carried:
            self._add_all(rebuilds.for_writer(view, job, run, table, self.replay.steps))
        if job.traits.repeatable or not over or view.board.cell(job.name, run).execution:
            return
        if not carried or not all(table.cleared_before(job) for table in carried):
            earlier = step.after[1] if step.after and step.after[0] is job else None
            raise ReplayRefused(obstacles.NotRepeatable(needed(step), earlier))
        self._add_all(filter(None, (rebuilds.clearer(view, job, run, t) for t in carried)))

    def _take_out(self, step: ReplayStep) -> None:
        view, job, run = self.view, step.job, step.run
        may_repeat.check_effects(view, step)
        self._go_back(step)
        if self.undo_from is None:
            return
        may_repeat.check_allowed(view, step)
        # The other writers of an overwritten table could not pass the undone date to fill it.
        whole = (table for table in view.shapes.targets(job) if table.whole)
        fellows = [(writer, run) for table in whole for writer in table.writers]
        for child, theirs in [*fellows, *dependents(view, job, run)]:
            cell = view.board.cell(child.name, theirs)
            if theirs.business_date and (cell.ran or cell.in_tables):
                self._add(ReplayStep(child, theirs, Redo.RERUN, runs=False))

    def _refill(self, step: ReplayStep) -> None:
        """The rows that a step replaced come back when the writers before it run again."""
        view, job, run = self.view, step.job, step.run
        cell = view.board.cell(job.name, run)
        dropped = self._dropped
        dropped.update(self._newly_dropped)
        self._newly_dropped.clear()
        for table in view.shapes.targets(job) if cell.in_tables else ():
            if table.by_date:
                for writer in table.writers[: table.writers.index(job)]:
                    if view.board.cell(writer.name, run).ran:
                        self._add(self._step(writer, run, f"fill {table.name} again"))
            if (
                not table.whole
                or table.outside
                or step.key in self.replay.writes.get(table.name, ())
            ):
                continue
            holder = view.coverage.holder(table, run.context)
            # The checkpoints may reach back only to a date that is undone too.
            falls_short = run.business_date and table.name in self.replay.writes
            if (holder is not run and not falls_short) or (table.timeless and cell.ran):
                continue
            steps = rebuilds.last_written(view, table, run, dropped)
            earlier = any(each.run is not run for each in steps)
            cannot_be_emptied = table.out_of_reach or (not run.business_date and cell.version)
            if (table.timeless and earlier) or (cannot_be_emptied and not steps):
                raise _Uncovered(step, table, writes=True)
            if steps or table.shared or len(table.batch.contexts) == 1:
                self._add_all(steps)
                ends = (each.run.end for each in steps)
                self.replay.refills_until = max([self.replay.refills_until, *ends])
                self.replay.emptied.update([] if steps else [table.name])
            elif all(
                (job.name, other.id) in dropped or not view.board.cell(job.name, other).in_tables
                for other in view.board.runs_after(run.batch, -FOREVER)
            ):
                self.replay.emptied.add(table.name)
            else:
                raise _Uncovered(step, table, writes=True)


def _is_vouched_for(job: Job) -> bool:
    """Without a checkpoint, it may start from the top on the word of its author."""
    return bool(
        job.settings.repeatable or job.settings.on_change == "restart" or not job.statements
    )
