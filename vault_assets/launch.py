"""`qvault run --dagster`: the command runs the engine, and a Dagster run beside it keeps record.

Loading Dagster and writing its events can take as long as the jobs do, so that is left to a forked
process where forking is safe, and else to a thread. This module must not import Dagster.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import NamedTuple, Protocol
from uuid import uuid4

from vault_assets.home import prepare_home
from vault_engine.app.vault import Vault
from vault_engine.common.errors import Refusal, VaultError
from vault_engine.planner.selection import Selection
from vault_engine.planner.waits import Standing
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Event, Listener, Notice
from vault_engine.runner.report import RunReport
from vault_resources.progress import (
    TERMINATED,
    Command,
    Message,
    ending_of,
    explain_error,
    progress_of,
)
from vault_resources.run_leases import RunLease
from vault_sensors.work import reachable_work

RELAY_SECONDS = 0.05

_READY = "ready"


class Run(Protocol):
    def __call__(self, *, workers: int | None = None, listener: Listener) -> RunReport: ...


class _Ended(NamedTuple):
    """The last word from Dagster's side."""

    fault: str | None


@contextmanager
def dagster_run(vault: Vault, selection: Selection, stop: Cancellation) -> Iterator[Run]:
    """Yields what to call in place of `Vault.run`. Enter it before any thread is started."""
    vault.refresh()  # What it would say, the run says again.
    with vault.planning.rehearsal(selection) as (planner, _):
        work = reachable_work(planner)
    if not work:
        yield partial(vault.run, selection, stop=stop)
        return
    home, run_id = prepare_home(vault.project), str(uuid4())
    with _beside(vault, partial(_record, vault, selection, run_id, work)) as line:
        # A mistake in the user's own settings is refused before any job has run.
        if home.has_users_settings:
            _wait_until_ready(line)
        yield _Relay(vault, selection, stop, RunLease(vault, run_id), line).run


def _wait_until_ready(line: Connection) -> None:
    try:
        answer = line.recv()
    except EOFError:
        raise Refusal("Dagster's process was lost as it started.", "Run again.") from None
    if isinstance(answer, _Ended):
        raise Refusal(answer.fault or "")


class _Relay:
    """The command's side: passes the engine's progress on, and holds the Dagster run's lease."""

    def __init__(
        self,
        vault: Vault,
        selection: Selection,
        stop: Cancellation,
        lease: RunLease,
        line: Connection,
    ) -> None:
        self._vault, self._selection, self._stop = vault, selection, stop
        self._lease, self._line = lease, line
        self._outbox: SimpleQueue[Message] = SimpleQueue()
        self._ended: _Ended | None = None

    def run(self, *, workers: int | None = None, listener: Listener) -> RunReport:
        def listen(event: Event) -> None:
            listener(event)
            if progress := progress_of(event):
                self._outbox.put(progress)

        self._lease.renew()
        (relay := threading.Thread(target=self._relay, name="qvault-relay")).start()
        try:
            owner = self._lease.new_owner()
            report = self._vault.run(
                self._selection, workers=workers, listener=listen, stop=self._stop, owner=owner
            )
            self._outbox.put(ending_of(report))
        except BaseException as error:
            self._outbox.put(ending_of(error))
            raise
        finally:
            relay.join()
            # A lease that is left to die tells the sensors to end the run that Dagster still has.
            if self._ended:
                self._lease.release()
        if fault := self._ended.fault if self._ended else "Its process was lost.":
            later = "Dagster has not recorded all of this run; its sync sensor will add the rest."
            listener(Notice(f"{later} {fault}"))
        return report

    def _relay(self) -> None:
        with suppress(EOFError, OSError):
            while not self._ended:
                if self._line.poll(RELAY_SECONDS):
                    answer = self._line.recv()
                    self._ended = answer if isinstance(answer, _Ended) else None
                    if answer == TERMINATED:
                        self._stop.cancel(TERMINATED)
                elif count := self._outbox.qsize():
                    self._line.send([self._outbox.get() for _ in range(count)])
                with suppress(VaultError):  # The engine meets the same fault, and reports it.
                    self._lease.renew()


def _record(
    vault: Vault, selection: Selection, run_id: str, work: Sequence[Standing], line: Connection
) -> None:
    """Dagster's side. It lasts until the command closes the line, or dies."""
    command = Command(vault, selection, run_id, SimpleQueue(), partial(line.send, TERMINATED))

    def record() -> None:
        fault = None
        try:
            from vault_assets.recording import record_run

            record_run(command, work, partial(line.send, _READY))
        except BaseException as error:
            fault = explain_error(error)
        with suppress(OSError):
            line.send(_Ended(fault))

    # On the main thread Dagster would take over the signals, which are for the command to heed.
    threading.Thread(target=record, name="qvault-dagster", daemon=True).start()
    with line, suppress(EOFError, OSError):
        while True:
            for message in line.recv():
                command.inbox.put(message)


@contextmanager
def _beside(vault: Vault, task: Callable[[Connection], None]) -> Iterator[Connection]:
    """Starts the task with one end of a line, and yields the other."""
    ours, theirs = Pipe()
    wait: Callable[[], object]
    if sys.platform != "linux" or threading.active_count() > 1 or "dagster" in sys.modules:
        (thread := threading.Thread(target=task, args=[theirs])).start()
        wait = thread.join
    else:
        vault.ledger.close()  # Each process must make its own connections.
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                gc.freeze()  # A collection would copy every page that the two processes share.
                ours.close()
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_IGN)
                task(theirs)
            finally:
                os._exit(0)
        theirs.close()
        wait = partial(os.waitpid, child, 0)
    try:
        with ours:
            yield ours
    finally:
        wait()
