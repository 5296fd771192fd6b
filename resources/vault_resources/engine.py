"""The resource through which a Dagster step runs the engine, or follows a command's."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue

import dagster as dg

from vault_engine.app.orchestration import Opener
from vault_engine.app.vault import Vault
from vault_engine.common.errors import VaultError
from vault_engine.planner.selection import Selection
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Event
from vault_engine.runner.report import RunReport
from vault_resources.progress import (
    TERMINATED,
    Command,
    Message,
    Progress,
    Stalled,
    ending_of,
    progress_of,
)
from vault_resources.run_leases import RunLease

ENGINE_RESOURCE = "qvault_engine"
WAKE_SECONDS = 0.5
MOST_EVENTS_AT_ONCE = 500


class Engine(ABC):
    def __init__(self, vault: Vault, given: Selection | None) -> None:
        """`given` is the selection of the command that started the run, if any."""
        self.vault, self.given = vault, given
        self.reports: list[RunReport] = []

    @abstractmethod
    def run(self, selection: Selection, opener: Opener) -> Iterator[list[Progress]]:
        """Yields what has happened, at least twice a second. Raises VaultError if it stalls."""

    @abstractmethod
    def terminate(self) -> None: ...

    def _follow(self, inbox: SimpleQueue[Message]) -> Iterator[list[Progress]]:
        while True:
            items = []
            with suppress(Empty):
                items.append(inbox.get(timeout=WAKE_SECONDS))
                while len(items) < MOST_EVENTS_AT_ONCE:
                    items.append(inbox.get_nowait())
            yield [item for item in items if isinstance(item, Progress)]
            if items and isinstance(items[-1], Stalled):
                raise VaultError(items[-1].why)
            if items and isinstance(items[-1], RunReport):
                self.reports.append(items[-1])
                return


class _CommandsEngine(Engine):
    """It is running already, and the command holds the run's lease."""

    def __init__(self, command: Command) -> None:
        super().__init__(command.vault, command.selection)
        self._command = command

    def run(self, selection: Selection, opener: Opener) -> Iterator[list[Progress]]:
        return self._follow(self._command.inbox)

    def terminate(self) -> None:
        self._command.terminate()


class _OwnEngine(Engine):
    """Runs on a thread of its own, so that the step stays free to report and to be interrupted."""

    def __init__(self, vault: Vault, run_id: str) -> None:
        super().__init__(vault, None)
        self._stop = Cancellation()
        self._lease = RunLease(vault, run_id)
        self._thread: threading.Thread | None = None

    def run(self, selection: Selection, opener: Opener) -> Iterator[list[Progress]]:
        inbox: SimpleQueue[Message] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._work, args=(selection, opener, inbox.put), name="qvault-engine"
        )
        self._lease.renew()
        self._thread.start()
        for progress in self._follow(inbox):
            self._lease.renew()
            yield progress

    def terminate(self) -> None:
        self._stop.cancel(TERMINATED)

    def close(self) -> None:
        """Cancels the statements in flight, and waits until they have stopped."""
        if self._thread and self._thread.is_alive():
            self._thread.join(WAKE_SECONDS / 10)
            if self._thread.is_alive():
                self.terminate()
                self._thread.join()
        self._lease.release()

    def _work(self, selection: Selection, opener: Opener, post: Callable[[Message], None]) -> None:
        def listen(event: Event) -> None:
            if progress := progress_of(event):
                post(progress)

        outcome: RunReport | BaseException
        try:
            owner = self._lease.new_owner()
            outcome = self.vault.run(
                selection, listener=listen, stop=self._stop, opener=opener, owner=owner
            )
        except BaseException as error:
            outcome = error
        post(ending_of(outcome))


def engine_resource(open_vault: Callable[[], Vault]) -> dg.ResourceDefinition:
    """Dagster may abandon a step's generator on Terminate, but it always closes a resource."""

    @dg.resource(description="Runs Query Vault's engine, and cancels it when the run ends.")
    @contextmanager
    def engine(context: dg.InitResourceContext) -> Iterator[Engine]:
        run_id = context.run.run_id if context.run else ""
        with open_vault() as vault, closing(_OwnEngine(vault, run_id)) as running:
            yield running

    return engine


def command_resource(command: Command) -> dg.ResourceDefinition:
    description = "Follows the engine of the command that started the run."
    return dg.ResourceDefinition.hardcoded_resource(_CommandsEngine(command), description)
