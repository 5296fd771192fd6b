"""Runs that kill their own process at a chosen moment."""

import os
import resource
import signal
from itertools import count

from tests.forking import processes
from tests.projects import Project
from vault_engine.runner.events import JobStarted
from vault_engine.warehouse.duckdb.adapter import DuckDBSession


def in_a_process(target, *arguments):
    """Whether it was killed."""
    victim = processes.Process(target=target, args=arguments)
    victim.start()
    victim.join()
    assert victim.exitcode in (0, -signal.SIGKILL)
    return bool(victim.exitcode)


def die_as_a_job_starts(root, job, date):
    def listen(event):
        if isinstance(event, JobStarted):
            os.kill(os.getpid(), signal.SIGKILL)

    Project(root).run(job, date=date, rerun=True, listener=listen)


def die_in_statement(root, verb):
    run = DuckDBSession.run

    def dying(self, statement, sql):
        counts = run(self, statement, sql)
        if statement.verb == verb:
            os.kill(os.getpid(), signal.SIGKILL)
        return counts

    DuckDBSession.run = dying
    Project(root).run()


def run_with_no_room(root, largest_file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    (root / "said").write_text(Project(root).cli("run", expect=1).text)


def die_at_commit(root, arguments, nth, postgres):
    """The command, until just before or after a warehouse commit."""
    if postgres:
        from vault_engine.warehouse.postgres.adapter import PostgresSession as Session
    else:
        Session = DuckDBSession
    commit, moments = Session.commit, count()

    def dying(self, *last):
        for step in (lambda: commit(self, *last), lambda: None):
            if next(moments) == nth:
                os.kill(os.getpid(), signal.SIGKILL)
            step()

    Session.commit = dying
    Project(root).cli(*arguments)
