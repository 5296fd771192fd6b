"""The resident worker, with its slow poll switched off: only a wake-up can start anything."""

import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from filelock import FileLock

from tests.demo.figures import end_on
from tests.hub.serving import serving_process
from tests.projects import wait_until
from vault_engine.access.callers import PROJECT
from vault_engine.app import resident, signals
from vault_engine.app.orchestration import read_records
from vault_engine.app.sites import Site
from vault_engine.ledger import planning
from vault_engine.loads import patient_landing
from vault_engine.loads.landing import FolderLanding
from vault_engine.planner.selection import Selection
from vault_engine.runner import run
from vault_engine.runner.events import JobEnded, JobStarted

EVENTS = {"ping": {"groups": ["rt"]}}
PING = "INSERT INTO t.pings VALUES ({{ event.payload }})"
UNTIL_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"


@pytest.fixture(autouse=True)
def never_polling(monkeypatch):
    monkeypatch.setattr(resident, "POLL_SECONDS", 3600)
    monkeypatch.setattr(run, "LINGER_SECONDS", 0)


class Worker:
    def __init__(self, project):
        self.site, self.events = Site(project.root, None, project.clock), []
        self.worker = resident.ResidentWorker(self.site, unasked=True, listener=self.events.append)

    def done(self, job):
        ended = (event.attempt for event in self.events if isinstance(event, JobEnded))
        return sum(each.job == job and each.status == "SUCCESS" for each in ended)

    def began(self, job):
        return any(isinstance(e, JobStarted) and e.work.job.name == job for e in self.events)

    def ping(self, number):
        self.site.signals.send_event(PROJECT, "ping", number)


@contextmanager
def working(project):
    each = Worker(project)
    each.worker.start()
    try:
        wait_until(lambda: "turn" in each.worker._problems)
        yield each
    finally:
        (project.root / "go").touch()
        each.worker.end()
        each.worker.join()
        each.site.vault.close()


def with_pings(project, **settings):
    project.daily(1, {"groups": ["default"]}, events=EVENTS, **settings)
    project.write("setup/1.sql", "CREATE SCHEMA t; CREATE TABLE t.pings (n INT)")
    project.job("rt/ping", PING)


def with_long_job(project):
    with_pings(project)
    project.yaml_job("long", command=[sys.executable, "-c", UNTIL_GO], target="t.long")


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_a_flag_from_another_process_wakes_it_and_it_then_lets_go_of_the_file(
    project, request, ledger
):
    with ExitStack() as stack:
        server = request.getfixturevalue("postgres") if ledger == "postgres" else None
        project.daily(1, **({"ledger": {"url": server.new_database()}} if server else {}))
        project.job("a", "CREATE OR REPLACE TABLE t.a AS SELECT 7 n", flags=["go"])
        worker = stack.enter_context(working(project))
        project.cli("flag", "set", "go", "--date", "2013-01-01", expect=0)
        wait_until(lambda: worker.done("a"))
        with FileLock(project.root / "warehouse.duckdb.lock", timeout=120):
            assert project.column("FROM t.a") == [7]


def test_a_file_reaches_its_mart_even_from_a_new_folder_and_when_sent_again(project):
    project.configure()
    project.yaml_job("raw", load="in/deep/n.csv", target="raw.n", settle="0.1s")
    project.job("mart", "CREATE OR REPLACE TABLE t.mart AS SELECT sum(n) FROM raw.n")
    project.write("in/deep/n.csv", "n\n1\n")
    project.run()
    (project.root / "in").rename(project.root / "archive")
    with working(project) as worker:
        for times, rows in enumerate(("n\n1\n2\n", "n\n5\n6\n"), 1):
            project.write("in/deep/n.csv", rows)
            wait_until(lambda times=times: worker.done("mart") == times)
    assert project.column("FROM t.mart") == [11]


def test_on_the_demo_a_dropped_file_reaches_its_mart(demo):
    end_on(demo, "2013-01-01")
    file = demo.root / "landing/flights_2013-01-01.csv.gz"
    held_back = file.rename(demo.root / "held_back")
    with working(demo) as worker:
        wait_until(lambda: worker.done("raw/weather"))
        assert not worker.began("raw/flights")
        held_back.rename(file)
        wait_until(lambda: worker.done("mart/carrier_daily"))
    assert demo.column("SELECT sum(flights) FROM mart.carrier_daily") == [842]


def test_the_timer_opens_a_date_when_it_falls_due(project):
    project.daily(1)
    project.job("a", "CREATE OR REPLACE TABLE t.a AS SELECT {{ business_date }} d")
    project.cli("validate", expect=0)
    project.set_time("2013-01-01T23:59:59+00:00")
    with working(project) as worker:
        wait_until(lambda: worker.done("a"))
    assert project.dates() == {"2013-01-01": "SUCCESS"}


def test_the_timer_is_set_though_a_long_job_is_running(project):
    batches = {
        "slow": {"groups": ["default"]},
        "nightly": {"groups": ["dated"], "calendar": {"every": "day", "start": "2013-01-01"}},
    }
    project.configure(batches=batches)
    project.yaml_job("long", command=[sys.executable, "-c", UNTIL_GO], target="t.long")
    project.job("dated/a", "CREATE OR REPLACE TABLE t.a AS SELECT {{ business_date }} d")
    project.cli("validate", expect=0)
    project.set_time("2013-01-01T23:59:58+00:00")
    with working(project) as worker:
        wait_until(lambda: worker.done("dated/a"), 25)
        assert not worker.done("long")


