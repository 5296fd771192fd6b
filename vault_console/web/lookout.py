"""Keeps the planner's view of the ledger, and the forecast, at hand for the pages.

A small project is surveyed for each page. A large one takes too long for that, so a child process
does it: in a thread, it would make every row that a page fetches wait for the interpreter's lock.
"""

import gc
import logging
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from vault_engine.app.deadlines import judge_deadlines
from vault_engine.app.vault import Vault
from vault_engine.catalog.catalog import Catalog
from vault_engine.common.errors import VaultError
from vault_engine.deadlines.model import Outlook
from vault_engine.reports.console.situation import Situation, ledger_revision, survey
from vault_engine.reports.deadlines import stored_outlook

SMALL = 300
"""The most jobs, and the most jobs owed over all open dates, for which a page can wait."""
FRESH_SECONDS = 5.0
UNWATCHED_SECONDS = 30.0
FORECAST_SECONDS = 30.0
TOO_OLD_SECONDS = 90.0
REST = 3
"""After work that nobody waits for, the child rests this many times as long."""
ANSWER, TRACE = "answer", "trace"
"""A child either answers orders, or fills the cache of column lineage and ends."""

_logger = logging.getLogger("qvault")


class Order(NamedTuple):
    """What the child process is asked to do."""

    forecast: bool
    """Otherwise a survey."""
    reload: bool
    clock_offset: float


class _Survey(NamedTuple):
    situation: Situation
    catalog: Catalog
    begun: float


class Lookout:
    """Gives pages a recent survey and forecast. Safe to share between threads."""

    def __init__(self, vault: Callable[[], Vault]) -> None:
        self._vault = vault
        self._latest: _Survey | None = None
        self._changed = threading.Condition()
        self._surveying = threading.Lock()
        self._thread: threading.Thread | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._tracer: subprocess.Popen[bytes] | None = None
        self._child_has: Catalog | None = None
        self._awaited_since = 0.0
        self._survey_wanted = self._forecast_wanted = self._closed = False
        self._forecast_after = 0.0

    def prepare(self) -> None:
        """Spares the first visitor of a large project the wait."""
        with suppress(VaultError):
            if self._is_large(vault := self._vault()):
                keep_out_of_collections()
                self.situation(vault)
                self._tracer = _start_child(vault, TRACE)

    def situation(self, vault: Vault) -> Situation:
        if not self._is_large(vault):
            return self._survey_here(vault).situation
        if not self._usable(vault) and self._child_has is vault.catalog:
            self.catch_up(vault)
        with self._surveying:
            # A child would first have to read the project, which takes longer than the survey.
            latest = self._usable(vault) or self._survey_here(vault)
        old = time.monotonic() - latest.begun > FRESH_SECONDS
        if old or latest.situation.revision != ledger_revision(vault.ledger):
            with self._changed:
                self._survey_wanted = True
                self._start()
        return latest.situation

    def _survey_here(self, vault: Vault) -> _Survey:
        begun, catalog = time.monotonic(), vault.catalog
        self._latest = latest = _Survey(survey(vault.planning), catalog, begun)
        return latest

    def outlook(self, vault: Vault) -> Outlook | None:
        """For a large project it is the stored one, and a newer one is made meanwhile."""
        stored = stored_outlook(vault.ledger)
        recent = stored and 0 <= vault.clock() - stored.made_at < FORECAST_SECONDS
        if stored and recent and stored.revision == ledger_revision(vault.ledger):
            return stored
        if not self._is_large(vault):
            return judge_deadlines(vault)
        with self._changed:
            self._forecast_wanted = True
            self._start()
        return stored

    def catch_up(self, vault: Vault) -> None:
        """Returns once pages will show all that was done before the call."""
        if self._is_large(vault):
            with self._changed:
                self._awaited_since = since = time.monotonic()
                self._start()
                self._changed.wait_for(lambda: self._awaited_since < since or self._has(since), 60)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if child := self._child:
            child.kill()
        if self._thread:
            self._thread.join()
        self._end_child()
        _end(self._tracer)

    def _is_large(self, vault: Vault) -> bool:
        owed = self._latest.situation.owed_count if self._latest else 0
        return max(len(vault.catalog.jobs), owed) > SMALL

    def _usable(self, vault: Vault) -> _Survey | None:
        latest = self._latest
        recent = latest and time.monotonic() - latest.begun < TOO_OLD_SECONDS
        return latest if latest and recent and latest.catalog is vault.catalog else None

    def _has(self, since: float) -> bool:
        return self._latest is not None and self._latest.begun >= since

    def _is_awaited(self) -> bool:
        return self._closed or bool(self._awaited_since and not self._has(self._awaited_since))

    def _start(self) -> None:
        if self._thread is None and not self._closed:
            self._thread = threading.Thread(target=self._watch, name="qvault-lookout", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _watch(self) -> None:
        rest = 0.0
        while True:
            with self._changed:
                self._changed.wait_for(self._is_awaited, rest)
                self._changed.wait_for(
                    lambda: self._is_awaited() or self._survey_wanted or self._forecast_is_due(),
                    UNWATCHED_SECONDS,
                )
                if self._closed:
                    return
            try:
                rest = REST * self._turn()
            except (VaultError, OSError, EOFError, pickle.PickleError) as error:
                # The page that waits then does the survey itself, and so meets the cause.
                _logger.debug("The console's lookout failed", exc_info=error)
                self._end_child()
                rest = FRESH_SECONDS
                with self._changed:
                    self._awaited_since = 0.0
                    self._changed.notify_all()

    def _forecast_is_due(self) -> bool:
        return self._forecast_wanted and time.monotonic() >= self._forecast_after

    def _turn(self) -> float:
        """Returns how long the survey took."""
        vault, begun = self._vault(), time.monotonic()
        if not self._is_large(vault):
            self._end_child()
            raise VaultError("The project is small again.")
        self._survey_wanted, catalog = False, vault.catalog
        warm = self._child_has is catalog
        situation = self._ask(vault, catalog, forecast=False)
        assert situation is not None
        with self._changed:
            self._latest = _Survey(situation, catalog, begun)
            self._changed.notify_all()
        surveyed = time.monotonic()
        if self._forecast_is_due():
            self._ask(vault, catalog, forecast=True)
            self._forecast_wanted, now = False, time.monotonic()
            self._forecast_after = now + 2 * REST * (now - surveyed)
        return surveyed - begun if warm else 0.0

    def _ask(self, vault: Vault, catalog: Catalog, *, forecast: bool) -> Situation | None:
        if self._child is None:
            self._child = _start_child(vault, ANSWER)
        assert self._child.stdin and self._child.stdout
        reload, self._child_has = self._child_has is not catalog, catalog
        if reload:
            keep_out_of_collections()
        pickle.dump(Order(forecast, reload, vault.clock() - time.time()), self._child.stdin)
        self._child.stdin.flush()
        reply: Situation | None = pickle.load(self._child.stdout)
        return reply

    def _end_child(self) -> None:
        child, self._child, self._child_has = self._child, None, None
        _end(child)


def _start_child(vault: Vault, task: str) -> "subprocess.Popen[bytes]":
    place = (str(vault.project.root), vault.project.environment)
    command = [sys.executable, "-P", "-m", "vault_console.web.lookout_child", task, *place]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _end(child: "subprocess.Popen[bytes] | None") -> None:
    if child:
        child.kill()
        with suppress(OSError):
            child.communicate()


def keep_out_of_collections() -> None:
    """With a large catalog in it, each full garbage collection stalls a page for 0.3 s."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
