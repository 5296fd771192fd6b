"""Weighs all the rules for one lane: it is ready, it waits, or its date is settled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from vault_engine.catalog.model import Job
from vault_engine.common.clock import format_duration
from vault_engine.planner import outcomes, reasons
from vault_engine.planner.board import Lane
from vault_engine.planner.date_rules import date_waits, overlap_waits
from vault_engine.planner.history import moves
from vault_engine.planner.history.going_back import apply_replay
from vault_engine.planner.job_rules import may_lapse, own_waits
from vault_engine.planner.replay import replay_for_turn
from vault_engine.planner.requests import settle_if_unchanged
from vault_engine.planner.source_rules import order_waits, source_waits
from vault_engine.planner.stage_rules import gate_wait, stage_waits
from vault_engine.planner.state import BatchRun, Redo, Status
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Grip, Settlement, Standing, Wait
from vault_engine.planner.wording.refusals import ReplayRefused
from vault_engine.planner.wording.waits import why_it_waits


@dataclass(frozen=True)
class Gate:
    """A stage's `validate_sql` that is due to be asked."""

    run: BatchRun
    stage: str
    sql: str
    values: dict[str, object]


class Judge:
    def __init__(self, view: View, standings: Mapping[Lane, Standing]) -> None:
        """`standings` are the other lanes', which the planner keeps up to date."""
        self.view, self.board, self.standings = view, view.board, standings
        self.gates: dict[tuple[int, str], Gate] = {}

    def standing(self, job: Job, run: BatchRun) -> Standing | None:
        """None if the date was settled, or the board changed so that the lane is due again."""
        view, cell = self.view, self.board.cell(job.name, run)
        for theirs in self.board.running.get(job.name, ()):
            if theirs.context == run.context:
                return Standing(job, run, Wait(Cause.RUNNING, reasons.IsRunning(), live=True))
        inactive = self.board.why_inactive(job, run)
        upstream = source_waits(view, job, run)
        upstream += order_waits(view, job, run) if view.ties[job].ordered_after else ()
        if inactive or cell.redo is Redo.CHECK:
            found = self._weigh(job, run, upstream)
            if found is None and cell.redo is Redo.CHECK and settle_if_unchanged(view, job, run):
                return None
            if found or inactive:
                return self._conclude(job, run, found or Settlement(Status.SKIPPED, inactive or ""))
        found = self._weigh(
            job,
            run,
            chain(
                own_waits(view, job, run),
                upstream,
                stage_waits(view, job, run),
                overlap_waits(view, job, run),
                moves.table_waits(view, job, run),
                # Of the waits that will end, the last counts, and these end last.
                date_waits(view, job, run),
            ),
        )
        stuck = isinstance(found, Settlement) or (found and found.stuck)
        if not stuck and not view.scope.has(job, run, cell):
            wait = Wait(Cause.NOT_SELECTED, reasons.NotSelected())
            return Standing(job, run, wait, stuck=True)
        return self._conclude(job, run, found) if found else self._last_checks(job, run)

    def _conclude(self, job: Job, run: BatchRun, found: Standing | Settlement) -> Standing | None:
        if isinstance(found, Standing):
            patience, cell = job.settings.give_up_after, self.board.cell(job.name, run)
            late = patience is not None and self.view.now >= run.due + patience
            root = found.root.wait
            if patience is None or not (late and found.stuck and root and found.wait):
                return found
            if (
                cell.failed
                or cell.version
                or root.cause in (Cause.NOT_SELECTED, Cause.NOT_REQUESTED)
            ):
                return found
            why = why_it_waits(found.wait.reason, run)
            note = f"given up {format_duration(patience)} after it was due: it {why}"
            found = Settlement(Status.MISSED, note)
        outcomes.settle(self.view, job, run, found)
        return None

    def _last_checks(self, job: Job, run: BatchRun) -> Standing | None:
        view, cell = self.view, self.board.cell(job.name, run)
        if wait := gate_wait(view, job, run):
            stage = view.catalog.stage_of(job)
            if wait.live and stage.validate_sql:
                gate = Gate(run, stage.name, stage.validate_sql, view.values(run))
                self.gates[run.id, stage.name] = gate
            return self._conclude(job, run, Standing(job, run, wait, stuck=not wait.live))
        try:
            if replay := replay_for_turn(view, job, run):
                apply_replay(view, replay, in_scope=True)
                self.board.nudged_lanes.add((job.name, run.context))
                return None
        except ReplayRefused as refusal:
            wait = Wait(Cause.REFUSED, reasons.Obstructed(refusal.obstacle))
            return Standing(job, run, wait, stuck=True)
        reload = cell.redo is Redo.RERUN and not (job.load and view.sight(job, run).lacking)
        if job.load and not reload and view.already_loaded(job, run):
            outcomes.succeed_without_running(view, job, run, "its file has not changed")
            return None
        return Standing(job, run)

    def _weigh(
        self, job: Job, run: BatchRun, waits: Iterable[Wait | Settlement]
    ) -> Standing | Settlement | None:
        """The wait that matters most: one that nothing in this run will end, if there is one."""
        stuck = live = last_resort = None
        for wait in waits:
            if isinstance(wait, Settlement):
                return wait
            if stuck:
                continue
            if wait.grip is Grip.LAST_RESORT:
                last_resort = wait
                continue
            other = self.standings.get(wait.on) if wait.on else None
            if wait.grip is Grip.SOFT and other and other.stuck and not other.held_back:
                lapsing = self._until_it_lapses(run, wait, other.root)
                if lapsing is None:
                    continue
                wait = lapsing
                other = self.standings.get(wait.on) if wait.on else None
            if other.stuck if other else not (wait.on or wait.live):
                stuck = wait
            else:
                live = wait
        chosen = stuck or live or last_resort
        return self.behind(job, run, chosen) if chosen else None

    def behind(self, job: Job, run: BatchRun, wait: Wait) -> Standing:
        if wait.on is None:
            return Standing(job, run, wait, stuck=not wait.live)
        other = self.standings.get(wait.on)
        if other is None or not other.stuck:
            return Standing(job, run, wait)
        held_back = wait.cause is Cause.HELD_BACK or other.held_back
        return Standing(job, run, wait, stuck=True, behind=other.root, held_back=held_back)

    def _until_it_lapses(self, run: BatchRun, wait: Wait, root: Standing) -> Wait | None:
        """A source stuck on an earlier date that is about to close will still deliver this one."""
        if root.wait is None or root.run.end > run.start:
            return None
        view, lanes = self.view, iter(list[Lane]())
        if root.wait.cause is Cause.FILE and may_lapse(view, root.job, root.run):
            readers = view.coverage.owing_readers(view.shapes.table(root.job.targets[0]), root.run)
            lanes = ((reader.name, theirs.context) for reader, theirs in readers)
        elif root.wait.cause is Cause.FAILED and view.catalog.stage_of(root.job).partial:
            owed = self.board.tallies(root.run)[root.job.stage].owed
            others = ((name, root.run.context) for name in owed)
            lanes = (x for x in others if x not in self.standings or not self.standings[x].stuck)
        lane = next(lanes, None)
        return lane and Wait(Cause.HELD_BACK, wait.reason, on=lane)
