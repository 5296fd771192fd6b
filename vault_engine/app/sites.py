"""The environments that one server has open."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vault_engine.access.throttle import Throttle
from vault_engine.app import hub
from vault_engine.app.definitions import definitions_stamp
from vault_engine.app.vault import Vault
from vault_engine.catalog.project import read_project
from vault_engine.common.clock import Clock
from vault_engine.common.errors import Refusal, VaultError
from vault_engine.common.refusals import NotFound
from vault_engine.ledger.database import read_fact, write_fact
from vault_engine.ledger.hub.turns import writing
from vault_engine.ledger.presence import has_ledger
from vault_engine.loads.patient_landing import PatientLanding
from vault_engine.signals.intake import SignalIntake

_SERVED = "served_environments"
_FRESH_SECONDS = 0.5
_STAMP_SHARE = 0.05
"""The part of its time that a busy server may spend looking for edits."""


class Site:
    """One environment, which follows edits to the project."""

    def __init__(self, folder: Path, environment: str | None, clock: Clock) -> None:
        self.changed: Callable[[], None] = lambda: None
        self.look_in: Callable[[float], None] = lambda seconds: None
        """These two are the resident worker's `wake` and `look_in`, once there is one."""
        self._adopt(Vault(folder, environment, clock, served=True))
        self.last_sound: Vault | None = None
        """The project as it last was without problems, before an edit."""
        self.throttle = Throttle()
        self._lock = threading.Lock()
        self._stamp = definitions_stamp(self.vault.project)
        self._look_at = 0.0

    @property
    def answers_at_once(self) -> bool:
        """Whether its ledger is a local file, and it has just been checked for edits."""
        local = not self.vault.project.settings.ledger.on_postgres
        return local and time.monotonic() < self._look_at + _FRESH_SECONDS

    def follow_edits(self, *, now: bool = False) -> None:
        with self._lock:
            began = time.monotonic()
            if began < self._look_at and not now:
                return
            cost = time.thread_time()
            stamp = definitions_stamp(self.vault.project)
            self._look_at = began + (time.thread_time() - cost) / _STAMP_SHARE
            if stamp != self._stamp:
                self._reopen()
                self._stamp = stamp

    def _reopen(self) -> None:
        """A run that is going on keeps the vault that it began with."""
        old = self.vault
        new = Vault(old.project.root, old.project.environment, old.clock, served=True)
        new.earlier = old.catalog if old.has_catalog else old.earlier
        if new.project.problems or new.project.settings.ledger == old.project.settings.ledger:
            new.ledger = old.ledger
            self.last_sound = old if old.has_catalog else self.last_sound
        else:
            self.last_sound = None
            old.close()
        self._adopt(new)
        self.changed()
        self.look_in(0)
        self.keep_topic()

    def _adopt(self, vault: Vault) -> None:
        landing = PatientLanding(vault.project.root, lambda seconds: self.look_in(seconds))
        planning = replace(vault.planning, landing=lambda trusting: landing)
        self.signals, self.vault = SignalIntake(planning, lambda: self.changed()), vault

    def keep_topic(self) -> None:
        hub.topics(self.vault).keep_own()

    def check_health(self) -> None:
        """Raises LedgerError if the ledger cannot be read, and ProjectError if it is broken."""
        with self.vault.ledger.read() as transaction:
            read_fact(transaction, "ledger_id")
        self.vault.catalog.require_valid()


class Sites:
    """Opens environments as callers name them. Safe to share between threads."""

    def __init__(self, folder: Path | str, environment: str | None, clock: Clock) -> None:
        self.home = Site(Path(folder), environment, clock)
        self.home.keep_topic()
        self._root, self._clock = self.home.vault.project.root, clock
        self._lock = threading.Lock()
        self._open = {self.home.vault.project.environment: self.home}
        with self.home.vault.ledger.read() as transaction:
            self._served: list[str] = read_fact(transaction, _SERVED) or []

    def site(self, environment: str | None) -> Site:
        """The named environment, or the server's own. Another must have a ledger already."""
        site = self._open.get(environment) if environment else self.home
        if site is None:
            assert environment is not None
            with self._lock:
                if environment not in self._open:
                    self._require_ledger(environment)
                    self._open[environment] = Site(self._root, environment, self._clock)
                site = self._open[environment]
        site.follow_edits()
        return site

    def at_hand(self, environment: str | None) -> Site | None:
        """The site, if a token can be checked on it without waiting for anything."""
        site = self._open.get(environment) if environment else self.home
        return site if site and site.answers_at_once and self._is_served(site) else None

    def vault_for(self, environment: str | None) -> Vault:
        return self.site(environment).vault

    def _require_ledger(self, environment: str) -> None:
        try:
            project = read_project(self._root, environment)
        except Refusal as refusal:
            raise NotFound(refusal.cause, refusal.fix) from refusal
        if not has_ledger(project):
            raise NotFound(
                f"The environment `{environment}` has not been used yet.",
                f"Start it with: qvault --env {environment} run",
            )

    def serve(self, site: Site) -> None:
        """From now on, and after a restart, its messages are moved and its requests are run."""
        if self._is_served(site):
            return
        site.keep_topic()
        name = site.vault.project.environment
        with self._lock, writing(self.home.vault.ledger) as transaction:
            served = sorted({name, *(read_fact(transaction, _SERVED) or ())})
            write_fact(transaction, _SERVED, served)
            self._served = served

    def _is_served(self, site: Site) -> bool:
        return site is self.home or site.vault.project.environment in self._served

    def served(self) -> list[Site]:
        found = [self.home]
        for name in self._served:
            with suppress(VaultError):  # Its callers are told why.
                found.append(self._open.get(name) or self.site(name))
        return found

    def close(self) -> None:
        for site in self._open.values():
            site.vault.close()
