"""The threads of one run: it starts work on them, enforces limits, and gathers what they send."""

import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from vault_engine.common.clock import format_duration
from vault_engine.planner.history.model import Arrival, Errand
from vault_engine.planner.work import Result, Work
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Event, Listener
from vault_engine.runner.gates import GateAnswer
from vault_engine.runner.task import Task


@dataclass(frozen=True)
class Prepared:
    task: Task
    arrival: Arrival


@dataclass(frozen=True)
class Finished:
    work: Work
    result: Result


@dataclass(frozen=True)
class ErrandEnded:
    errand: Errand
    arrival: Arrival


Outcome = Prepared | Finished | GateAnswer | ErrandEnded


BRIEF_SECONDS = 0.1


class Crew:
    """Its methods are for the run's own thread, except `post` and `wake`."""

    def __init__(self, workers: int, stop: Cancellation, listener: Listener) -> None:
        # Beside the workers: a thread each for the mirror, gates and errands.
        self.pool = ThreadPoolExecutor(workers + 3, "qvault")
        self.listener = listener
        self.tasks: dict[int, tuple[Task, float]] = {}
        """By attempt, with when each began."""
        self.gates: dict[tuple[int, str], Cancellation] = {}
        self.on_errand = False
        self.was_woken = False
        self._stop = stop
        self._inbox: queue.SimpleQueue[Event | Outcome | None] = queue.SimpleQueue()
        self._outcomes: list[Outcome] = []

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks or self.gates or self.on_errand)

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    def post(self, event: Event) -> None:
        self._inbox.put(event)

    def wake(self) -> None:
        self._inbox.put(None)

    def deafen(self) -> None:
        """Lets go of its listener, which would else keep a finished run in a server's memory."""
        self.listener = lambda event: None

    def start_task(self, task: Task, action: Callable[[], Prepared | Finished]) -> None:
        self.tasks[task.work.attempt] = (task, time.monotonic())
        self._submit(action)

    def start_gate(self, key: tuple[int, str], ask: Callable[[Cancellation], GateAnswer]) -> None:
        if key not in self.gates:
            self.gates[key] = cancellation = Cancellation()
            self._submit(lambda: ask(cancellation))

    def start_errand(self, action: Callable[[], ErrandEnded]) -> None:
        self.on_errand = True
        self._submit(action)

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def receive(self, timeout: float) -> None:
        """Waits for the first item only. Events go to the listener, and outcomes are kept."""
        with suppress(queue.Empty):
            for count in range(1000):
                item = self._inbox.get(block=count == 0, timeout=timeout)
                if item is None:
                    self.was_woken = True
                    continue
                if isinstance(item, Prepared):
                    del self.tasks[item.task.work.attempt]
                elif isinstance(item, Finished):
                    del self.tasks[item.work.attempt]
                elif isinstance(item, GateAnswer):
                    del self.gates[item.gate.run.id, item.gate.stage]
                elif isinstance(item, ErrandEnded):
                    self.on_errand = False
                else:
                    self.listener(item)
                    continue
                self._outcomes.append(item)

    def gather(self, seconds: float) -> None:
        """Waits a moment for the jobs that have only just begun, as they may be about to end."""
        until = time.monotonic() + seconds
        while not self.was_woken and (left := until - time.monotonic()) > 0:
            if all(until - began > BRIEF_SECONDS for _, began in self.tasks.values()):
                return
            self.receive(left)

    def enforce_limits(self) -> None:
        now = time.monotonic()
        for task, began in self.tasks.values():
            timeout = None if task.work.moves else task.work.job.settings.timeout
            if reason := self._stop.reason or task.cancellation.reason:
                task.cancellation.cancel(reason)
            elif timeout is not None and now - began > timeout:
                reason = f"it ran past its `timeout` of {format_duration(timeout)}"
                task.cancellation.cancel(reason, timed_out=True)
        for cancellation in self.gates.values() if self._stop.reason else ():
            cancellation.cancel(self._stop.reason or "")

    def _submit(self, action: Callable[[], Outcome]) -> None:
        self.pool.submit(lambda: self._inbox.put(action()))
