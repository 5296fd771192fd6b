"""What the ledger knows, held in memory, with a record of what must be written back."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from vault_engine.planner.history.model import Checkpoint
from vault_engine.planner.state import (
    FOREVER,
    Attempt,
    BatchRun,
    Cell,
    Changes,
    Control,
    FileWatch,
    Head,
)


class Archive(Protocol):
    """The part of the ledger that is read only when it is needed."""

    def runs(self, batch: str, since: float, before: float) -> Iterable[BatchRun]:
        """Runs whose period ends after `since` and no later than `before`."""

    def end_of_older(self, batch: str, count: int) -> float | None:
        """The period end of the run that has `count` later ones, if there is one."""

    def run(self, run_id: int) -> BatchRun: ...

    def cells(self, run_id: int) -> dict[str, Cell]: ...

    def attempt(self, attempt_id: int) -> Attempt: ...

    def committed(self, job: str, execution: str) -> set[str]:
        """The fingerprints of the statements that an unfinished job has committed."""

    def watch(self, job: str, context: str, business_date: str) -> FileWatch | None: ...

    def signal(self, kind: str, name: str, business_date: str | None) -> int:
        """The version of a flag or entity for a date, or with None its latest; else 0."""

    def tables_with_trails(self) -> set[str]: ...

    def trail(self, table: str) -> list[Checkpoint]: ...

    def spare_checkpoints(self) -> list[Checkpoint]: ...

    def journal(self) -> dict[tuple[str, str], Any]: ...

    def ran_as(self, attempts: Collection[int]) -> dict[int, tuple[str, list[int] | None]]:
        """The fingerprint of each attempt's job, and the statements that were off, if known."""


class Foremost(NamedTuple):
    """Of one job's heads in all contexts: the one that wrote last, and the furthest date."""

    latest: Head
    furthest: float


