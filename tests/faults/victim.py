"""A command in a process of its own, with a fault planted in it."""

import os
import resource
import signal
import threading
import time
from itertools import count

import vault_assets.recording  # noqa: F401 - else each victim would load Dagster for itself
from vault_assets.launch import dagster_run
from vault_engine.app.going_back import GoingBack, undoing
from vault_engine.app.resident import ResidentWorker
from vault_engine.app.sandbox import Trying
from vault_engine.app.sites import Site
from vault_engine.app.vault import Vault
from vault_engine.common.errors import VaultError
from vault_engine.ledger.database import Ledger
from vault_engine.planner.selection import Selection
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import JobStarted
from vault_engine.warehouse.duckdb.adapter import DuckDBSession
from vault_engine.warehouse.postgres.adapter import PostgresSession

WORKING, STRUCK = "working", "struck"


def run(root, pipe, task="run", day=None, plant=None, nth=0, delay=0.0, split_commit=False):
    """Sends WORKING when its work starts, and STRUCK when a planted fault goes off."""
    stop, starts = Cancellation(), count()
    if split_commit:
        _split_commit()
    if plant in ("before", "after"):
        _die_at_warehouse_commit(plant, nth, pipe)
    elif plant in ("before_ledger", "after_ledger"):
        _die_at_ledger_commit(plant, nth, pipe)

    def strike():
        pipe.send(STRUCK)
        if plant == "cancel":
            stop.cancel("the run was cancelled")
        else:
            # From now on no file can grow, and most cannot be written at all.
            resource.setrlimit(resource.RLIMIT_FSIZE, (nth * 4096, resource.RLIM_INFINITY))

    def working():
        if next(starts) == 0:
            pipe.send(WORKING)
            if plant in ("cancel", "full_disk"):
                timer = threading.Timer(delay, strike)
                timer.daemon = True
                timer.start()

    def listen(event):
        if isinstance(event, JobStarted):
            working()

    try:
        with Vault(root) as vault:
            if task == "worker":
                _be_the_worker(root, listen, stop)
            elif task == "replay":
                vault.run(Selection(("s/a+",), date=day, rerun=True), listener=listen, stop=stop)
            elif task == "undo":
                undo = GoingBack(vault, undoing(["s/b"], day, {}))
                undo.preview()
                working()
                undo.carry_out(stop=stop)
            elif task == "sandbox":
                working()
                Trying(vault, stop=stop).try_jobs(["s/b"], first=day)
            elif plant == "cancel":
                with dagster_run(vault, Selection(), stop) as run:
                    run(listener=listen)
            else:
                vault.run(listener=listen, stop=stop)
    except VaultError:
        pass
    except OSError:
        assert plant == "full_disk"


def _be_the_worker(root, listen, stop):
    """Until it is stopped, or has had nothing to do for a while."""
    worker = ResidentWorker(Site(root, None, time.time), unasked=True, listener=listen)
    worker.start()
    busy_at = time.monotonic()
    while not stop.reason and time.monotonic() < busy_at + 1:
        time.sleep(0.01)
        if worker.is_running:
            busy_at = time.monotonic()
    worker.end()
    worker.join()


def notice_lost_work(root):
    """What a sensor does on every tick."""
    with Vault(root) as vault, vault.planning.change():
        pass


def _die(pipe):
    pipe.send(STRUCK)
    os.kill(os.getpid(), signal.SIGKILL)


def _die_at_warehouse_commit(side, nth, pipe):
    commits = count()

    def wrap(query):
        def dying(self, sql):
            doomed = sql.endswith("COMMIT") and next(commits) == nth
            if doomed and side == "before":
                _die(pipe)
            rows = query(self, sql)
            if doomed:
                _die(pipe)
            return rows

        return dying

    for session in (DuckDBSession, PostgresSession):
        session.query = wrap(session.query)


def _die_at_ledger_commit(side, nth, pipe):
    commits, write = count(), Ledger.write

    class Dying:
        def __init__(self, ledger):
            self.inner = write(ledger)

        def __enter__(self):
            return self.inner.__enter__()

        def __exit__(self, *error):
            doomed = next(commits) == nth
            if doomed and side == "before_ledger":
                _die(pipe)
            result = self.inner.__exit__(*error)
            if doomed:
                _die(pipe)
            return result

    Ledger.write = lambda self: Dying(self)


def _split_commit():
    """The bug that the product exists to avoid: a statement that commits ahead of its log row."""

    def wrap(commit):
        def split(self, *last):
            if last and "statement_log" in last[-1]:
                commit(self)
                self.begin()
            commit(self, *last)

        return split

    for session in (DuckDBSession, PostgresSession):
        session.commit = wrap(session.commit)