def test_a_long_job_delays_no_signal_and_outlives_a_broken_project_and_an_edit(project):
    with_long_job(project)
    project.job("after", "CREATE OR REPLACE TABLE t.after AS SELECT 'old' v", sources=["t.long"])
    with working(project) as worker:
        wait_until(lambda: worker.began("long"))
        worker.ping(1)
        wait_until(lambda: worker.done("rt/ping") == 1)
        project.job("rt/ping", PING + ", (10)")
        worker.site.follow_edits(now=True)
        worker.ping(2)
        wait_until(lambda: worker.done("rt/ping") == 2)

        project.job("broken", "SELECT 1", no_such_setting=True)
        wait_until(lambda: "no_such_setting" in "".join(worker.worker.problems))
        (project.root / "go").touch()
        wait_until(lambda: worker.done("long"))
        wait_until(lambda: not worker.worker.is_running)
        assert not worker.began("after")

        project.job(
            "after", "CREATE OR REPLACE TABLE t.after AS SELECT 'new' v", sources=["t.long"]
        )
        (project.root / "jobs/broken.sql").unlink()
        wait_until(lambda: worker.done("after"))
        assert worker.done("long") == 1
    assert project.column("FROM t.pings ORDER BY 1") == [1, 2, 10]
    assert project.column("FROM t.after") == ["new"]


def test_a_requested_run_keeps_its_batch_and_delays_no_other(project):
    with_long_job(project)
    project.configure(batches={"slow": {"groups": ["default"]}}, events=EVENTS)
    with working(project) as worker, project.vault() as vault:
        signals.request_run(vault, PROJECT, Selection(batches=("slow",)))
        wait_until(lambda: any(row["status"] == "RUNNING" for row in project.status()))
        worker.ping(1)
        wait_until(lambda: worker.done("rt/ping"))
        (project.root / "go").touch()
        wait_until(lambda: all(row["status"] == "SUCCESS" for row in project.status()))
        assert not worker.began("long")


def test_a_large_file_is_hashed_while_signals_go_on(project, monkeypatch):
    with_pings(project)
    project.yaml_job("raw", load="n.csv", target="raw.n", settle=0)
    hashing, may_end, digest = threading.Event(), threading.Event(), FolderLanding._digest

    def slowly(*arguments):
        hashing.set()
        assert may_end.wait(120)
        return digest(*arguments)

    monkeypatch.setattr(patient_landing, "AT_ONCE_BYTES", 0)
    monkeypatch.setattr(FolderLanding, "_digest", slowly)
    with working(project) as worker:
        project.write("n.csv", "n\n1\n")
        assert hashing.wait(120)
        worker.ping(1)
        wait_until(lambda: worker.done("rt/ping"))
        assert not worker.began("raw")
        may_end.set()
        wait_until(lambda: worker.done("raw"))


@pytest.mark.parametrize("warehouse", ["duckdb", "postgres"])
def test_two_workers_run_nothing_twice_and_keep_few_runs_in_memory(
    project, request, monkeypatch, warehouse
):
    monkeypatch.setattr(planning, "CLOSED_RUNS_KEPT", 3)
    with ExitStack() as stack:
        settings = {}
        if warehouse == "postgres":
            url = request.getfixturevalue("postgres").new_database()
            settings = {"warehouse": {"type": "postgres", "url": url}, "ledger": {"url": url}}
        with_pings(project, **settings)
        project.job("a", "CREATE TABLE t.once AS SELECT 1 n")
        pair = [stack.enter_context(working(project)) for _ in range(2)]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda number: pair[number % 2].ping(number), range(20)))
        wait_until(lambda: sum(each.done("rt/ping") for each in pair) == 20)
        sessions = [each.site.signals.session() for each in pair]
        wait_until(lambda: all(len(each.view.state.known_runs()) < 8 for each in sessions))
        assert [row["rows_inserted"] for row in project.log("rt/ping")] == [1] * 20
        assert len(project.log("a")) == 1


def test_its_lease_lasts_as_long_as_it_does_and_sigterm_leaves_work_to_resume(project):
    with_long_job(project)

    def has_worker():
        with project.vault() as vault, read_records(vault) as records:
            return records.has_resident_worker()

    with serving_process(project, "--run") as (_, process):
        wait_until(lambda: project.dates().get("2013-01-01") == "RUNNING")
        assert has_worker()
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 0
    assert not has_worker()
    (project.root / "go").touch()
    with working(project) as worker:
        wait_until(lambda: worker.done("long"))


def test_a_finished_run_leaves_neither_objects_nor_a_thread_behind(project, monkeypatch):
    with_pings(project)
    project.job("other", "SELECT 1")
    runners, threads, execute = [], set(), run.Runner.execute

    def noted(runner):
        runners.append(weakref.ref(runner))
        threads.add(threading.current_thread())
        return execute(runner)

    monkeypatch.setattr(run.Runner, "execute", noted)
    gc.disable()
    try:
        with working(project) as worker:
            for number in range(1, 7):
                worker.ping(number)
                wait_until(lambda n=number: worker.done("rt/ping") == n)
                wait_until(lambda: not worker.worker.is_running)
    finally:
        gc.enable()
    assert len(threads) < len(runners) and not any(runner() for runner in runners)