class State:
    """Holds, for each batch, every run from its oldest open one on, and fetches older ones."""

    def __init__(
        self,
        archive: Archive,
        runs: Iterable[BatchRun],
        heads: dict[tuple[str, str], Head],
        controls: dict[str, dict[str, Any]],
        counters: dict[str, int],
    ) -> None:
        """`runs` are the open ones, and each batch's latest."""
        self.archive = archive
        self.heads = heads
        self.foremost: dict[str, Foremost] = {}
        """By job. The board fills it, and `put_head` keeps it true."""
        self.counters = counters
        self.changes = Changes()
        self._controls = controls
        self._by_id = {run.id: run for run in runs}
        self._timelines: dict[str, list[BatchRun]] = {}
        self._loaded_since: dict[str, float] = {}
        self.loaded_cells: dict[int, dict[str, Cell]] = {}
        self._running: dict[int, Attempt] = {}
        self._watches: dict[tuple[str, str, str], FileWatch | None] = {}
        self._signals: dict[tuple[str, str, str | None], int] = {}
        self._with_trails: set[str] | None = None
        self._trails: dict[str, list[Checkpoint]] = {}
        self._journal: dict[tuple[str, str], Any] | None = None

    def next(self, counter: str) -> int:
        self.counters[counter] = self.counters.get(counter, 0) + 1
        return self.counters[counter]

    def known_runs(self) -> list[BatchRun]:
        """Every open run is among them."""
        return sorted(self._by_id.values(), key=_position)

    def run(self, run_id: int) -> BatchRun:
        if run_id not in self._by_id:
            self._by_id[run_id] = self.archive.run(run_id)
        return self._by_id[run_id]

    def runs_after(self, batch: str, instant: float, limit: int | None = None) -> list[BatchRun]:
        """The runs whose period ends after `instant`, oldest first."""
        timeline = self._timelines.setdefault(batch, [])
        loaded_since = self._loaded_since.get(batch, FOREVER)
        if instant < loaded_since:
            for run in self.archive.runs(batch, instant, loaded_since):
                self._by_id.setdefault(run.id, run)
            known = (r for r in self._by_id.values() if r.batch == batch and r.end > instant)
            timeline[:] = sorted(known, key=_position)
            self._loaded_since[batch] = instant
        first = bisect_left(timeline, (instant, FOREVER), key=_position)
        return timeline[first : limit and first + limit]

    def latest_runs(self, batch: str, count: int) -> list[BatchRun]:
        older = self.archive.end_of_older(batch, count)
        return self.runs_after(batch, -FOREVER if older is None else older - 0.5)[-count:]

    def latest_end(self, batch: str) -> float | None:
        return max((run.end for run in self._by_id.values() if run.batch == batch), default=None)

    def add_run(self, run: BatchRun) -> None:
        self._by_id[run.id] = run
        self.loaded_cells[run.id] = {}
        if run.end > self._loaded_since.get(run.batch, FOREVER):
            insort(self._timelines[run.batch], run, key=_position)
        self.touch(run)

    def touch(self, run: BatchRun) -> None:
        self.changes.runs[run.id] = run

    def cells(self, run: BatchRun) -> dict[str, Cell]:
        if run.id not in self.loaded_cells:
            self.loaded_cells[run.id] = self.archive.cells(run.id)
        return self.loaded_cells[run.id]

    def preload(self, cells: Mapping[int, dict[str, Cell]]) -> None:
        self.loaded_cells |= cells

    def put_cell(self, job: str, run: BatchRun, cell: Cell) -> None:
        self.cells(run)[job] = self.changes.cells[run.id, job] = cell

    def put_head(self, job: str, context: str, head: Head) -> None:
        old, known = self.heads.get((job, context)), self.foremost.pop(job, None)
        if known and old and old.batch == head.batch and old.furthest <= head.furthest:
            furthest = max(known.furthest, head.furthest)
            if head.attempt >= known.latest.attempt:
                self.foremost[job] = Foremost(head, furthest)
            elif old.attempt < known.latest.attempt:
                self.foremost[job] = Foremost(known.latest, furthest)
        self.heads[job, context] = self.changes.heads[job, context] = head

    def attempt(self, attempt_id: int) -> Attempt:
        """One that has not ended."""
        return self._running.pop(attempt_id, None) or self.archive.attempt(attempt_id)

    def put_attempt(self, attempt: Attempt) -> None:
        self.changes.attempts[attempt.id] = attempt
        if attempt.ended_at is None:
            self._running[attempt.id] = attempt

    def watch(self, job: str, context: str, business_date: str) -> FileWatch | None:
        key = (job, context, business_date)
        if key not in self._watches:
            self._watches[key] = self.archive.watch(*key)
        return self._watches[key]

    def put_watch(self, watch: FileWatch) -> None:
        key = (watch.job, watch.context, watch.business_date)
        self._watches[key] = self.changes.watches[key] = watch

    def controls(self, kind: Control) -> Mapping[str, Any]:
        return self._controls.get(kind, {})

    def set_control(self, kind: Control, name: str, value: Any) -> None:
        self.changes.controls[kind, name] = value
        if value is None:
            self._controls.get(kind, {}).pop(name, None)
        else:
            self._controls.setdefault(kind, {})[name] = value

    def signal(self, kind: str, name: str, business_date: str | None) -> int:
        key = (kind, name, business_date)
        if key not in self._signals:
            self._signals[key] = self.archive.signal(*key)
        return self._signals[key]

    def set_signal(self, kind: str, name: str, business_date: str, version: int, at: float) -> None:
        """Version 0 withdraws it."""
        self._signals[kind, name, business_date] = self._signals[kind, name, None] = version
        self.changes.signals[kind, name, business_date] = (version, at)

    def trail(self, table: str) -> list[Checkpoint]:
        """The table's checkpoints, in the order of the writes."""
        if table not in self._trails:
            if self._with_trails is None:
                self._with_trails = self.archive.tables_with_trails()
            self._trails[table] = self.archive.trail(table) if table in self._with_trails else []
        return self._trails[table]

    def put_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Adds it to its table's trail, changes it there or, if it is a spare, takes it out."""
        trail = self.trail(checkpoint.table)
        found = (n for n in reversed(range(len(trail))) if trail[n].name == checkpoint.name)
        if (index := next(found, None)) is not None:
            del trail[index]
        if checkpoint.position:
            insort(trail, checkpoint, key=attrgetter("position"))
        self.changes.checkpoints[checkpoint.name] = checkpoint

    def journal(self) -> Mapping[tuple[str, str], Any]:
        if self._journal is None:
            self._journal = self.archive.journal()
        return self._journal

    def put_journal(self, kind: str, key: str, value: Any) -> None:
        self.journal()
        assert self._journal is not None
        self._journal[kind, key] = self.changes.journal[kind, key] = value

    def clear_journal(self) -> None:
        self._journal, self.changes.journal, self.changes.journal_cleared = {}, {}, True

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes


def _position(run: BatchRun) -> tuple[float, float]:
    return run.end, run.id
