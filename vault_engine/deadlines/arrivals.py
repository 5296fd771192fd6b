"""When files, flags and announced tables usually arrive, from when they did on past dates."""

import os
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.ledger import arrival_store
from vault_engine.ledger.database import Transaction
from vault_engine.planner.arrivals import Landing, Sighting, Stats
from vault_engine.planner.state import BatchRun, Changes, Files
from vault_engine.planner.view import View

FILE = "file"
DATES_REMEMBERED = 9
DAY = 86400.0


class Span(NamedTuple):
    """A likely value with its range."""

    usual: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Span":
        """From five samples on, the two extremes are left out."""
        ordered, odd = sorted(samples), len(samples) >= 5
        return cls(median(ordered), ordered[odd], ordered[-1 - odd])


def record_file_arrivals(transaction: Transaction, view: View, changes: Changes) -> None:
    """Notes when the files of the loads that have just ended came, if they are a date's first."""
    for watch in changes.watches.values():
        cell = changes.cells.get((watch.run_id, watch.job))
        if not (watch.business_date and watch.fingerprint and cell and cell.started_at):
            continue
        run = view.state.run(watch.run_id)
        with suppress(OSError, ValueError):
            # A copy may keep the file's modification time, but never its change time.
            written = max(os.stat(view.catalog.project.root / p).st_ctime for p in watch.files)
            at = min(written, cell.started_at)
            if _typical(at - run.due, run):
                arrival_store.note_first_file(transaction, watch.job, watch.context, run.due, at)


def _typical(delay: float, run: BatchRun) -> bool:
    """What a catch-up of old dates brings says nothing about tonight."""
    return abs(delay) <= max(DAY, run.end - run.start)


class UsualArrivals:
    """How long after a date falls due each file, flag or table usually comes."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._files: dict[str, dict[tuple[str, str], list[float]]] = {}
        self._signals: dict[tuple[str, str, str], list[float]] = {}

    def delay(self, kind: str, name: str, run: BatchRun) -> Span | None:
        """`name` is a flag, an entity, or for a file the job that loads it."""
        found = self._of_file(name, run) if kind == FILE else self._of_signal(kind, name, run)
        typical = [delay for delay in found if _typical(delay, run)]
        return Span.of(typical[:DATES_REMEMBERED]) if typical else None

    def _of_file(self, job: str, run: BatchRun) -> list[float]:
        if run.batch not in self._files:
            self._files[run.batch] = arrival_store.file_delays(
                self._transaction, run.batch, 2 * DATES_REMEMBERED
            )
        return self._files[run.batch].get((job, run.context), [])

    def _of_signal(self, kind: str, name: str, run: BatchRun) -> list[float]:
        key = (kind, name, run.batch)
        if key not in self._signals:
            self._signals[key] = arrival_store.signal_delays(
                self._transaction, *key, run.context, 2 * DATES_REMEMBERED
            )
        return self._signals[key]


class ImaginedLanding:
    """The real files, with those that a forecast has let arrive. It reads no file's content."""

    def __init__(self, real: Landing) -> None:
        self._real = real
        self._seen: dict[tuple[str, object], Sighting] = {}
        self.delivered: set[str] = set()
        self.withholds = False
        """Even a file that is there counts only once it has been delivered."""

    def sight(self, job: Job, values: dict[str, object]) -> Sighting:
        key = (job.name, values["batch_id"])
        if key not in self._seen:
            self._seen[key] = self._real.sight(job, values)
        seen = self._seen[key]
        if seen.lacking and seen.pattern in self.delivered:
            return Sighting(seen.pattern, {seen.pattern: (0, 0)})
        if self.withholds and seen.pattern not in self.delivered:
            return Sighting(seen.pattern, {}, lacking=seen.pattern)
        return Sighting(seen.pattern, seen.stats) if seen.settling else seen

    def stats(self, pattern: str) -> Stats:
        return self._real.stats(pattern)

    def stamp(self, pattern: str) -> int:
        return self._real.stamp(pattern)

    def digests(self, stats: Stats, known: Files) -> Files:
        return {
            path: known[path] if path in known and known[path][:2] == seen else (*seen, str(seen))
            for path, seen in stats.items()
        }
