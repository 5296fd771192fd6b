"""Runs plain INSERTs over many dates and goes back, under faults; then checks every record."""

import os
import random
import signal
import time
from collections import Counter
from datetime import date, timedelta
from itertools import product
from multiprocessing.connection import wait

from sqlalchemy import select

from tests.dagster_side.deployment import Deployment
from tests.faults import victim
from tests.forking import processes
from tests.servers import postgres_rows
from vault_assets.recording import open_instance
from vault_engine.catalog.project import read_project
from vault_engine.ledger.log_store import ended_attempts
from vault_engine.ledger.tables.hub import messages

PARENTS = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
STATEMENTS = (1, 2, 3)
LEASE_SECONDS = 2
PATIENCE = 180

FAULTS = (
    "kill",
    "before",
    "after",
    "before_ledger",
    "after_ledger",
    "cancel",
    "full_disk",
    "second_run",
    "freeze",
)
ON_A_SERVER = ("drop_connection",)
TASKS = ("run", "worker", "replay", "undo", "sandbox")
GOING_BACK = {"replay", "undo"}


class Trial:
    """`url` is an empty PostgreSQL database, or None for DuckDB."""

    def __init__(self, project, seed, days, url=None, *, split_commit=False):
        self.project, self.url, self.split_commit = project, url, split_commit
        self.rng = random.Random(seed)
        self.days = []
        self.faults = FAULTS + ON_A_SERVER * bool(url)
        self.struck, self.tasks = Counter(), Counter()
        self.task = "run"
        self.went_back = False
        self.settings = {
            "heartbeat_timeout": f"{LEASE_SECONDS}s",
            # The resident worker takes up a lost job only if it has retries.
            "defaults": {"retries": 100, "retry_delay": "0.05s"},
        }
        if url:
            self.settings["warehouse"] = {"type": "postgres", "url": url}
        if url and seed % 2 == 0:
            self.settings["ledger"] = {"url": url}
        self.add_days(days)
        tables = (f"create table s.{name} (d date, n int, saw bigint)" for name in PARENTS)
        project.write("setup/tables.sql", ";".join(tables))
        for name, parents in PARENTS.items():
            saw = "".join(f" + (select count(*) from s.{parent})" for parent in parents)
            inserts = (
                f"insert into s.{name} select {{{{ business_date }}}}, {n}, 0{saw}"
                for n in STATEMENTS
            )
            project.job(f"s/{name}", ";\n".join(inserts))
        project.cli("validate", expect=0)

    def add_days(self, more):
        count = len(self.days) + more
        self.days = [str(date(2013, 1, 1) + timedelta(days=n)) for n in range(count)]
        calendar = {"every": "day", "start": self.days[0], "end": self.days[-1]}
        self.project.configure(batches={"nightly": {"calendar": calendar}}, **self.settings)

    def query(self, sql):
        return postgres_rows(self.url, sql) if self.url else self.project.sql(sql)

    def inject(self, fault, task="run"):
        """False if the task ended first, as it does when it is refused or has no work."""
        self.task = task
        self.went_back |= task in GOING_BACK
        hit = getattr(self, f"_{fault}", lambda: self._planted(fault))()
        self.struck[fault] += hit
        self.tasks[task] += hit
        return hit

    def finish(self):
        report = self.project.run()
        assert report.exit_status == 0, (report.error, report.failures, report.unfinished)

    def check(self):
        self.check_rows()
        cells = sorted((f"s/{name}", day) for name, day in product(PARENTS, self.days))
        with self.project.vault() as vault, vault.ledger.read() as connection:
            ended = ended_attempts(connection, 0, 1_000_000)
            sent = connection.scalars(select(messages.c.data)).all()
        succeeded = [each for each in ended if each.status == "SUCCESS"]
        runs = sorted((each.job, each.business_date) for each in succeeded)
        assert (sorted(set(runs)) if self.went_back else runs) == cells
        told = Counter((f"s/{data['tableName']}", data["businessDate"]) for data in sent)
        # A replay that gives the same rows keeps their version, and announces nothing.
        versions = {(each.job, each.business_date, each.version) for each in succeeded}
        assert told == Counter(version[:2] for version in versions)
        logged = self.query(
            "select job, period, statement, execution from qvault.statement_log "
            "where status = 'SUCCESS'"
        )
        whole = {each.execution for each in succeeded}
        statements = sorted((*cell, n) for cell in runs for n in STATEMENTS)
        # Going back takes out the rows of a job that was half done, and leaves its log.
        assert sorted(r[:3] for r in logged if r[3] in whole or not self.went_back) == statements
        copied = [
            (r["job"], r["business_date"], r["statement"])
            for r in self.project.log()
            if r["status"] == "SUCCESS"
        ]
        assert sorted(copied) == sorted(row[:3] for row in logged)
        self.project.cli("status")
        assert not list((self.project.root / ".qvault").glob("qvault_sandbox_*"))
        assert self.project.dates() == dict.fromkeys(self.days, "SUCCESS")
        mirrored = self.query("select job, period from qvault.job_info where status = 'SUCCESS'")
        assert sorted(mirrored) == cells
        with open_instance(read_project(self.project.root)) as instance:
            dagster = Deployment(self.project, instance)
            while "has all that the ledger has" not in dagster.tick("sync"):
                pass
            dagster.assert_grid_agrees_with_status()

    def check_rows(self):
        """`saw` shows that each statement's sources held exactly the dates up to its own."""
        for name, parents in PARENTS.items():
            rows = sorted((str(d), n, saw) for d, n, saw in self.query(f"select * from s.{name}"))
            assert rows == [
                (day, n, len(parents) * len(STATEMENTS) * count)
                for count, day in enumerate(self.days, 1)
                for n in STATEMENTS
            ], f"s.{name} has lost or doubled rows"

    def _start(self, **fault):
        ours, theirs = processes.Pipe(duplex=False)
        options = {**fault, "task": self.task, "split_commit": self.split_commit}
        if self.task not in ("run", "worker"):
            done = [day for day, status in self.project.dates().items() if status == "SUCCESS"]
            options["day"] = self.rng.choice(sorted(done)[-3:] or self.days[:1])
        process = processes.Process(
            target=victim.run, args=(self.project.root, theirs), kwargs=options
        )
        process.start()
        theirs.close()
        return process, ours

    def _heard(self, pipe, word):
        try:
            while pipe.poll(PATIENCE):
                if pipe.recv() == word:
                    return True
        except EOFError:
            return False
        raise AssertionError("the run hangs")

    def _end(self, process, pipe, *, kill=True):
        if kill:
            process.kill()
        process.join(PATIENCE)
        code = process.exitcode
        process.kill()
        pipe.close()
        assert code in (0, -signal.SIGKILL), f"the run crashed or hung ({code})"
        return code != 0

    def _working_run(self):
        process, pipe = self._start()
        working = self._heard(pipe, victim.WORKING)
        time.sleep(self.rng.uniform(0, 0.06))
        return process, pipe, working

    def _planted(self, fault):
        process, pipe = self._start(
            plant=fault, nth=self.rng.randrange(12), delay=self.rng.uniform(0, 0.06)
        )
        hit = self._heard(pipe, victim.STRUCK)
        # With a full disk on its own machine, a run on a server may well go on to the end.
        process.join(1 if fault == "full_disk" else PATIENCE)
        self._end(process, pipe, kill=fault == "full_disk")
        return hit

    def _kill(self):
        process, pipe, working = self._working_run()
        return self._end(process, pipe) and working

    def _second_run(self):
        runs = [self._start(), self._start()]
        working = wait([pipe for _, pipe in runs], PATIENCE)
        time.sleep(self.rng.uniform(0, 0.15))
        self.rng.shuffle(runs)
        hit = self._end(*runs[0])
        time.sleep(self.rng.uniform(0, 0.15))
        self._end(*runs[1])
        return hit and bool(working)

    def _freeze(self):
        process, pipe, working = self._working_run()
        if not (working and process.is_alive()):
            self._end(process, pipe)
            return False
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + 0.3)
        sensor = processes.Process(target=victim.notice_lost_work, args=(self.project.root,))
        sensor.start()
        successor, its_pipe = self._start()
        its_pipe.poll(0.5)
        time.sleep(self.rng.uniform(0, 0.06))
        os.kill(process.pid, signal.SIGCONT)
        sensor.join(PATIENCE)
        time.sleep(self.rng.uniform(0.05, 0.2))
        self._end(process, pipe)
        self._end(successor, its_pipe)
        return True

    def _drop_connection(self):
        process, pipe, working = self._working_run()
        dropped = self.query(
            "select pg_terminate_backend(pid) from pg_stat_activity "
            "where datname = current_database() and pid <> pg_backend_pid()"
        )
        process.join(self.rng.uniform(0.05, 0.4))
        self._end(process, pipe)
        return working and bool(dropped)
