"""The resident worker: sleeps until something may have become ready, and then starts a run."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from uuid import uuid4

from vault_engine.app.definitions import refresh_if_due
from vault_engine.app.project_events import ProjectEvents
from vault_engine.app.signals import carry_out, claim_next
from vault_engine.app.sites import Site
from vault_engine.app.vault import Vault
from vault_engine.common.errors import ProjectError, VaultError
from vault_engine.common.repeating import problems_of
from vault_engine.ledger import leases
from vault_engine.ledger.database import Ledger
from vault_engine.planner.selection import Selection, batches_reached
from vault_engine.planner.state import FOREVER
from vault_engine.planner.timers import next_due
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Listener
from vault_engine.runner.standby import Standby
from vault_engine.signals.run_requests import ClaimedRequest
from vault_engine.warehouse.borrowing import Lender

POLL_SECONDS = 5.0
"""The net under the wake-ups: a network drive, for one, reports no events."""
POLL_SHARE = 0.002
"""A large project is polled less often, so that polling takes no more of a core than this."""
AFTER_FAULT_SECONDS = 5.0
GATHER_SECONDS = 0.02
"""Files come in bursts, and one look can serve many."""

_MOST_SHIFTS = 256
"""Only one takes new work, but any number may be finishing a long job."""
_STOPPED = "the server was stopped"

_logger = logging.getLogger("qvault")


@dataclass
class _Shift:
    """One run, on a thread of its own."""

    vault: Vault
    batches: frozenset[str]
    standby: Standby | None = None
    """None for a run that was requested."""
    stop: Cancellation = field(default_factory=Cancellation)
    has_ended: bool = False

    @property
    def takes_new_work(self) -> bool:
        return bool(self.standby and not (self.standby.is_winding_down or self.standby.is_closing))


class ResidentWorker:
    """Carries out one environment's run requests and, if `unasked`, all that becomes ready."""

    def __init__(self, site: Site, *, unasked: bool, listener: Listener) -> None:
        """`listener` hears the events of the runs that nobody asked for."""
        self._site, self._unasked, self._listener = site, unasked, listener
        self._lease = leases.resident(uuid4().hex)
        self._lender = Lender()
        self._shifts: list[_Shift] = []
        # A new thread for each run would get a malloc arena of its own, and leave megabytes in it.
        self._threads = ThreadPoolExecutor(_MOST_SHIFTS, "qvault-run")
        self._woken, self._ended = threading.Event(), False
        self._files = ProjectEvents(lambda: self.look_in(GATHER_SECONDS))
        self._bell, self._ledger = ExitStack(), site.vault.ledger
        self._is_listening = False
        self._look_at = self._beat_at = self._resume_at = -FOREVER
        self._alarm = threading.Lock()
        self._problems: dict[str, list[str]] = {}
        self._thread = threading.Thread(target=self._live, name="qvault-resident", daemon=True)
        site.changed, site.look_in = self.wake, self.look_in

    @property
    def problems(self) -> list[str]:
        return [text for texts in list(self._problems.values()) for text in texts]

    @property
    def is_running(self) -> bool:
        return any(not shift.has_ended for shift in self._shifts)

    def start(self) -> None:
        self._thread.start()

    def end(self) -> None:
        """Running jobs are interrupted, and resume at their statement in the next run."""
        self._ended = True
        self._woken.set()

    def join(self) -> None:
        self._thread.join()

    def wake(self) -> None:
        """The ledger or the definitions have changed."""
        for shift in self._shifts:
            if shift.standby and shift.vault is not self._site.vault:
                shift.standby.wind_down()
            elif shift.standby:
                shift.standby.wake()
        self._woken.set()

    def look_in(self, seconds: float) -> None:
        """Have a look at the files and the clock, no later than this from now."""
        with self._alarm:
            if (at := time.monotonic() + seconds) < self._look_at:
                self._look_at = at
                self._woken.set()

    def _live(self) -> None:
        while not self._ended:
            self._woken.clear()
            self._note("turn", problems_of(self._turn))
            due = min(self._look_at, self._beat_at if self._unasked else FOREVER)
            self._woken.wait(max(due - time.monotonic(), 0))
        for shift in self._shifts:
            shift.stop.cancel(_STOPPED)
        self._threads.shutdown()
        self._files.close()
        self._bell.close()
        self._give_up_lease(self._ledger)

    def _turn(self) -> list[str]:
        began = time.thread_time()
        with self._alarm:
            if outside := time.monotonic() >= self._look_at:
                self._look_at = time.monotonic() + 12 * POLL_SECONDS
        try:
            self._keep_lease()
            if outside:
                self._look_around()
            self._site.follow_edits(now=outside)
            self._hand_out_work(outside=outside)
        finally:
            if outside:
                cost = time.thread_time() - began
                self.look_in(max(POLL_SECONDS, min(cost / POLL_SHARE, 6 * POLL_SECONDS)))
        return []

    def _keep_lease(self) -> None:
        """While it holds this lease, Dagster's sensors stand by."""
        vault = self._site.vault
        if vault.ledger is not self._ledger:
            self._bell.close()
            self._give_up_lease(self._ledger)
            self._ledger, self._is_listening, self._beat_at = vault.ledger, False, -FOREVER
        if self._unasked and time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + vault.project.settings.heartbeat_timeout / 4
            with self._ledger.write() as transaction:
                leases.beat(transaction, self._lease, vault.clock())

    def _give_up_lease(self, ledger: Ledger) -> None:
        if self._unasked:
            with suppress(VaultError), ledger.write() as transaction:
                leases.release(transaction, self._lease)

    def _look_around(self) -> None:
        """Keeps the wake-ups wired. The look that follows covers the time before they were."""
        vault, catalog = self._site.vault, None
        if self._unasked and not self.is_running:
            refresh_if_due(vault.project)
        with suppress(ProjectError):
            catalog = vault.catalog
        try:
            if not self._is_listening:
                self._bell.enter_context(self._ledger.listening(self.wake))
                self._is_listening = True
            if self._unasked:
                self._files.follow(vault.project, catalog)
            self._note("watching", [])
        except OSError as error:
            slower = "Changes are noticed only by polling, as files cannot be watched"
            self._note("watching", [f"{slower}: {error}"])

    def _hand_out_work(self, *, outside: bool) -> None:
        self._shifts = [shift for shift in self._shifts if not shift.has_ended]
        vault = self._site.vault
        free = frozenset(vault.catalog.batches)  # Raises while the project is broken.
        requested = next((shift for shift in self._shifts if shift.standby is None), None)
        if requested is None and (claim := claim_next(vault)):
            requested = self._start_request(vault, claim)
        free -= requested.batches if requested else frozenset()
        for shift in self._shifts:
            if shift.standby and (shift.vault is not vault or shift.batches != free):
                shift.standby.wind_down()
            elif shift.standby and outside:
                shift.standby.wake(outside=True)
        if not (self._unasked and free):
            return
        if any(shift.takes_new_work for shift in self._shifts):
            if outside:
                self._has_work(free, outside=True)  # It sets the timer.
        elif (pause := self._resume_at - time.monotonic()) > 0:
            self.look_in(pause)
        elif self._has_work(free, outside=outside):
            self._start_unasked(vault, free)

    def _has_work(self, batches: frozenset[str], *, outside: bool) -> bool:
        session = self._site.signals.session()
        with session.turn:
            session.shed_closed_runs()
            with session.writing(catch_up=outside or not session.is_loaded) as (_, view):
                planner = session.planner
                self.look_in(next_due(planner) - view.now)
                runs = [each.run for each in planner.ready()] + [g.run for g in planner.gates()]
                if any(run.batch in batches for run in runs):
                    return True
                self._note("dates", list(session.unopened.values()))
                return planner.has_errands() and not self.is_running

    def _start_request(self, vault: Vault, claim: ClaimedRequest) -> _Shift:
        """It has its batches to itself, so that its report is whole. The others go on."""
        _logger.info("Running request %s.", claim.request_id)
        batches = frozenset[str]()
        with suppress(VaultError):  # The run will refuse it, and say why.
            batches = batches_reached(vault.catalog, claim.selection)
        shift = _Shift(vault, batches)
        for other in self._shifts:
            if other.standby:
                other.standby.wind_down()

        def run() -> list[str]:
            with Vault(vault.project.root, vault.project.environment, vault.clock) as own:
                carry_out(own, claim, shift.stop, self._lender.open)
            return []

        self._start(shift, "request", run)
        return shift

    def _start_unasked(self, vault: Vault, batches: frozenset[str]) -> None:
        signals = self._site.signals
        everything = len(batches) == len(vault.catalog.batches)
        selection = Selection(batches=() if everything else tuple(batches), attended=False)
        standby = Standby(signals.session if everything else None, self._woken.set)
        shift = _Shift(vault, batches, standby)

        def run() -> list[str]:
            report = vault.run(
                selection,
                listener=self._listener,
                stop=shift.stop,
                opener=self._lender.open,
                standby=standby,
            )
            return [report.error] if report.error and not report.cancelled else []

        self._start(shift, "run", run)

    def _start(self, shift: _Shift, name: str, run: Callable[[], list[str]]) -> None:
        def work() -> None:
            if problems := problems_of(run):
                self._resume_at = time.monotonic() + AFTER_FAULT_SECONDS
            self._note(name, problems)
            shift.has_ended = True
            self._woken.set()

        self._shifts = [*self._shifts, shift]
        self._threads.submit(work)

    def _note(self, about: str, problems: list[str]) -> None:
        for text in problems:
            if text not in self._problems.get(about, ()):
                _logger.warning("%s", text)
        self._problems[about] = problems
