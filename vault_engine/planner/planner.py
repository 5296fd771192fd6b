"""The one planner. It keeps each lane's standing, and looks again only where a change reaches."""

import heapq
from collections import defaultdict

from vault_engine.catalog.model import Job
from vault_engine.planner import outcomes, reasons, starting
from vault_engine.planner.board import Lane
from vault_engine.planner.date_rules import whose_turn
from vault_engine.planner.history import moves
from vault_engine.planner.history.away import tables_away
from vault_engine.planner.history.model import Arrival, Errand
from vault_engine.planner.judging import Gate, Judge
from vault_engine.planner.partial_stages import close_partial_stages
from vault_engine.planner.priorities import Priorities, Priority
from vault_engine.planner.source_rules import next_source
from vault_engine.planner.stage_rules import next_in_stage, record_gate
from vault_engine.planner.staleness import restate
from vault_engine.planner.state import BatchRun, Status
from vault_engine.planner.turns import TurnQueue
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Grip, Standing, Wait
from vault_engine.planner.work import Result, Work

_OUTLAST_ARRIVALS = (Cause.SOURCE, Cause.STAGE)


class Planner:
    def __init__(self, view: View) -> None:
        self.view = view
        self.board = view.board
        self.standings: dict[Lane, Standing] = {}
        self._rules = Judge(view, self.standings)
        self._priorities = Priorities(view)
        self._waiters: dict[Lane, set[Lane]] = defaultdict(set)
        self._on_the_outside: set[Lane] = set()
        self._on_moving_tables: set[Lane] = set()
        self._turns: dict[tuple[str, float], TurnQueue] = defaultdict(TurnQueue)
        self._ready_for_turn: dict[tuple[str, float], set[Lane]] = defaultdict(set)
        self._turn_of: dict[Lane, tuple[str, float]] = {}
        self._turns_seen = -1
        self._due: list[tuple[float, int, Lane]] = []
        self._queued: set[Lane] = set()
        self._ready: list[tuple[Priority, int, Lane]] = []
        self._in_ready: dict[Lane, BatchRun] = {}
        self._failed_in_partial: set[tuple[int, int]] = set()
        for lane in self.board.owed:
            self._wake(lane)

    def advance(self) -> None:
        """Bring every standing up to date, settling what needs no worker."""
        while True:
            if self.board.changed_runs:
                restate(self.view, list(self.board.changed_runs.values()))
            self._drain()
            stages = self._failed_in_partial
            closed = stages and close_partial_stages(self.view, self.standings, stages)
            if not closed and not self._due:
                break
        self.board.record_statuses(self.view.now)

    def look_outside(self, *, only_live: bool = False) -> None:
        """Look again at whatever waits for a file or for the clock, or only what soon will not."""
        for lane in self._on_the_outside:
            if not (only_live and lane in self.standings and self.standings[lane].stuck):
                self._wake(lane)

    def ready(self) -> list[Standing]:
        """What could start now, in the order in which it would."""
        self._look_at_all_turns()
        found = [standing for standing in self.standings.values() if standing.wait is None]
        return sorted(found, key=lambda s: (self._priorities.of(s.job, s.run), s.run.id))

    def take(self, owner: str) -> Work | None:
        """Start the most urgent job that is ready."""
        self.advance()
        while self._ready:
            lane = heapq.heappop(self._ready)[2]
            queued_for = self._in_ready.pop(lane, None)
            if queued_for is None:
                continue
            # Whatever started since it was queued may now stand in its way.
            self._judge(lane, requeue=False)
            standing = self.standings.get(lane)
            if standing and standing.wait is None and standing.run is queued_for:
                return starting.claim(self.view, standing.job, standing.run, owner)
            self._wake(lane)
            self.advance()
        return None

    def prepared(self, work: Work, arrival: Arrival, *, cancelled: bool = False) -> Work | None:
        """Takes the outcome of the work's `moves`. Returns the work if it may now begin."""
        begun = starting.prepared(self.view, work, arrival, cancelled=cancelled)
        if arrival.out_of_reach:
            self.look_outside()
        for lane in self._on_moving_tables:
            self._wake(lane)
        return begun

    def errand(self, owner: str, *, idle: bool) -> Errand | None:
        """Tables to bring home before other work or, when there is none, after it."""
        self.advance()
        return moves.claim_errand(self.view, owner, idle=idle)

    def has_errands(self) -> bool:
        """Whether some table is yet to be brought home."""
        return any(not away.fault for away in tables_away(self.view).values())

    def errand_ended(self, errand: Errand, arrival: Arrival) -> None:
        moves.arrive(self.view, errand.moves, arrival, on_errand=True)
        self.look_outside()

    def finish(self, work: Work, result: Result) -> bool:
        if work.moves and not self.prepared(work, starting.supposed_arrival(work.moves)):
            return False
        counted = outcomes.finish(self.view, work, result)
        graph = self.view.catalog.graph
        if result.status is Status.SUCCESS:
            affected = self.view.ties[self.view.jobs[work.job.name]].loads_beside
        else:
            affected = [edge.child for edge in graph.children[work.job.name]]
        for name in affected:
            self._wake((name, work.batch_run.context))
        return counted

    def gates(self) -> list[Gate]:
        self.advance()
        return list(self._rules.gates.values())

    def answer(self, gate: Gate, is_open: bool, error: str | None = None) -> None:
        record_gate(self.view, self.view.state.run(gate.run.id), gate.stage, is_open, error)
        self._rules.gates.pop((gate.run.id, gate.stage), None)
        self.look_outside()

    def is_busy(self) -> bool:
        """Whether any selected work will start or end without outside help."""
        self._look_at_all_turns()
        live = [standing for standing in self.standings.values() if not standing.stuck]
        selected = (
            self.view.scope.has(s.job, s.run, self.board.cell(s.job.name, s.run)) for s in live
        )
        # Jobs that only wait for each other would otherwise keep a run going for ever.
        return any(selected) and any(s.wait is None or s.wait.on is None for s in live)

    def explain(self, job: Job, run: BatchRun) -> Standing | None:
        """The standing of any date that the job owes, with its truest cause."""
        self._look_at_all_turns()
        lane = (job.name, run.context)
        first = self.standings.get(lane)
        if first is None or not self.board.cell(job.name, run).owed:
            return None
        if first.run is run:
            self._judge(lane)
            return self.standings.get(lane)
        why = reasons.OwnDateFirst(first.run)
        return self._rules.behind(job, run, Wait(Cause.EARLIER_DATE, why, on=lane))

    def _wake(self, lane: Lane) -> None:
        if lane not in self._queued:
            self._queued.add(lane)
            owed = self.board.owed.get(lane)
            rank = self.view.catalog.graph.rank[lane[0]]
            heapq.heappush(self._due, (owed[0].end if owed else float("-inf"), rank, lane))

    def _drain(self) -> None:
        while True:
            if self.board.changed_lanes or self.board.nudged_lanes:
                self._hear_of_changes()
            if not self._due and not self._pass_turns():
                return
            lane = heapq.heappop(self._due)[2]
            self._queued.discard(lane)
            self._judge(lane)

    def _hear_of_changes(self) -> None:
        board = self.board
        changed, nudged = board.changed_lanes, board.nudged_lanes
        board.changed_lanes, board.nudged_lanes = set(), set()
        for lane in changed:
            before = self.standings.pop(lane, None)
            self._wake(lane)
            if self._waiters.get(lane) and not (before and self._has_only_started(before)):
                self._pass_on_waiters(lane, before)
                self._wake_waiters(lane)
        for lane in nudged:
            if not _is_parked(self.standings.get(lane)):
                self._wake(lane)

    def _pass_turns(self) -> bool:
        """Wakes the queued lanes that the turn has come to, or that are stuck as it cannot come."""
        for key, queue in list(self._turns.items()):
            if (first := queue.first()) is None:
                del self._turns[key]
            elif (turn := whose_turn(self.view, first[1])) is None:
                if not self._ready_for_turn[key]:
                    self._wake(first[0])
            else:
                holder, why = turn
                user = self.standings.get((why.user, why.run.context))
                noted = self.standings.get(first[0])
                all_of_them = _outlook(user)[1:] != _outlook(noted)[1:]
                for lane in queue.of_context(holder.context) or (queue if all_of_them else ()):
                    self._wake(lane)
        return bool(self._due)

    def _look_at_all_turns(self) -> None:
        """A queued lane's standing may name a turn that has long passed."""
        self.advance()
        if self._turns and self._turns_seen != self.board.puts:
            for lane in [lane for queue in self._turns.values() for lane in queue]:
                self._wake(lane)
            self.advance()
            self._turns_seen = self.board.puts

    def _has_only_started(self, before: Standing) -> bool:
        """Those who waited for a job that was ready still wait while it runs."""
        cell = self.board.cell(before.job.name, before.run)
        return before.wait is None and cell.status is Status.RUNNING

    def _pass_on_waiters(self, lane: Lane, before: Standing | None) -> None:
        """Once it has succeeded, those with plainly more to wait for are not judged anew.

        A whole later stage would otherwise be judged each time that the job it waits for ends.
        """
        if before is None or self.board.cell(lane[0], before.run).status is not Status.SUCCESS:
            return
        run, stage = before.run, self.view.catalog.stage_of(before.job).name
        for_its_stage = reasons.StageUnfinished(stage, lane[0])
        rest_of_stage = self._if_live(next_in_stage(self.view, before.job, run))
        for waiter in list(self._waiters[lane]):
            standing = self.standings.get(waiter)
            if not (standing and standing.wait and standing.run is run) or standing.stuck:
                continue
            reason, wait = standing.wait.reason, None
            if type(reason) is reasons.StageUnfinished and reason == for_its_stage:
                wait = rest_of_stage
            if standing.wait.on == lane:
                wait = wait or self._if_live(next_source(self.view, standing.job, run))
            if wait and wait.on:
                standing.wait = wait
                self._waiters[lane].remove(waiter)
                self._waiters[wait.on].add(waiter)

    def _if_live(self, wait: Wait | None) -> Wait | None:
        theirs = self.standings.get(wait.on) if wait and wait.on else None
        return wait if theirs and not theirs.stuck else None

    def _wake_waiters(self, lane: Lane) -> None:
        for waiter in self._waiters.pop(lane, ()):
            self._wake(waiter)

    def _judge(self, lane: Lane, *, requeue: bool = True) -> None:
        before = self.standings.pop(lane, None)
        self._on_the_outside.discard(lane)
        self._on_moving_tables.discard(lane)
        if turn := self._turn_of.pop(lane, None):
            self._turns[turn].discard(lane)
            self._ready_for_turn[turn].discard(lane)
        owed = self.board.owed.get(lane)
        standing = self._rules.standing(self.view.jobs[lane[0]], owed[0]) if owed else None
        if standing is None:
            return
        self.standings[lane] = standing
        job, run, wait = standing.job, standing.run, standing.wait
        if lane in self._waiters and _outlook(standing) != _outlook(before):
            self._wake_waiters(lane)
        if wait is None:
            if self.view.ties[job].takes_turns:
                self._turn_of[lane] = (run.batch, run.at)
                self._ready_for_turn[run.batch, run.at].add(lane)
            if requeue and self._in_ready.get(lane) is not run:
                self._in_ready[lane] = run
                heapq.heappush(self._ready, (self._priorities.of(job, run), run.id, lane))
            return
        if isinstance(wait.reason, reasons.OtherContextsTurn):
            self._turn_of[lane] = (run.batch, run.at)
            self._turns[run.batch, run.at].add(lane, run, self._priorities.of(job, run))
        elif wait.on:
            self._waiters[wait.on].add(lane)
        if wait.on is None or job.settings.give_up_after is not None:
            self._on_the_outside.add(lane)
        if wait.cause is Cause.REFUSED or isinstance(wait.reason, reasons.TableMoving):
            self._on_moving_tables.add(lane)
        if wait.cause is Cause.FAILED and (
            self.view.catalog.stage_of(job).partial or self.view.batch(run).event
        ):
            self._failed_in_partial.add((run.id, job.stage))


def _is_parked(standing: Standing | None) -> bool:
    """Whatever else arrives, it waits for another lane, and is judged again when that moves."""
    if standing is None or standing.wait is None or standing.wait.on is None:
        return False
    wait = standing.wait
    return not standing.stuck or (wait.grip is Grip.HARD and wait.cause in _OUTLAST_ARRIVALS)


def _outlook(standing: Standing | None) -> tuple[object, ...]:
    """What those who wait for a lane care about. A lane with no standing counts as live."""
    if standing is None or not standing.stuck:
        return ()
    root = standing.root
    reason = root.wait and root.wait.reason
    return standing.held_back, root.job.name, root.run.id, type(reason), reason
